"""How long a server waits: deadlines that follow the measured work, and patience below quorum."""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from fedbeam.errors import QuorumLostError
from fedbeam.learning.cohort import Request
from fedbeam.learning.work import ScoreOrder, TrainOrder
from fedbeam.settings.rounds import RoundSettings

logger = logging.getLogger(__name__)

_SLACK = 3.0
# The first round of a kind has no measurement to go by, and also warms the devices up.
_FIRST_ROUND_FACTOR = 4.0
_ROUNDS_REMEMBERED = 20
_FIRST_NOTICE_S, _NOTICE_EVERY_S = 2.0, 15.0


class Deadlines:
    """Allows three times what the slowest timely answer of recent rounds would need for the work.

    Answers that came too late do not count, so one frozen UE cannot stretch later deadlines.
    """

    def __init__(self, settings: RoundSettings) -> None:
        self._floor_s = settings.min_deadline_s
        self._recent: dict[str, deque[tuple[float, int]]] = defaultdict(
            lambda: deque(maxlen=_ROUNDS_REMEMBERED)
        )

    def due(self, requests: Sequence[Request]) -> float:
        """Return the time on the monotonic clock by which all of these should be answered."""
        unlike = {(id(request.order), request.to_edge): request for request in requests}
        return max(
            (request.sent_at + self._seconds(request) for request in unlike.values()), default=0
        )

    def _seconds(self, request: Request) -> float:
        recent = self._recent[_kind(request)]
        # Part of a round's time is fixed, so less work does not shorten the deadline.
        expected_s = max((s * max(1, steps_in(request) / steps) for s, steps in recent), default=0)
        floor_s = self._floor_s * (1 if recent else _FIRST_ROUND_FACTOR)
        if request.to_edge:  # Each of the edge's own rounds may wait out a deadline.
            order = request.order
            floor_s *= 1 + (
                order.hyperparameters.edge_rounds if isinstance(order, TrainOrder) else 1
            )
        return max(floor_s, _SLACK * expected_s)

    def learn(self, answered: Sequence[Request]) -> None:
        if answered:
            slowest = max(answered, key=lambda request: request.took_s)
            self._recent[_kind(slowest)].append((slowest.took_s, steps_in(slowest)))


def steps_in(request: Request) -> int:
    order = request.order
    return (
        order.hyperparameters.local_steps * order.hyperparameters.edge_rounds
        if isinstance(order, TrainOrder)
        else 1
    )


def _kind(request: Request) -> str:
    order = request.order
    return order.part.name if isinstance(order, ScoreOrder) else type(order).__name__


class Vigil:
    """One stretch of waiting for UEs: says for whom now and then, and gives up if told to."""

    def __init__(self, patience_s: float | None, describe: Callable[[], str]) -> None:
        self._patience_s, self._describe = patience_s or math.inf, describe
        self._started: float | None = None
        self._notice_after_s = _FIRST_NOTICE_S

    def keep(self) -> None:
        self._started = self._started or time.monotonic()
        waited_s = time.monotonic() - self._started
        if waited_s > self._patience_s:
            raise QuorumLostError(
                f"Gave up after {waited_s:.0f} s of waiting for {self._describe()}."
            )
        if waited_s > self._notice_after_s:
            self._notice_after_s += _NOTICE_EVERY_S
            logger.warning("Waiting for %s.", self._describe())


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
