"""The tuners, metrics and analytics of an optimizer's runs. The caller passes the time as `now`."""

import logging
from collections import deque
from dataclasses import dataclass

from fedbeam.errors import InputError
from fedbeam.metrics.exporter import MAX_LABELLED_RUNS, Exporter, RunMetrics
from fedbeam.tuning.analytics import EdgeAnalytics, Spread
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.hyperparameters import MAX_NAME_LENGTH, RoundReport, run_label
from fedbeam.tuning.tuners import Event, OverSelection, advance, make_tuner
from fedbeam.wire import tuning_messages as messages
from fedbeam.wire.v1 import tuning_pb2 as pb

logger = logging.getLogger(__name__)

RunKey = tuple[str, str]
"""The client's CURVE key, if it has one, and the run's id: no client can reach another's run."""

_MAX_EVENTS = 1 << 62
_EDGES_PER_REPLY = 64
_NUM_REPORTS = 50


class RefusalError(Exception):
    """A request is answered with this error code, not with advice."""

    def __init__(self, code: "pb.OptimizerError.Code", message: str) -> None:
        super().__init__(message)
        self.code = code


class RecentRounds:
    """Summarizes a run's latest reports of UEs' timings. A root over edges sends none."""

    def __init__(self) -> None:
        self._reports: deque[RoundReport] = deque(maxlen=_NUM_REPORTS)

    def __len__(self) -> int:
        return len(self._reports)

    def add(self, report: RoundReport) -> None:
        if report.ue_times and report.num_rounds:
            self._reports.append(report)

    def analytics(self, name: str, is_open: bool, age_s: float) -> EdgeAnalytics:
        times = [report.ue_times for report in self._reports if report.ue_times]
        lost = sum(report.num_lost for report in self._reports)
        arrived = sum(
            report.hyperparameters.participants * report.num_rounds for report in self._reports
        )
        return EdgeAnalytics(
            name=name,
            is_open=is_open,
            age_s=age_s,
            num_rounds=min(sum(report.num_rounds for report in self._reports), 2**63),
            num_ues=self._reports[-1].num_connected,
            lost_share=lost / (lost + arrived),
            uplink_bps=Spread.over([each.uplink_bps for each in times]),
            compute_s=Spread.over([each.compute_s for each in times]),
        )


@dataclass(kw_only=True)
class _Run:
    name: str
    config: TunerConfig
    tuner: OverSelection
    metrics: RunMetrics
    recent: RecentRounds
    num_events: int
    # The highest `num_events` so far. Rounds that a resumed run repeats are not counted again.
    num_counted: int
    last_heard: float
    is_closed: bool = False

    def take(self, event: Event) -> None:
        self.tuner = advance(self.tuner, self.config, event)
        self.num_events += 1
        if event.report and self.num_events > self.num_counted:
            self.metrics.record(event.report)
            self.recent.add(event.report)
        self.num_counted = max(self.num_counted, self.num_events)

    def advice(self) -> pb.Advice:
        return pb.Advice(
            knobs=messages.hyperparameters_message(self.tuner.hyperparameters),
            tuner_state=self.tuner.state.dump().decode(),
            num_events=self.num_events,
        )


class Runs:
    """Each run's tuner and metrics. A bad request raises, and changes no other run."""

    def __init__(self, exporter: Exporter, max_runs: int, idle_expiry_s: float) -> None:
        self._exporter = exporter
        self._max_runs, self._idle_expiry_s = max_runs, idle_expiry_s
        self._runs: dict[RunKey, _Run] = {}

    def num_open(self) -> int:
        # Copied first, since a scrape calls this from another thread.
        return sum(not run.is_closed for run in self._runs.copy().values())

    def open(self, key: RunKey, request: pb.OpenRun, now: float) -> pb.Advice:
        if request.name != run_label(request.name):
            raise InputError(f"name must be 1 to {MAX_NAME_LENGTH} printable characters")
        if request.num_events > _MAX_EVENTS:
            raise InputError(f"num_events must be at most 2^62, got {request.num_events}")
        config = messages.read_setup(request.setup)
        tuner = make_tuner(config, request.tuner_state.encode())
        known = self._runs.get(key)
        run = self._runs[key] = _Run(
            name=request.name,
            config=config,
            tuner=tuner,
            metrics=known.metrics if known else self._admit(key, request.name, config),
            recent=known.recent if known else RecentRounds(),
            num_events=request.num_events,
            num_counted=known.num_counted if known else request.num_events,
            last_heard=now,
        )
        if not known:
            run.metrics.set_hyperparameters(tuner.hyperparameters)
            logger.info("Run %r opened, with %s.", run.name, config.tuner or "no tuner")
        return run.advice()

    def report(self, key: RunKey, request: pb.ReportEvents, now: float) -> pb.Advice:
        run = self._find(key)
        if len(request.events) > messages.MAX_EVENTS_PER_REQUEST:
            limit = f"a request holds at most {messages.MAX_EVENTS_PER_REQUEST} events"
            raise RefusalError(pb.OptimizerError.CODE_TOO_LARGE, limit)
        if request.first_event > run.num_events:
            gap = f"first_event is {request.first_event}, but the run has {run.num_events} events"
            raise RefusalError(pb.OptimizerError.CODE_OUT_OF_ORDER, gap)
        events = [messages.read_event(event) for event in request.events]
        for event in events[run.num_events - request.first_event :]:
            run.take(event)
        run.last_heard = now
        return run.advice()

    def close(self, key: RunKey, now: float) -> pb.Advice:
        run = self._find(key)
        run.is_closed, run.last_heard = True, now
        run.metrics.set_connected(0)
        logger.info("Run %r closed.", run.name)
        return run.advice()

    def analytics(self, first: int, now: float) -> pb.Analytics:
        """Return a page of the runs' analytics. Every admitted client may see every run's."""
        runs = sorted((run for run in self._runs.values() if run.recent), key=lambda run: run.name)
        edges = [
            run.recent.analytics(run.name, not run.is_closed, now - run.last_heard)
            for run in runs[first : first + _EDGES_PER_REPLY]
        ]
        return messages.analytics_message(edges, len(runs))

    def expire(self, now: float) -> None:
        for key, run in list(self._runs.items()):
            if now - run.last_heard > self._idle_expiry_s:
                logger.info("Run %r expired.", run.name)
                self._forget(key)

    def _find(self, key: RunKey) -> _Run:
        run = self._runs.get(key)
        if run is None or run.is_closed:
            reason = f"run {key[1]!r} is unknown: it was never opened, or has closed or expired"
            raise RefusalError(pb.OptimizerError.CODE_UNKNOWN_RUN, reason)
        return run

    def _admit(self, key: RunKey, name: str, config: TunerConfig) -> RunMetrics:
        """Return a new run's metrics. Forget closed runs of its name or, if crowded, the oldest."""
        closed = [other for other, run in self._runs.items() if run.is_closed]
        namesakes = [old for old in closed if (old[0], self._runs[old].name) == (key[0], name)]
        is_crowded = len(self._runs) >= min(self._max_runs, MAX_LABELLED_RUNS)
        for old in namesakes or (closed[:1] if is_crowded else []):
            self._forget(old)
        if len(self._runs) >= self._max_runs:
            limit = f"this optimizer already serves its limit of {self._max_runs} runs"
            raise RefusalError(pb.OptimizerError.CODE_TOO_MANY_RUNS, limit)
        return self._exporter.add_run(name, config.measured_costs)

    def _forget(self, key: RunKey) -> None:
        self._exporter.remove_run(self._runs.pop(key).metrics)
