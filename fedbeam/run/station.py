"""What every server has, root or edge: a cohort, metrics and a way to take advice."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import Dataset, DataShape
from fedbeam.data.prepare import read_part
from fedbeam.data.split import Part
from fedbeam.errors import DivergedError, InputError, require_extra
from fedbeam.learning.cohort import census
from fedbeam.learning.model import Model
from fedbeam.learning.tier import Tier
from fedbeam.settings.address import Address
from fedbeam.settings.commands import RunSettings, SharedSettings
from fedbeam.settings.training import UeSettings
from fedbeam.tasks.choose import data_for
from fedbeam.tuning.client import LocalTunerClient, TunerClient
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.hyperparameters import RoundReport
from fedbeam.wire import gathering
from fedbeam.wire.cohort import WireCohort
from fedbeam.wire.responder import StoppedError
from fedbeam.wire.roster import Offer
from fedbeam.wire.transport import Transport

if TYPE_CHECKING:
    from fedbeam.metrics.runs import RunMetrics

logger = logging.getLogger(__name__)

# A little over the scrape interval of Prometheus' sample configuration.
_LAST_SCRAPE_S = 20.0


def check_optimizer(settings: RunSettings, certs: Path | None) -> None:
    """Refuse an `--optimizer` that this install, or these keys, cannot dial."""
    if settings.optimizer:
        require_extra("service", "--optimizer")
        from fedbeam.wire.optimizer_link import check_dialling

        check_dialling(settings.optimizer, certs)


class Station:
    """`name` labels its metrics. `validation`, if given, stands for `settings.validation`."""

    def __init__(
        self,
        name: str,
        settings: RunSettings,
        transport: Transport,
        validation: Dataset | None = None,
        certs: Path | None = None,
        certificate_expiries: Callable[[], dict[str, float]] = dict,
    ) -> None:
        self._certs, self._certificate_expiries = certs, certificate_expiries
        self.name, self.settings, self.validation = name, settings, validation
        self.cohort = WireCohort(transport, settings, self._note_connected)
        self.optimizer = settings.optimizer
        """A launcher points this at the optimizer that it has started, which is no setting."""
        self.split_rule = settings.split_rule
        self._tier: Tier | None = None
        self._metrics: RunMetrics | None = None
        self._num_expected = 0

    def __enter__(self) -> Self:
        check_optimizer(self.settings, self._certs)
        if self.settings.metrics:
            require_extra("service", "--metrics")
            from fedbeam.metrics.exporter import Exporter

            self._exporter = Exporter(self._certificate_expiries)
            self._metrics = self._exporter.add_run(self.name, self.settings.costs == "measured")
            bound = self._exporter.serve(Address.parse(self.settings.metrics))
            logger.info("Metrics are at http://%s/metrics", bound)
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        # After any other failure the run can resume, so its members should keep dialling.
        if isinstance(error, DivergedError | InputError | StoppedError):
            self.cohort.stop_all(str(error))
        if self._tier:
            self._tier.close()
        if self._metrics:
            if error is None:
                self._exporter.await_scrape(_LAST_SCRAPE_S)
            self._exporter.close()

    @contextmanager
    def for_job(self, settings: RunSettings, transport: Transport) -> Iterator["Station"]:
        """Yield a station with a cohort of its own, and this one's keys, metrics and optimizer."""
        job = Station(self.name, settings, transport, certs=self._certs)
        job.optimizer, job._metrics = self.optimizer, self._metrics
        try:
            yield job
        finally:
            if job._tier:
                job._tier.close()
            self._note_connected()  # This station's own cohort is empty.

    def await_hellos(self, count: int) -> DataShape:
        return gathering.await_hellos(self.cohort, count, self.settings.patience_s)

    def await_members(self, num_ues: int, num_edges: int, or_at_least: int | None = None) -> None:
        self._num_expected = max(self._num_expected, num_ues)
        patience_s = self.settings.patience_s
        gathering.await_ready(self.cohort, num_ues, num_edges, patience_s, or_at_least)

    def open_tier(self, bundle: Bundle, shared: SharedSettings, is_edge: bool) -> Tier:
        """Offer the model to all members, present and to come."""
        ue_settings, shape = UeSettings.of(shared), data_for(bundle.manifest.spec, shared.label)
        if self.validation is None and self.settings.validation:
            self.validation = read_part(
                self.settings.validation, self.settings, shape, Part.VALIDATION
            )
        if self._tier:
            self._tier.close()
        self._tier = Tier(
            self.cohort,
            Model(bundle, ue_settings),
            shared,
            self.settings,
            is_edge=is_edge,
            validation=self.validation,
            open_tuner_client=self._open_tuner_client,
            on_report=self.record,
        )
        if self._metrics:
            self._metrics.measured_costs = shared.costs == "measured"
        local_only = {"optimizer", "optimizer_timeout_s"}
        for_edges = SharedSettings.of(shared).model_dump_json(exclude=local_only)
        offer = Offer(
            bundle.for_agents().to_bytes(),
            ue_settings.model_dump_json(),
            for_edges,
            self.split_rule,
        )
        self.cohort.roster.offer(offer, shape)
        return self._tier

    def record(self, report: RoundReport) -> None:
        if self._metrics:
            self._metrics.record(report)

    def _note_connected(self) -> None:
        if self._metrics:
            present = census(self.cohort).num_ues
            self._num_expected = max(self._num_expected, present)
            self._metrics.set_connected(present)
            self._metrics.set_expected(self._num_expected)

    def _open_tuner_client(self, config: TunerConfig, state: bytes | None) -> TunerClient:
        if self.optimizer is None:
            return LocalTunerClient(config, state)
        from fedbeam.wire.optimizer_client import RemoteTunerClient

        timeout_s = self.settings.optimizer_timeout_s
        return RemoteTunerClient(
            self.optimizer, self.name, config, state, self._certs, timeout_s=timeout_s
        )
