"""Prices that a tuner learns from the seconds which its run's rounds have taken."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from fedbeam.tuning.pricing import Floats

MAX_TIMINGS = 24
"""Only so many of the latest epochs count, so that prices follow a link that changes."""
_NUM_ITERATIONS = 60
# Within these bounds on its inputs, every step of the fit stays finite.
SMALLEST, LARGEST = 1e-9, 1e12
_Amount = Annotated[float, Field(ge=SMALLEST, le=LARGEST)]
_Seconds = Annotated[float, Field(ge=0, le=LARGEST)]


class Timing(NamedTuple):
    """One epoch as it was measured. `upload_size` is 1 for the run's own compression.

    A time of 0 was not measured.
    """

    participants: _Amount
    local_steps: _Amount
    edge_rounds: _Amount
    upload_size: _Amount
    compute_s: _Seconds
    transfer_s: _Seconds


class MeasuredPricing:
    """Predicts an epoch's two times, each as a sum of parts whose sizes are fitted to timings.

    Computation has a part for each step, one for each round, and one for each step of each UE, as
    when UEs share a processor. Transmission has a part for each round, which is the latency; one
    for each byte of an upload, on a link of the UE's own; one for each byte of all uploads, on a
    link that they share; and with edges one for each epoch, which is the backhaul.

    Args:
        start: K, E_c, E_b and the upload size of the user's own settings.
    """

    def __init__(self, start: Floats, timings: Sequence[Timing], has_edges: bool) -> None:
        self._start = start
        # Until timings tell them apart, the parts have these shares of the time at the start.
        self._compute = np.array([0.8, 0.1, 0.1])
        self._transfer = np.array([0.4, 0.3, 0.3, 1.0 * has_edges])
        if timings:
            table = np.array(timings, dtype=float)
            compute, transfer = self._parts(table[:, :4])
            self._compute = _fitted(self._compute, compute, table[:, 4])
            self._transfer = _fitted(self._transfer, transfer, table[:, 5])

    def times(self, settings: Floats) -> tuple[Floats, Floats]:
        """Return the computation and transmission times, up to a factor, of rows like `start`."""
        compute, transfer = self._parts(settings)
        return compute @ self._compute, transfer @ self._transfer

    def _parts(self, settings: Floats) -> tuple[Floats, Floats]:
        participants, local_steps, rounds, size = (settings / self._start).T
        steps, uploaded = rounds * local_steps, rounds * size
        return (
            np.column_stack([steps, rounds, steps * participants]),
            np.column_stack([rounds, uploaded, uploaded * participants, np.ones_like(rounds)]),
        )


def _fitted(guess: Floats, parts: Floats, seconds: Floats) -> Floats:
    """Return the sizes for which parts·sizes is nearest to the seconds, in relative error.

    These are the multiplicative updates for the Itakura-Saito divergence. They keep every size
    positive, and leave the guessed ratio of two parts alone unless the timings contradict it.
    """
    is_measured = seconds >= SMALLEST
    sizes, parts, seconds = guess, parts[is_measured], seconds[is_measured]
    for _ in range(_NUM_ITERATIONS if len(seconds) else 0):
        predicted = parts @ sizes
        sizes = sizes * ((seconds / predicted**2) @ parts) / ((1 / predicted) @ parts)
    return sizes
