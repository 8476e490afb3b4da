"""An edge: a server to its own UEs, and a client of its parent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.split import Part
from fedbeam.errors import FedbeamError
from fedbeam.federation.collect import TooFewUesError
from fedbeam.federation.messages import Done, EdgeEpoch, EdgeStatus, TrainRequest, Update
from fedbeam.federation.round import RoundResult, Selection, report_round, train_round
from fedbeam.federation.server import Server
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.learning.state import pack_state, unpack_state
from fedbeam.seeds import stream
from fedbeam.settings.commands import PARENTS_KEYS, SiteSettings
from fedbeam.settings.config import read_json_settings
from fedbeam.settings.training import strictest
from fedbeam.tuning.client import TunerClient
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters


class EdgeClient:
    """Runs rounds among its UEs, and reports their total change to its parent as one update.

    It first waits for `num_ues` of them, since it announces their kind of data as its own. It keeps
    nothing on disk: what it must remember goes to the parent with each update, and comes back with
    the next request.

    Args:
        keep_shared: makes it a site. It is handed the trained model, in place of the UEs.
    """

    is_edge = True

    def __init__(
        self,
        server: Server,
        num_ues: int,
        keep_shared: Callable[[ModelVersion], None] | None = None,
    ) -> None:
        self._keep_shared, self.is_site = keep_shared, keep_shared is not None
        self.name, self._server, self._own_settings = server.name, server, server.settings
        self.shape = server.wait_for_data(num_ues)

    def set_up(
        self, bundle: bytes, settings_json: str, split_rule: int, num_updates: int = 0
    ) -> Model:
        """Take the parent's settings. This edge's own flags for its rounds go before them."""
        parents = SiteSettings.parse(read_json_settings(settings_json)).given()
        own = {key: v for key, v in self._own_settings.given().items() if key not in PARENTS_KEYS}
        plain = {"team_size": None} if self._own_settings.plain_updates else {}
        own["epsilon"] = strictest(parents.get("epsilon"), self._own_settings.epsilon)
        settings = self._own_settings.parse(parents | own | plain | {"split_rule": split_rule})
        self._server.start(
            Bundle.from_bytes(bundle), settings, is_edge=True, num_updates=num_updates
        )
        self._tunes = settings.tune_mode == "local"
        self._tuner: TunerClient | None = None
        self._tuned_from: Hyperparameters | None = None
        self.poll()
        return self._server.model

    def train(self, version: ModelVersion, request: TrainRequest) -> Update | Done:
        try:
            return self._epoch(version, request)
        except TooFewUesError:
            return Done()

    def evaluate(self, version: ModelVersion, part: Part) -> Metrics:
        if part == Part.TEST:
            return self._server.evaluate(version, part)
        return self._server.validate_on_clients(version)

    def save(self) -> None:
        self._server.save_client_state()

    def restore(self, edge_state: bytes) -> None:
        if edge_state:
            self._restore(edge_state)

    def finish(self, version: ModelVersion) -> None:
        (self._keep_shared or self._server.finish)(version)

    def status(self) -> EdgeStatus:
        clients = self._server.clients
        stats = (self._server.teams or clients).stats()
        return EdgeStatus(stats, replace(clients.counts), frozenset(clients.ue_names))

    def poll(self) -> None:
        (self._server.collector if self._server.teams else self._server.clients).poll(0)

    def _epoch(self, version: ModelVersion, request: TrainRequest) -> Update:
        """Run E_b rounds, or as many as it takes to meet the target. An edge only ever averages."""
        server, settings, started_at = self._server, self._server.settings, self._server.clock()
        self._restore(request.edge_state)
        tuner, cohort = self._tuner_for(request), Selection(server, request.round_key)
        to_target = settings.edges_run_to_target
        num_rounds = settings.max_edge_rounds if to_target else request.hyperparameters.edge_rounds
        change, own_version = np.zeros_like(version.parameters), version
        results: list[RoundResult] = []
        for number in range(num_rounds):
            asked = tuner.hyperparameters if self._tunes else request.hyperparameters
            count = min(asked.participants, max(1, server.clients.stats().num_ues))
            key = (*request.round_key, number)
            # An edge that tunes selects anew for each round, since its K may have changed.
            selection = Selection(server, key) if self._tunes else cohort
            own = TrainRequest(
                key, replace(asked, participants=count, edge_rounds=1), request.broadcast
            )
            results.append(result := train_round(server, own_version, own, selection))
            change += result.aggregate.change
            if to_target or number + 1 < num_rounds:
                weights = version.parameters - change
                own_version = server.model.downlink.towards(own_version, weights, at_edge=True)
            validation = server.validate(own_version) if to_target else None
            report_round(server, result, validation)
            if server.meets_target(validation):
                break

        step_length = sum(result.aggregate.step_length for result in results)
        rng = stream(settings.seed, "edge", self.name, *request.round_key)
        return Update(
            payload=server.model.edge_codec.encode(change / step_length, rng),
            step_length=step_length,
            num_rows=results[-1].aggregate.num_rows,
            num_samples=0,
            loss=results[0].aggregate.loss,
            compute_s=server.clock() - started_at,
            edge=EdgeEpoch(
                costs=sum((result.report.costs for result in results), Costs()),
                hyperparameters=replace(
                    results[-1].report.hyperparameters, edge_rounds=len(results)
                ),
                tuner_state=tuner.state() if self._tunes and settings.keep_edge_tuners else b"",
                edge_state=pack_state(server.state()),
            ),
        )

    def _restore(self, packed: bytes) -> None:
        try:
            self._server.restore(unpack_state(packed) if packed else {})
        except (ValueError, AttributeError) as error:
            raise FedbeamError(f"The parent sent back a damaged state: {error}") from None

    def _tuner_for(self, request: TrainRequest) -> TunerClient:
        """Go on with the open tuner if it is the one that the request describes."""
        if tuner := self._tuner:
            if not self._tunes or request.tuner_state == tuner.state():
                return tuner
            if not request.tuner_state and request.hyperparameters == self._tuned_from:
                tuner.restart()
                return tuner
        self._tuned_from = request.hyperparameters
        self._tuner = self._server.open_tuner(request.hyperparameters, request.tuner_state)
        return self._tuner
