"""Sends orders to a cohort and waits for the answers, with a quorum and a deadline."""

import logging
import time
from collections.abc import Callable, Collection, Mapping

from fedbeam.data.split import Part
from fedbeam.learning.cohort import Cohort, Member, Request, census
from fedbeam.learning.inspection import Inspector
from fedbeam.learning.model import Model
from fedbeam.learning.versions import Version
from fedbeam.learning.waiting import Deadlines, Vigil, some_of
from fedbeam.learning.work import Order, ScoreOrder, Scores, TrainOrder, Update
from fedbeam.settings.rounds import RoundSettings

logger = logging.getLogger(__name__)

POLL_S = 0.25
Recruit = Callable[[list[Member], int], Mapping[str, Order]]
"""Given idle members and a number of open places, returns the orders to send."""


class DesertedError(Exception):
    """An edge has too few UEs left for its order, so its parent must deal the places anew."""


class Exchange:
    """A member that misses a deadline is not waited for again until it answers."""

    def __init__(self, cohort: Cohort, model: Model, settings: RoundSettings) -> None:
        self.cohort, self.settings = cohort, settings
        self.deadlines = Deadlines(settings)
        self.latest_validation: dict[str, Scores] = {}
        self.arrivals: list[Request] = []
        """Usable updates that nobody was waiting for; only asynchronous rounds keep them."""
        self.num_lost = 0
        """Of the UEs' updates that were waited for, those that came late, never, or unusable."""
        self.is_edge = False
        self._inspector = Inspector(cohort, model)

    def poll(self, timeout_s: float, awaited: Collection[Request] = ()) -> list[Request]:
        """Return the awaited requests that have ended. An unusable answer has become None."""
        ended = self.cohort.poll(timeout_s)
        for request in ended:
            self._inspector.inspect(request)
            if isinstance(request.answer, Scores) and request.order == ScoreOrder(Part.VALIDATION):
                self.latest_validation[request.name] = request.answer
            is_update = request.answer is not None and isinstance(request.order, TrainOrder)
            if is_update and self.settings.asynchronous:
                self.arrivals.append(request)
            if self.settings.asynchronous or request in awaited:
                self.num_lost += _places_lost(request)
        return [request for request in ended if request in awaited]

    def gather(self, version: Version, recruit: Recruit, wanted: int, quorum: int) -> list[Request]:
        """Return the answers once `wanted` places are filled, or `quorum` are by the deadline.

        While the quorum is out of reach or overdue, it recruits whoever else is idle.
        """
        answered: list[Request] = []
        waiting: set[Request] = set()
        asked: set[str] = set()
        filled, due = 0, 0.0
        vigil = self.vigil()
        while filled < quorum or (waiting and filled < wanted and time.monotonic() < due):
            if not waiting or time.monotonic() >= due:
                idle = [m for m in self.cohort.members() if not m.pending and m.name not in asked]
                if requests := self.cohort.ask(version, recruit(idle, wanted - filled)):
                    asked.update(request.name for request in requests)
                    waiting.update(requests)
                    due = self.deadlines.due(requests)
                elif filled < quorum:
                    self.stand_by(vigil, quorum)
                    answered = [request for request in answered if not self._has_room(request)]
                    filled = sum(map(places_in, answered))
                    # Those who left or were refused get another chance, after a pause.
                    asked = {request.name for request in answered}
            for request in self.poll(POLL_S, waiting):
                waiting.remove(request)
                if request.answer is not None:
                    answered.append(request)
                    filled += places_in(request)
        self._close(answered, late=waiting if filled < wanted else ())
        return answered

    def wait_for(self, requests: list[Request], quorum: float) -> list[Request]:
        """Return the answers once all are in, or a share `quorum` of them is by the deadline."""
        answered: list[Request] = []
        waiting, due, vigil = set(requests), self.deadlines.due(requests), self.vigil()
        while waiting:
            if time.monotonic() >= due:
                if len(answered) >= quorum * (len(answered) + len(waiting)):
                    break
                vigil.keep()
            for request in self.poll(POLL_S, waiting):
                waiting.remove(request)
                answered += [request] * (request.answer is not None)
        self._close(answered, late=waiting)
        return answered

    def responsive(self) -> list[Member]:
        """Return the members that owe no answer past its deadline."""
        now = time.monotonic()
        return [
            member
            for member in self.cohort.members()
            if all(now < self.deadlines.due([request]) for request in member.pending.values())
        ]

    def vigil(self) -> Vigil:
        return Vigil(self.settings.patience_s, self._describe_missing)

    def stand_by(self, vigil: Vigil, quorum: int) -> None:
        """Wait below quorum. Only the root waits for UEs that have left."""
        if self.is_edge and census(self.cohort).num_ues < quorum:
            raise DesertedError
        vigil.keep()

    def _has_room(self, request: Request) -> bool:
        """An edge answers once a round, so to fill more places it must do its work again."""
        return any(
            member.name == request.name and member.census.num_ues > places_in(request)
            for member in self.cohort.members()
        )

    def _describe_missing(self) -> str:
        silent = [member.name for member in self.cohort.members() if member.pending]
        names = some_of(sorted({*silent, *self.cohort.absentees(), *self._inspector.refused}))
        connected = census(self.cohort).num_ues
        return f"{names or 'more UEs'} to make a quorum ({connected} connected)"

    def _close(self, answered: list[Request], late: Collection[Request]) -> None:
        self.deadlines.learn(answered)
        if late:
            self.cohort.counts.num_late += len(late)
            self.num_lost += sum(map(_places_lost, late))
            logger.warning("Going on without %s.", some_of(sorted(r.name for r in late)))


def places_in(request: Request) -> int:
    """Return for how many UEs a request stands."""
    return (
        request.order.hyperparameters.participants if isinstance(request.order, TrainOrder) else 1
    )


def _places_lost(request: Request) -> int:
    if not isinstance(request.order, TrainOrder):
        return 0
    if not isinstance(answer := request.answer, Update):
        return places_in(request)
    return (
        max(0, places_in(request) - answer.edge.hyperparameters.participants) if answer.edge else 0
    )
