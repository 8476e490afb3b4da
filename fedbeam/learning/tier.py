"""What the root and the edges have in common: a round with its costs, its score and its report."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part
from fedbeam.learning.aggregate import Average
from fedbeam.learning.buffered import open_rounds
from fedbeam.learning.cohort import Cohort, Counts, census
from fedbeam.learning.model import Model
from fedbeam.learning.ue import Ue
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Scores, TrainOrder
from fedbeam.settings.commands import SharedSettings
from fedbeam.settings.rounds import RoundSettings
from fedbeam.settings.training import StepSettings
from fedbeam.tuning.analytics import UeTimes
from fedbeam.tuning.client import TunerClient
from fedbeam.tuning.config import TunerConfig, tuner_config
from fedbeam.tuning.convergence import convergence_model
from fedbeam.tuning.costs import CostModel, Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

OpenTunerClient = Callable[[TunerConfig, bytes | None], TunerClient]


@dataclass(frozen=True)
class Outcome:
    """One round's result. `hyperparameters` are those that it really ran with."""

    average: Average
    costs: Costs
    hyperparameters: Hyperparameters
    started_at: float
    num_lost: int
    ue_times: UeTimes | None


class Tier:
    """One server over its cohort.

    Args:
        validation: rows that this server scores models on, in place of its UEs'.
        on_report: told of every round, and of the traffic outside them.
    """

    def __init__(
        self,
        cohort: Cohort,
        model: Model,
        shared: SharedSettings,
        policy: RoundSettings,
        *,
        is_edge: bool,
        validation: Dataset | None,
        open_tuner_client: OpenTunerClient,
        on_report: Callable[[RoundReport], None],
    ) -> None:
        self.cohort, self.model, self.shared = cohort, model, shared
        self.rounds = open_rounds(cohort, model, policy)
        self.rounds.exchange.is_edge = is_edge
        self._is_edge, self._open_tuner_client, self._on_report = (
            is_edge,
            open_tuner_client,
            on_report,
        )
        self._validator = None if validation is None else Ue("validation", validation, model)
        self._costs = CostModel(shared, shared.seed, model.codec.num_values)
        self._tuner_client: TunerClient | None = None
        self._reported = Counts()

    def advise_from(
        self, start: Hyperparameters, state: bytes | None, root: StepSettings | None = None
    ) -> TunerClient:
        """Open this server's tuner client, in place of any earlier one. An edge has no `root`."""
        self.close()
        present, goal = census(self.cohort).num_ues, self.shared.goal
        config = tuner_config(
            self.shared,
            self._costs,
            start=start,
            num_ues=present if self._is_edge else max(present, self.shared.ues),
            num_edges=sum(member.is_edge for member in self.cohort.members()),
            batch_size=self.shared.batch_size,
            payload_bytes=self.model.codec.payload_bytes,
            edge_payload_bytes=self.model.edge_codec.payload_bytes,
            convergence=convergence_model(
                goal.value if goal else None,
                root,
                has_beams=self.model.has_beams,
                is_sparse=self.shared.keep < 1,
            ),
            is_edge=self._is_edge,
        )
        self._tuner_client = self._open_tuner_client(config, state)
        return self._tuner_client

    def train(self, version: Version, order: TrainOrder, draw_key: tuple[int, ...]) -> Outcome:
        started_at, lost_before = time.perf_counter(), self.rounds.exchange.num_lost
        average = self.rounds.train(version, order, draw_key)
        ue_work, edge_work = average.ue_work(), average.edge_work()
        if self._is_edge or edge_work:
            costs = self._costs.edge_round(order.round_key, ue_work) + self._costs.epoch(edge_work)
        else:
            costs = self._costs.flat_round(order.round_key, ue_work)
        epochs = [c.update.edge.hyperparameters for c in average.contributions if c.update.edge]
        hyperparameters = Hyperparameters(
            participants=len(ue_work) + sum(epoch.participants for epoch in epochs),
            local_steps=max(
                (e.local_steps for e in epochs), default=order.hyperparameters.local_steps
            ),
            edge_rounds=max((epoch.edge_rounds for epoch in epochs), default=1),
        )
        num_lost = self.rounds.exchange.num_lost - lost_before
        times = UeTimes.of(ue_work, order.hyperparameters.local_steps)
        return Outcome(average, costs, hyperparameters, started_at, num_lost, times)

    def validate(self, version: Version) -> Scores:
        if self._validator:
            return self._validator.score(version.parameters, Part.VALIDATION)
        return self.rounds.validate(version)

    @property
    def metric(self) -> str:
        """The one score that stopping and tuning go by."""
        usual = "gain" if self.model.has_beams else "top1"
        return self.shared.goal.metric if self.shared.goal else usual

    def accuracy(self, scores: Scores | None) -> float | None:
        return scores.value(self.metric) if scores else None

    def meets_target(self, scores: Scores | None) -> bool:
        accuracy, goal = self.accuracy(scores), self.shared.goal
        return goal is not None and accuracy is not None and accuracy >= goal.value

    def report(self, outcome: Outcome | None, scores: Scores | None = None) -> RoundReport:
        """Tell tuner and metrics of a round; with no outcome, just of the traffic since."""
        counts, self._reported = self.cohort.counts - self._reported, replace(self.cohort.counts)
        present = census(self.cohort)
        report = RoundReport(
            accuracy=self.accuracy(scores),
            costs=outcome.costs if outcome else Costs(),
            hyperparameters=outcome.hyperparameters if outcome else Hyperparameters(1, 1),
            round_s=time.perf_counter() - outcome.started_at if outcome else 0.0,
            num_rounds=int(outcome is not None),
            uplink_bytes=counts.uplink_bytes,
            downlink_bytes=counts.downlink_bytes,
            num_late=counts.num_late,
            num_rejected=counts.num_rejected,
            num_lost=outcome.num_lost if outcome else 0,
            ue_times=outcome.ue_times if outcome else None,
            num_connected=present.num_ues,
            data_bytes=present.data_bytes,
        )
        if self._tuner_client:
            self._tuner_client.report(report)
        self._on_report(report)
        return report

    def close(self) -> None:
        if self._tuner_client:
            self._tuner_client.close()
        self._tuner_client = None
