"""Random streams that depend on what they are for, never on when they are drawn."""

import hashlib

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike

from fedbeam.ndarrays import Array


class _Hashed(ISeedSequence):
    """A digest is well mixed already. numpy's own mixing would cost a tenth of a small round."""

    def __init__(self, text: str) -> None:
        self._digest = hashlib.blake2b(text.encode()).digest()

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        return np.frombuffer(self._digest, dtype=dtype, count=n_words)


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the generator for one purpose, such as ("train", round, UE name), under a seed."""
    return np.random.Generator(np.random.SFC64(_Hashed(repr((seed, *purpose)))))  # type: ignore[arg-type]
