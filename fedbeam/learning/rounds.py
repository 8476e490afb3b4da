"""The rounds between one server and its members, on any tier."""

import functools
import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import replace

from fedbeam.data.split import Part
from fedbeam.learning.aggregate import Average, Averager, Contribution
from fedbeam.learning.cohort import Cohort, Member, Request
from fedbeam.learning.exchange import Exchange
from fedbeam.learning.model import Model
from fedbeam.learning.schedule import line_up, share_out
from fedbeam.learning.versions import Version
from fedbeam.learning.waiting import steps_in
from fedbeam.learning.work import FinishOrder, KeepOrder, Order, ScoreOrder, Scores, TrainOrder
from fedbeam.settings.rounds import RoundSettings
from fedbeam.tasks.tally import add_tallies


class Rounds:
    """Synchronous rounds: every update of a round is computed on that round's model."""

    def __init__(self, cohort: Cohort, model: Model, settings: RoundSettings) -> None:
        self.cohort, self._settings, self._seed = cohort, settings, model.settings.seed
        self.exchange = Exchange(cohort, model, settings)
        self.edge_tuners: Mapping[str, bytes] = {}
        """What each edge's tuner should go on from, by the edge's name."""
        self.member_scores: Mapping[str, Scores] = {}
        """What the latest validation or test has added up, by member."""
        self._averager = Averager(model, settings)
        self._pace_s: dict[str, float] = {}

    def train(self, version: Version, order: TrainOrder, draw_key: tuple[int, ...]) -> Average:
        """Average the updates of as many UEs as the order asks for, or of a quorum of them."""
        self.exchange.poll(0)
        contributions = self._collect(version, order, draw_key)
        average = self._averager.average(contributions, self.cohort.members())
        self.cohort.counts.num_bounded += average.num_bounded
        return average

    def validate(self, version: Version) -> Scores:
        """Add up the validation scores of all members, selected for training or not.

        A member that is still at work is not waited for: its latest score stands in, until its
        deadline has passed.
        """
        self.exchange.poll(0)
        order, members = ScoreOrder(Part.VALIDATION), self.cohort.members()
        idle = {member.name for member in members if not member.pending}
        to_ask = [m for m in members if all(r.order != order for r in m.pending.values())]
        requests = self._ask(version, to_ask, order)
        self._await_validation([request for request in requests if request.name in idle])
        latest, responsive = self.exchange.latest_validation, self.exchange.responsive()
        self.member_scores = {m.name: latest[m.name] for m in responsive if m.name in latest}
        return total_scores(self.member_scores.values())

    def test(self, version: Version) -> Scores:
        requests = self._ask(version, self.exchange.responsive(), ScoreOrder(Part.TEST))
        answered = sorted(
            self.exchange.wait_for(requests, self._settings.quorum), key=lambda r: r.name
        )
        self.member_scores = {r.name: r.answer for r in answered if isinstance(r.answer, Scores)}
        return total_scores(self.member_scores.values())

    def finish(self, version: Version) -> None:
        """Hand every member the trained model."""
        responsive = {member.name for member in self.exchange.responsive()}
        requests = self._ask(version, self.cohort.members(), FinishOrder())
        self.exchange.wait_for([r for r in requests if r.name in responsive], quorum=0)

    def keep(self) -> None:
        """Have the UEs keep their remainders, for a checkpoint."""
        idle = [member for member in self.cohort.members() if not member.pending]
        self.exchange.wait_for(self._ask(None, idle, KeepOrder()), quorum=0)

    def _ask(self, version: Version | None, members: list[Member], order: Order) -> list[Request]:
        return self.cohort.ask(version, {member.name: order for member in members})

    def _await_validation(self, requests: list[Request]) -> None:
        self.exchange.wait_for(requests, self._settings.quorum)

    def _collect(
        self, version: Version, order: TrainOrder, draw_key: tuple[int, ...]
    ) -> list[Contribution]:
        def recruit(idle: list[Member], places: int) -> dict[str, Order]:
            places += self._settings.spares
            line = line_up(
                self._settings.schedule, idle, places, self._seed, draw_key, self._pace_s
            )
            return self._orders(order, share_out(line, places))

        wanted = order.hyperparameters.participants
        quorum = math.ceil(self._settings.quorum * wanted)
        answered = self.exchange.gather(version, recruit, wanted, quorum)
        self._pace_s |= {request.name: request.took_s / steps_in(request) for request in answered}
        return [Contribution.of(request) for request in answered]

    def _orders(self, order: TrainOrder, shares: Mapping[str, int]) -> dict[str, Order]:
        @functools.cache
        def order_for(share: int, tuner_state: bytes) -> TrainOrder:
            return TrainOrder(
                order.round_key, replace(order.hyperparameters, participants=share), tuner_state
            )

        return {name: order_for(n, self.edge_tuners.get(name, b"")) for name, n in shares.items()}


def total_scores(many: Iterable[Scores]) -> Scores:
    scores = list(many)
    losses = [math.inf if math.isnan(s.loss) else s.loss for s in scores if s.loss is not None]
    return Scores(
        add_tallies(each.tallies for each in scores),
        sum(each.num_ues for each in scores),
        statistics.median_low(losses) if losses else None,
    )
