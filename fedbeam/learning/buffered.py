"""Asynchronous rounds, which take updates as they come."""

import itertools
from dataclasses import replace

from fedbeam.learning.aggregate import Contribution
from fedbeam.learning.cohort import Cohort, Request
from fedbeam.learning.exchange import POLL_S, places_in
from fedbeam.learning.model import Model
from fedbeam.learning.rounds import Rounds
from fedbeam.learning.versions import Version
from fedbeam.learning.work import TrainOrder
from fedbeam.settings.rounds import RoundSettings


class BufferedRounds(Rounds):
    """Asynchronous rounds, after Nguyen et al.'s FedBuff.

    Every member is kept at work, and a round is the next K updates to arrive. One that was computed
    s rounds ago counts 1/√(1 + s), or not at all past `max_staleness`.
    """

    def __init__(self, cohort: Cohort, model: Model, settings: RoundSettings) -> None:
        super().__init__(cohort, model, settings)
        self._version = 0
        self._waves = itertools.count()

    def _collect(
        self, version: Version, order: TrainOrder, draw_key: tuple[int, ...]
    ) -> list[Contribution]:
        self._version += 1
        taken: list[Request] = []
        vigil, arrivals = self.exchange.vigil(), self.exchange.arrivals
        while sum(map(places_in, taken)) < order.hyperparameters.participants:
            if not arrivals:
                self._occupy(version, order)
                if not any(member.census.num_ues for member in self.exchange.responsive()):
                    self.exchange.stand_by(vigil, quorum=1)
                self.exchange.poll(POLL_S)
            elif self._staleness(request := arrivals.pop(0)) <= self._settings.max_staleness:
                taken.append(request)
            else:
                self.cohort.counts.num_late += 1
                self.exchange.num_lost += places_in(request)
        self.exchange.deadlines.learn(taken)
        return [Contribution.of(r, discount=(1 + self._staleness(r)) ** -0.5) for r in taken]

    def _occupy(self, version: Version, order: TrainOrder) -> None:
        """The key's additions give a UE a new batch each time, and date its answer."""
        shares = {
            member.name: member.census.num_ues
            for member in self.cohort.members()
            if member.census.num_ues
            and not any(isinstance(r.order, TrainOrder) for r in member.pending.values())
        }
        dated = replace(order, round_key=(*order.round_key, next(self._waves), self._version))
        self.cohort.ask(version, self._orders(dated, shares))

    def _staleness(self, request: Request) -> int:
        order = request.order
        return self._version - order.round_key[-1] if isinstance(order, TrainOrder) else 0

    def _await_validation(self, requests: list[Request]) -> None:
        """Once every member has a score, waiting for a newer one would only stall the others."""
        super()._await_validation(
            [r for r in requests if r.name not in self.exchange.latest_validation]
        )


def open_rounds(cohort: Cohort, model: Model, settings: RoundSettings) -> Rounds:
    return (BufferedRounds if settings.asynchronous else Rounds)(cohort, model, settings)
