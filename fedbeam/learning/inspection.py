"""Refuses answers that cannot be right, and tells a faulty UE from a run that has diverged."""

import logging
import math
import sys

from fedbeam.errors import DivergedError
from fedbeam.learning.codec import Codec
from fedbeam.learning.cohort import Cohort, Request
from fedbeam.learning.model import Model
from fedbeam.learning.work import FinishOrder, ScoreOrder, Scores, TrainOrder, Update
from fedbeam.tasks.tally import MAX_LOSS_DB, Tally

logger = logging.getLogger(__name__)

_NOT_FINITE = "holds values that are not finite"
_ROUNDING = 1 + 1e-6


class Inspector:
    def __init__(self, cohort: Cohort, model: Model) -> None:
        self._cohort, self._codec, self._local_rate = cohort, model.codec, model.settings.local_rate
        self.refused: dict[str, str] = {}
        """Those whose latest update was refused, and why."""

    def inspect(self, request: Request) -> None:
        """Take an unusable answer away. It is counted, and logged once for a series."""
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
        if isinstance(order, FinishOrder):
            return None
        if not (isinstance(order, TrainOrder) and isinstance(answer, Update)):
            return "is of the wrong kind"
        if (answer.edge is not None) != request.to_edge:
            return "is of the wrong kind"
        ordered_length = self._local_rate * order.knobs.local_steps * _ROUNDING
        return _fault_in(
            answer, self._codec, sys.float_info.max if request.to_edge else ordered_length
        )


def _fault_in(update: Update, codec: Codec, max_step_length: float) -> str | None:
    if len(update.payload) != codec.payload_bytes:
        return f"has {len(update.payload)} bytes in place of {codec.payload_bytes}"
    if not (math.isfinite(update.loss) and codec.is_finite(update.payload)):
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
