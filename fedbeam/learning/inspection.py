"""Refuses answers that cannot be right, and tells a faulty UE from a run that has diverged."""

import logging
import math
import sys

from fedbeam.errors import DivergedError
from fedbeam.learning.codecs import Codec, NotFiniteError
from fedbeam.learning.cohort import Cohort, Request
from fedbeam.learning.model import Model
from fedbeam.learning.work import (
    Done,
    FinishOrder,
    KeepOrder,
    ScoreOrder,
    Scores,
    TrainOrder,
    Update,
)
from fedbeam.tasks.tally import MAX_LOSS_DB, Tally

logger = logging.getLogger(__name__)

_NOT_FINITE = str(NotFiniteError())
_ROUNDING = 1 + 1e-6


class Inspector:
    def __init__(self, cohort: Cohort, model: Model) -> None:
        self._cohort, self._model = cohort, model
        self.refused: dict[str, str] = {}
        """Those whose latest update was refused, and why."""

    def inspect(self, request: Request) -> None:
        """Take an unusable answer away. It is counted, and logged once for a series."""
        if request.to_edge and isinstance(request.order, TrainOrder) and request.answer == Done():
            request.answer = None  # It has lost its UEs, which is no fault of its own.
        fault = self._fault(request) if request.answer is not None else None
        if fault:
            request.answer = None
            self._cohort.counts.num_rejected += 1
            if request.name not in self.refused:
                logger.warning("Refused an answer from %s: it %s.", request.name, fault)
            self.refused[request.name] = fault
            self._check_divergence()
        elif isinstance(request.answer, Update):
            self.refused.pop(request.name, None)

    def _check_divergence(self) -> None:
        """If the latest updates of most members overflow, the model is at fault, not they."""
        faults = [self.refused.get(member.name) for member in self._cohort.members()]
        if 2 * faults.count(_NOT_FINITE) > len(faults):
            raise DivergedError.because("most gradients are no longer finite")

    def _fault(self, request: Request) -> str | None:
        order, answer = request.order, request.answer
        if isinstance(order, ScoreOrder) and isinstance(answer, Scores):
            possible = all(map(_is_possible, answer.tallies.values()))
            return None if possible else "has impossible scores"
        if isinstance(order, KeepOrder | FinishOrder):
            return None
        if not (isinstance(order, TrainOrder) and isinstance(answer, Update)):
            return "is of the wrong kind"
        if (answer.edge is not None) != request.to_edge:
            return "is of the wrong kind"
        if request.to_edge:
            return _fault_in(answer, self._model.edge_codec, sys.float_info.max)
        ordered_length = self._model.settings.local_rate * order.hyperparameters.local_steps
        return _fault_in(answer, self._model.codec, ordered_length * _ROUNDING)


def _fault_in(update: Update, codec: Codec, max_step_length: float) -> str | None:
    try:
        codec.check(update.payload)
    except ValueError as error:
        return str(error)
    if not math.isfinite(update.loss):
        return _NOT_FINITE
    if not 0 < update.step_length <= max_step_length or update.num_rows < 1:
        return f"has a step length of {update.step_length:g} and {update.num_rows} rows"
    if not 0 <= update.compute_s < 1e9:
        return f"claims to have taken {update.compute_s:g} s"
    return None


def _is_possible(tally: Tally) -> bool:
    most = tally.num_rows * _ROUNDING
    return tally.num_rows > 0 and all(
        -1e-3 <= total <= most * (MAX_LOSS_DB if name.endswith("loss_db") else 1)
        for name, total in vars(tally).items()
    )
