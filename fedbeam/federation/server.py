"""A server of any tier: its clients, its model and strategy, its tuner and its metrics."""

import gc
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedbeam import plugins
from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import Dataset, DataShape
from fedbeam.data.fit import describe
from fedbeam.data.prepare import read_part
from fedbeam.data.split import Part
from fedbeam.errors import DivergedError, InputError, StoppedError, require_extra
from fedbeam.federation.clients import ClientManager, Clock, Contributor, SentRequest
from fedbeam.federation.collect import FIRST_NOTICE_S, POLL_S, Collector, QuorumTimeout, some_of
from fedbeam.federation.messages import Counts, EvaluateRequest, FinishRequest, SaveRequest
from fedbeam.federation.setup import Setup
from fedbeam.federation.sums import compressions_on_offer
from fedbeam.federation.team_manager import TeamManager
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.harm import HarmDetector
from fedbeam.learning.local_training import LocalTrainer
from fedbeam.learning.metrics import Metrics, total_metrics
from fedbeam.learning.model import Model
from fedbeam.learning.state import State
from fedbeam.learning.strategies import strategy_class
from fedbeam.learning.updates import Aggregator
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.network import Address
from fedbeam.settings.training import UeSettings, bits_per_value
from fedbeam.tasks.choose import data_for
from fedbeam.tuning.client import LocalTunerClient, TunerClient
from fedbeam.tuning.config import tuner_config
from fedbeam.tuning.convergence import SPARSE_BELOW_BITS, convergence_model
from fedbeam.tuning.costs import CostModel, Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.wire.limits import REJOIN_S
from fedbeam.wire.transport import Transport

if TYPE_CHECKING:
    from fedbeam.metrics.exporter import Exporter, RunMetrics

logger = logging.getLogger(__name__)

# A little over the scrape interval of Prometheus' sample configuration.
_LAST_SCRAPE_S = 20.0
_MODELS_NAMED = 1000
LOADING_S = 15.0
"""Healthy but busy UEs may need this long to start a job's process and load its model."""
NO_ROUND = RoundReport(
    accuracy=None, costs=Costs(), hyperparameters=Hyperparameters(1, 1), num_rounds=0
)
"""A report that carries only the traffic from outside any round."""


