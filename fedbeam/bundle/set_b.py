"""How fixed probes are learned: each probe has a logit for each beam of the codebook.

The logits are `first_logits`, a table, plus `GAIN` times a layer that starts from 0. The graph and
the task both compute Set B from these.
"""

import numpy as np

from fedbeam.ndarrays import FloatArray, IntArray

GAIN = 5.0
"""Logits must move further than weights do."""
TIE_BREAK = 1e-3
"""Each probe counts this much less than the one before, which keeps a given Set B in its order."""
_NEVER = -1e4


def first_logits(grid: tuple[int, ...], beams: IntArray, is_given: bool) -> FloatArray:
    """Return [num_probes, num_beams]. Each probe starts near its beam, or is given just that."""
    places = np.indices(grid).reshape(len(grid), -1).T
    squares = ((places[beams, None] - places) ** 2).sum(axis=2)
    reach = (len(places) / len(beams)) ** (1 / len(grid))
    logits = _NEVER * (squares > 0) if is_given else -2 * np.log1p(squares / reach**2 * 2)
    return np.asarray(logits, dtype=np.float32)


def likeliest_beams(first: FloatArray, layer: FloatArray) -> IntArray:
    """Return as many different beams as there are probes."""
    logits = first + GAIN * layer
    shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights = (1 - TIE_BREAK * np.arange(len(logits))) / shares.sum(axis=1)
    return np.argsort(-weights @ shares, kind="stable")[: len(logits)]
