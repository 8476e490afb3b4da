"""An edge server's work for its parent: it averages, and reports its total change as one update."""

import time
from dataclasses import replace

import numpy as np

from fedbeam.data.split import Part
from fedbeam.learning.cohort import census
from fedbeam.learning.tier import Outcome, Tier
from fedbeam.learning.versions import Version
from fedbeam.learning.work import EdgeEpoch, Scores, TrainOrder, Update
from fedbeam.seeds import stream
from fedbeam.tuning.client import TunerClient
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters


class Edge:
    def __init__(self, name: str, tier: Tier) -> None:
        self._name, self._tier, self._shared = name, tier, tier.shared
        self._tunes = tier.shared.tune_mode == "local"
        self._tuner_client: TunerClient | None = None
        self._advised_from: Hyperparameters | None = None

    def train(self, version: Version, order: TrainOrder) -> Update:
        """Run one global epoch: E_b edge rounds, or as many as it takes to meet the target."""
        started = time.perf_counter()
        tuner_client = self._tuner_client_for(order)
        to_target = self._shared.edges_run_to_target
        num_rounds = (
            self._shared.max_edge_rounds if to_target else order.hyperparameters.edge_rounds
        )
        change, step_length, costs = np.zeros_like(version.parameters), 0.0, Costs()
        own, losses = version, []
        for number in range(num_rounds):
            outcome = self._round(own, order, number, tuner_client)
            change += outcome.average.change
            step_length += outcome.average.step_length
            costs += outcome.costs
            losses.append(outcome.average.loss)
            if to_target or number + 1 < num_rounds:
                goal = version.parameters - change
                own = self._tier.model.downlink.towards(own, goal, at_edge=True)
            scores = self._tier.validate(own) if to_target else None
            self._tier.report(outcome, scores)
            if self._tier.meets_target(scores):
                break
        rng = stream(self._shared.seed, "edge", self._name, *order.round_key)
        kept = tuner_client.state() if self._tunes and self._shared.keep_edge_tuners else b""
        return Update(
            payload=self._tier.model.edge_codec.encode(change / step_length, rng),
            step_length=step_length,
            num_rows=outcome.average.num_rows,
            num_samples=0,
            loss=losses[0],
            compute_s=time.perf_counter() - started,
            edge=EdgeEpoch(costs, replace(outcome.hyperparameters, edge_rounds=len(losses)), kept),
        )

    def score(self, version: Version, part: Part) -> Scores:
        rounds = self._tier.rounds
        return rounds.test(version) if part == Part.TEST else rounds.validate(version)

    def keep(self) -> None:
        self._tier.rounds.keep()

    def finish(self, version: Version) -> None:
        self._tier.rounds.finish(version)
        self._tier.report(None)

    def _round(
        self, version: Version, order: TrainOrder, number: int, tuner_client: TunerClient
    ) -> Outcome:
        """Participants are drawn for each round if this edge tunes, and otherwise for the epoch."""
        key, hyperparameters = (
            (*order.round_key, number),
            tuner_client.hyperparameters if self._tunes else order.hyperparameters,
        )
        present = max(1, census(self._tier.cohort).num_ues)
        hyperparameters = Hyperparameters(
            min(hyperparameters.participants, present), hyperparameters.local_steps
        )
        return self._tier.train(
            version, TrainOrder(key, hyperparameters), key if self._tunes else order.round_key
        )

    def _tuner_client_for(self, order: TrainOrder) -> TunerClient:
        """The parent keeps a tuner's state between epochs, so that an edge itself needs no disk."""
        tuner_client = self._tuner_client
        if tuner_client and not self._tunes:
            return tuner_client
        if tuner_client and order.tuner_state == tuner_client.state():
            return tuner_client
        if tuner_client and not order.tuner_state and order.hyperparameters == self._advised_from:
            tuner_client.restart()
            return tuner_client
        self._advised_from = order.hyperparameters
        self._tuner_client = self._tier.advise_from(
            order.hyperparameters, order.tuner_state or None
        )
        return self._tuner_client