class Server:
    """The root of a run, or an edge. Clients can join at once; training needs `start` first.

    Args:
        name: labels its metrics.
        validation: rows on which it validates models itself, in place of `settings.validation`.
        certs: its folder of keys, if its clients and its optimizer have keys.
        revocations: returns the CA's lists of revoked certificates, for UEs to check cards by.

    Attributes:
        optimizer: the endpoint of its tuner. A launcher sets this to the one that it has started.
        edge_states: what each edge needs in order to go on, by name.
        client_metrics: each client's part of the latest validation or test, by name.
        usual_loss: the median loss of its last round, or 0 if any UE withholds its own.
        harm: finds harmful contributors, if the server has a `--validation` file.
        open_detector: makes `harm` for a job, whose graphs must not run in this process.
        exporter: serves its metrics, if it has `--metrics`.
        job: the server of the job that this one is running, if any.
        round_number: the root's round that it is working on, or has worked on last.
        is_fitting: whether it is a site that is fitting the shared model to its own UEs.
        model_names: what to call the latest versions of the model, by their checksums.
        num_excused: returns how many of the UEs that it would wait for are excluded or gone.
        called: returns the clients that have been called to its job, which began at `began_at`.
    """

    def __init__(
        self,
        name: str,
        settings: RunSettings,
        transport: Transport,
        validation: Dataset | None = None,
        certs: Path | None = None,
        certificate_expiries: Callable[[], dict[str, float]] = dict,
        revocations: Callable[[], bytes] = bytes,
        clock: Clock = time.monotonic,
    ) -> None:
        self.name, self.settings, self.clock = name, settings, clock
        self.clients = ClientManager(transport, settings, clock, self._export_connected)
        self.optimizer, self.has_keys = settings.optimizer, certs is not None
        self.client_metrics: Mapping[str, Metrics] = {}
        self._revocations = revocations
        self._validation_rows, self._certs, self._expiries = validation, certs, certificate_expiries
        self.teams: TeamManager | None = None
        self.edge_states: Mapping[str, bytes] = {}
        self.usual_loss = 0.0
        self.harm: HarmDetector | None = None
        self.open_detector: Callable[[Model], HarmDetector | None] | None = None
        self.job: Server | None = None
        self.round_number, self.is_edge, self.is_fitting = 0, False, False
        self.model_names: dict[int, str] = {}
        self.num_excused: Callable[[], int] = int
        self.called: Callable[[], Collection[str]] = tuple
        self.began_at = clock()
        self._tuner: TunerClient | None = None
        self.exporter: Exporter | None = None
        self._exported: RunMetrics | None = None
        self._num_expected = 0
        self._reported = Counts()

    def __enter__(self) -> Self:
        check_optimizer(self.settings, self._certs)
        plugins.load(self.settings.plugins)
        if self.settings.metrics:
            require_extra("service", "--metrics")
            from fedbeam.metrics.exporter import Exporter

            self.exporter = Exporter(self._expiries)
            self._exported = self.exporter.add_run(self.name, self.settings.costs == "measured")
            bound = self.exporter.serve(Address.parse(self.settings.metrics))
            logger.info("Metrics are at http://%s/metrics", bound)
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        # After any other failure the run can resume, so its clients should keep dialling.
        if isinstance(error, DivergedError | InputError | StoppedError):
            self.clients.stop_all(str(error))
        self._close_tuner()
        if self.exporter:
            if error is None:
                self.exporter.await_scrape(_LAST_SCRAPE_S)
            self.exporter.close()

    @contextmanager
    def for_job(self, settings: RunSettings, transport: Transport) -> Iterator["Server"]:
        """Yield a server with clients of its own, and this one's keys, metrics and optimizer."""
        gc.collect()  # The models of earlier jobs must not pile up behind reference cycles.
        job = Server(
            self.name,
            settings,
            transport,
            certs=self._certs,
            revocations=self._revocations,
            clock=self.clock,
        )
        job.optimizer, job._exported = self.optimizer, self._exported
        job.clients.incidents, self.job = self.clients.incidents, job
        try:
            yield job
        finally:
            self.job = None
            job._close_tuner()
            self._export_connected()  # This server has no clients of its own.

    # Before training

    def wait_for_data(self, num_ues: float, edge_weight: float = 1) -> DataShape:
        """Wait until so many UEs with data of one kind have said hello, and return its shape."""
        connected = self.clients.connected

        def describe_kinds() -> str:
            names: dict[str, list[str]] = {}
            for client in connected.values():
                names.setdefault(describe(client.shape), []).append(client.name)
            kinds = "".join(f"; {kind} at {some_of(names[kind])}" for kind in names)
            return f"UEs: {len(connected)} joined so far{kinds}"

        quiet_s = LOADING_S if self.called() else FIRST_NOTICE_S
        timeout = QuorumTimeout(self.clients, self.settings.patience_s, describe_kinds, quiet_s)
        self.clients.poll(0)
        while True:
            num_needed = max(1, num_ues - self.num_excused())
            if len(connected) * max(1, edge_weight) >= num_needed:
                shape, num_fitting = self.clients.commonest_shape(edge_weight)
                if num_fitting >= num_needed:
                    return shape
            timeout.check()
            self.clients.poll(POLL_S)

    def start(
        self, bundle: Bundle, settings: RunSettings, is_edge: bool = False, num_updates: int = 0
    ) -> None:
        """Take up a model with the run's full settings, and send both to the clients."""
        self._close_tuner()
        self.settings, self.is_edge, self.usual_loss = settings, is_edge, 0.0
        self.model = Model(bundle, UeSettings.of(settings))
        if settings.epsilon:
            self.model.check_protectable()
        if size := settings.team_size:
            self.teams = TeamManager(
                self.clients, self.model, size, self.has_keys, self._revocations
            )
        else:
            self.teams = None
        self.collector = Collector(self.clients, self.teams, self.model, settings, is_edge)
        self.cost_model = CostModel(settings, settings.seed, self.model.codec.num_values)
        self._strategy_class = strategy_class(settings)
        shape = data_for(bundle.manifest.spec, settings.label, bundle.beam_names)
        if self._validation_rows is None and settings.validation:
            self._validation_rows = read_part(settings.validation, settings, shape, Part.VALIDATION)
        rows = self._validation_rows
        self._validator = None if rows is None else LocalTrainer("validation", rows, self.model)
        if self._validator and settings.validation:
            at_chance = bundle.manifest.loss_at_chance
            self.harm = HarmDetector(self._validator.reference_gradient, at_chance)
        elif self.open_detector:
            self.harm = self.open_detector(self.model)
        self.restore({})
        if self._exported:
            self._exported.measured_costs = settings.costs == "measured"
        packed = bundle.for_agents().to_bytes()
        self.clients.set_up(Setup(packed, settings, self._strategy_class, num_updates), shape)

    def become_root(self, settings: RunSettings) -> None:
        """Let an edge begin a run of its own among the UEs that it has, counting from 0."""
        self.report(NO_ROUND)
        self.settings, self.optimizer, self.is_fitting = settings, None, True
        self.clients.counts, self._reported = Counts(), Counts()

    def wait_for_clients(
        self, num_ues: int, num_edges: int, or_at_least: int | None = None
    ) -> None:
        """Wait until so many UEs, here or at edges, have loaded the bundle.

        With `or_at_least`, that many will do once the others have had time to dial again.
        """
        self._num_expected = max(self._num_expected, num_ues)
        clients, settle_at = self.clients, self.clock() + REJOIN_S

        def is_enough() -> bool:
            if or_at_least is not None and self.clock() > settle_at:
                return clients.num_ues >= or_at_least
            edges = (c.is_edge and c.is_ready for c in self.clients.connected.values())
            return (
                clients.num_ues >= max(1, num_ues - self.num_excused()) and sum(edges) >= num_edges
            )

        def describe_missing() -> str:
            names = some_of(self.unready() | clients.departed)
            return f"UEs: {clients.num_ues} of {num_ues} are ready" + (
                names and f", but not {names}"
            )

        timeout = QuorumTimeout(clients, self.settings.patience_s, describe_missing, LOADING_S)
        self.clients.poll(0)
        while not is_enough():
            timeout.check()
            self.clients.poll(POLL_S)
        clients.incidents.waiting = None

    def unready(self) -> set[str]:
        """Return the clients that have yet to load the model. Any thread may call this."""
        connected = self.clients.connected.copy()
        ready = {name for name, client in connected.items() if client.is_ready}
        return {*connected, *self.called()} - ready - self.clients.departed

    # What it remembers from round to round

    def state(self) -> State:
        """Return what a checkpoint must hold of this server. The values are not copies."""
        state = {
            "strategy": vars(self.strategy),
            "usual_norms": self.aggregator.usual_norms,
            "unused_since": self.collector.unused_since,
        }
        parts = {"teams": self.teams, "harm": self.harm}
        return state | {key: part.state() for key, part in parts.items() if part}

    def restore(self, state: State) -> None:
        self.strategy = self._strategy_class()
        vars(self.strategy).update(state.get("strategy", {}))
        self.aggregator = Aggregator(self.settings, self.model.statistics, state.get("usual_norms"))
        self.collector.unused_since = state.get("unused_since", {})
        if self.teams:
            self.teams.restore(state.get("teams", {}))
        if self.harm:
            self.harm.restore(state.get("harm", {}))

    @property
    def set_aside(self) -> Mapping[str, int]:
        """The contributors that are no longer asked to train, each with the round of that."""
        return self.harm.set_aside if self.harm else {}

    # Requests other than training

    def validate(self, version: ModelVersion) -> Metrics:
        """Score a model on this server's own validation rows, or else on its clients'."""
        if self._validator:
            return self._validator.evaluate(version.parameters, Part.VALIDATION)
        return self.validate_on_clients(version) if self.can_validate else Metrics({}, 0)

    @property
    def can_validate(self) -> bool:
        """UEs under differential privacy give no validation scores."""
        stats = self.clients.stats()
        return self._validator is not None or not 0 < stats.num_ues <= stats.num_private

    def validate_on_clients(self, version: ModelVersion) -> Metrics:
        """Add up the validation scores of all the clients, selected for training or not.

        A client that is still at work is not waited for: its latest score stands in, until its
        deadline has passed. In asynchronous rounds that holds for every client that has a score.
        """
        self.collector.form_teams()
        request, ready = EvaluateRequest(Part.VALIDATION), self.collector.contributors.ready()
        latest = self.collector.latest_validation
        awaited = {c for c in ready if not c.pending}
        if self.settings.asynchronous:
            awaited = {client for client in awaited if client.name not in latest}
        unasked = [c for c in ready if all(s.request != request for s in c.pending.values())]
        sent = self._ask(version, unasked, request)
        self.collector.replies([s for s in sent if s.client in awaited], self.settings.quorum)
        names = [client.name for client in self.collector.responsive() if client.name in latest]
        self.client_metrics = {name: latest[name] for name in names}
        return total_metrics(self.client_metrics.values())

    def evaluate(self, version: ModelVersion, part: Part) -> Metrics:
        """Add up the scores of just this model, from the clients that reply in time."""
        sent, answered = self._ask_for_scores(version, part, spent=set())
        # A team that has lost a link is asked again, unless its first sum may yet be completed.
        if lost := [each for each in sent if each.has_lost_a_part]:
            spent = {n for each in sent if each not in lost for n in each.client.names}
            again, late = self._ask_for_scores(version, part, spent)
            sent, answered = sent + again, answered + late
        timely = set(answered)
        self.client_metrics = {
            client.name: replace(reply, ue_names=_ues_behind(client, reply))
            for client, reply in ((each.client, each.reply) for each in sent if each in timely)
            if isinstance(reply, Metrics)
        }
        return total_metrics(self.client_metrics.values())

    def _ask_for_scores(
        self, version: ModelVersion, part: Part, spent: set[str]
    ) -> tuple[list[SentRequest], list[SentRequest]]:
        self.collector.form_teams(is_last_chance=True)
        unasked = [each for each in self.collector.responsive() if spent.isdisjoint(each.names)]
        sent = self._ask(version, unasked, EvaluateRequest(part))
        return sent, self.collector.replies(sent, self.settings.quorum)

    def save_client_state(self) -> None:
        """Have the UEs save the state of their update transforms, for a checkpoint."""
        idle = {client.name: SaveRequest() for client in self.clients.ready() if not client.pending}
        self.collector.replies(self.clients.ask(None, idle), quorum=0)

    def finish(self, version: ModelVersion) -> None:
        """Hand every client the trained model."""
        self.name_model(version, f"trained, {version.sha256.hex()[:8]}")
        ready = self.clients.ready()
        responsive = set(filter(self.collector.is_responsive, ready))
        sent = self.clients.ask(version, {client.name: FinishRequest() for client in ready})
        self.collector.replies([each for each in sent if each.client in responsive], quorum=0)
        self.report(NO_ROUND)

    def _ask(
        self, version: ModelVersion, clients: list[Contributor], request: EvaluateRequest
    ) -> list[SentRequest]:
        self.name_model(version, f"round {self.round_number}")
        requests = dict.fromkeys((each.name for each in clients), request)
        for edge in (each for each in clients if each.is_edge and not each.step_s):
            requests[edge.name] = replace(request, edge_state=self.edge_states.get(edge.name, b""))
        return self.collector.contributors.ask(version, requests)

    # Stopping, tuning and monitoring

    @property
    def metric(self) -> str:
        """The one score that stopping and tuning go by."""
        usual = "gain" if self.model.has_beams else "top1"
        return self.settings.goal.metric if self.settings.goal else usual

    def accuracy(self, metrics: Metrics | None) -> float | None:
        return metrics.value(self.metric) if metrics else None

    def meets_target(self, metrics: Metrics | None) -> bool:
        accuracy, goal = self.accuracy(metrics), self.settings.goal
        return goal is not None and accuracy is not None and accuracy >= goal.value

    def open_tuner(self, first: Hyperparameters, state: bytes = b"") -> TunerClient:
        """Open this server's tuner, in place of any earlier one."""
        self._close_tuner()
        settings, model, present = self.settings, self.model, self.clients.num_ues
        compressions = compressions_on_offer(model)
        has_few_bits = bits_per_value(settings.bits, settings.keep) < SPARSE_BELOW_BITS
        config = tuner_config(
            settings,
            self.cost_model,
            start=first,
            num_ues=present if self.is_edge else max(present, settings.ues),
            num_edges=sum(client.is_edge for client in self.clients.ready()),
            batch_size=settings.batch_size,
            payload_bytes=model.codec.payload_bytes,
            edge_payload_bytes=model.edge_codec.payload_bytes,
            convergence=convergence_model(
                settings.goal.value if settings.goal else None,
                None if self.is_edge else settings,
                has_beams=model.has_beams,
                is_sparse=has_few_bits and model.needs_error_feedback,
                tunes_compression=bool(compressions),
            ),
            is_edge=self.is_edge,
            team_size=settings.team_size or 1,
            compressions=compressions,
        )
        if self.optimizer is None:
            self._tuner = LocalTunerClient(config, state or None)
            return self._tuner
        from fedbeam.wire.optimizer_client import RemoteTunerClient

        timeout_s = settings.optimizer_timeout_s
        self._tuner = RemoteTunerClient(
            self.optimizer, self.name, config, state or None, self._certs, timeout_s=timeout_s
        )
        return self._tuner

    def report(self, report: RoundReport) -> RoundReport:
        """Add the traffic since the last report, and tell the tuner and Prometheus."""
        counts, self._reported = self.clients.counts - self._reported, replace(self.clients.counts)
        present = self.clients.stats()
        report = replace(
            with_counts(report, counts),
            num_connected=present.num_ues,
            data_bytes=present.data_bytes,
        )
        if self._tuner:
            self._tuner.report(report)
        self.export(report, counts.num_bounded)
        return report

    def name_model(self, version: ModelVersion, name: str) -> None:
        """Say what the status should call a version that clients are about to get."""
        self.model_names[version.checksum] = name
        if len(self.model_names) > _MODELS_NAMED:
            del self.model_names[next(iter(self.model_names))]

    def export(self, report: RoundReport, num_bounded: int) -> None:
        if self._exported:
            self._exported.record(report)
            self._exported.add_bounded(num_bounded)

    def _export_connected(self) -> None:
        if self._exported:
            present = self.clients.num_ues
            self._num_expected = max(self._num_expected, present)
            self._exported.set_connected(present)
            self._exported.set_expected(self._num_expected)

    def _close_tuner(self) -> None:
        if self._tuner:
            self._tuner.close()
        self._tuner = None


def with_counts(report: RoundReport, counts: Counts) -> RoundReport:
    return replace(
        report,
        uplink_bytes=counts.uplink_bytes,
        downlink_bytes=counts.downlink_bytes,
        num_late=counts.num_late,
        num_rejected=counts.num_rejected,
    )


def check_optimizer(settings: RunSettings, certs: Path | None) -> None:
    """Refuse an `--optimizer` that this install, or these keys, cannot dial."""
    if settings.optimizer:
        require_extra("service", "--optimizer")
        from fedbeam.wire.optimizer_link import check_dialling

        check_dialling(settings.optimizer, certs)


def _ues_behind(client: Contributor, reply: Metrics) -> tuple[str, ...]:
    """An edge that does not name its UEs stands for each of them under its own name."""
    named = reply.ue_names if client.is_edge or client.members else ()
    return named or (client.name,) * client.stats.num_ues
