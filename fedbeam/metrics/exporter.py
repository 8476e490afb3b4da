"""Keeps the totals and latest values of any number of runs, and serves them to Prometheus."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from fedbeam.errors import FedbeamError
from fedbeam.settings.network import Address
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport, run_label

MAX_LABELLED_RUNS = 64
OTHER_RUNS = "(other)"
_RESPONSE_S = 0.2
COUNTERS = {
    "comp_time": "Computation time: time units if modelled, seconds if measured.",
    "trans_time": "Transmission time in seconds.",
    "comp_load": "Computation load: work units if modelled, samples if measured.",
    "trans_load": "Transmission load: float32 uploads if modelled, bytes if measured.",
    "uplink_bytes": "Bytes received from UEs.",
    "downlink_bytes": "Bytes sent to UEs.",
    "rounds": "Rounds finished.",
    "round_seconds": "Wall-clock time spent in rounds.",
    "ues_late": "Updates that missed their round.",
    "ues_rejected": "UEs and updates that were refused.",
    "updates_bounded": "Updates that were cut down to a bound on their norm or their rows.",
}
GAUGES = {
    "accuracy": "The latest validation score, from 0 to 1.",
    "participants": "K, the participants of the latest round.",
    "local_steps": "E_c, the local steps of the latest round.",
    "edge_rounds": "E_b, the edge rounds of the latest epoch.",
    "ues_connected": "UEs connected now.",
    "ues_expected": "The most UEs that the present run has had or waited for; 0 between jobs.",
    "data_bytes": "What uploading all of the UEs' data once would take.",
    "last_round_seconds": "Wall-clock time of the latest round.",
    "last_round_timestamp_seconds": "When the latest round was recorded, as Unix time.",
}

Reading = Callable[[], Mapping[str, float]]
"""Returns a gauge's present values, by the value of its one label."""


class RunMetrics:
    """One run's counters and gauges. It is thread-safe, and a scrape never sees half a round."""

    def __init__(self, label: str, measured_costs: bool = False) -> None:
        self.label = label
        self.measured_costs = measured_costs
        self._lock = threading.Lock()
        # Counters exist from the start, so that a rate covers the first round too.
        self._values: dict[str, float] = dict.fromkeys((*COUNTERS, "ues_connected"), 0)

    def record(self, report: RoundReport) -> None:
        """Add a round. To resume a run, record its totals as one report with `num_rounds`."""
        added = asdict(report.costs) | {
            "uplink_bytes": report.uplink_bytes,
            "downlink_bytes": report.downlink_bytes,
            "rounds": report.num_rounds,
            "round_seconds": report.round_s,
            "ues_late": report.num_late,
            "ues_rejected": report.num_rejected,
        }
        self._change(added, _latest(report) if report.num_rounds else {})

    def add_bounded(self, num_updates: int) -> None:
        self._change({"updates_bounded": num_updates}, {})

    def set_connected(self, num_ues: int) -> None:
        self._change({}, {"ues_connected": num_ues})

    def set_expected(self, num_ues: int) -> None:
        self._change({}, {"ues_expected": num_ues})

    def set_hyperparameters(self, hyperparameters: Hyperparameters) -> None:
        self._change({}, hyperparameters.counts())

    def values(self) -> dict[str, float]:
        with self._lock:
            return dict(self._values)

    def _change(self, added: dict[str, float], latest: Mapping[str, float]) -> None:
        with self._lock:
            for name, amount in added.items():
                self._values[name] += amount
            self._values |= latest


def _latest(report: RoundReport) -> dict[str, float]:
    latest = report.hyperparameters.counts() | {
        "ues_connected": report.num_connected,
        "data_bytes": report.data_bytes,
        "last_round_seconds": report.round_s / report.num_rounds,
        "last_round_timestamp_seconds": time.time(),
    }
    return latest if report.accuracy is None else latest | {"accuracy": report.accuracy}


class Exporter:
    """Serves the metrics of many runs. It limits how many have a `run` label of their own."""

    def __init__(self, certificate_expiries: Reading = dict) -> None:
        self._gauges: list[tuple[str, str, str, Reading]] = []
        self._counters: list[tuple[str, str, Callable[[], float]]] = []
        self.add_gauge(
            "certificate_expiry_timestamp_seconds",
            "When a certificate expires, as Unix time: own, ca, or the first member's.",
            "certificate",
            certificate_expiries,
        )
        self.registry = CollectorRegistry()
        self._lock = threading.Lock()
        self._runs: dict[str, RunMetrics] = {}
        self._others: RunMetrics | None = None
        self._server: WSGIServer | None = None
        self._scraped = threading.Event()
        self.registry.register(self)

    def add_gauge(self, name: str, meaning: str, label: str, read: Reading) -> None:
        """Serve `fedbeam_NAME` too. Each scrape calls `read`, in a thread of its own."""
        self._gauges.append((f"fedbeam_{name}", meaning, label, read))

    def add_counter(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Serve `fedbeam_NAME_total` too, with no label. Each scrape calls `read`."""
        self._counters.append((f"fedbeam_{name}", meaning, read))

    def add_run(self, name: str, measured_costs: bool = False) -> RunMetrics:
        """Return a run's metrics, labelled with its name, or `name#2` if that is taken.

        When the labels are used up, further runs share the counters of `(other)`.
        """
        name = run_label(name)
        with self._lock:
            if len(self._runs) >= MAX_LABELLED_RUNS:
                self._others = self._others or RunMetrics(OTHER_RUNS)
                return self._others
            labels = itertools.chain([name], (f"{name}#{n}" for n in itertools.count(2)))
            label = next(text for text in labels if text not in (*self._runs, OTHER_RUNS))
            self._runs[label] = RunMetrics(label, measured_costs)
            return self._runs[label]

    def remove_run(self, run: RunMetrics) -> None:
        with self._lock:
            if self._runs.get(run.label) is run:
                del self._runs[run.label]

    def serve(self, address: Address) -> Address:
        """Serve /metrics from a thread, and return the address that was bound."""
        try:
            self._server, _ = start_http_server(address.port, address.host, self.registry)
        except (OSError, UnicodeError) as error:
            raise FedbeamError(f"Cannot serve metrics at {address}: {error}") from None
        return Address(address.host, self._server.server_port)

    def await_scrape(self, timeout_s: float) -> None:
        """If anyone has been scraping, give them time to read the present values."""
        if self._scraped.is_set():
            self._scraped.clear()
            if self._scraped.wait(timeout_s):
                time.sleep(_RESPONSE_S)

    def close(self) -> None:
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def collect(self) -> Iterator[Metric]:
        """Yield every metric. The registry calls this for each scrape."""
        self._scraped.set()
        with self._lock:
            runs, others = list(self._runs.values()), self._others
        values = {run.label: run.values() for run in runs}
        totals = values | ({others.label: others.values()} if others else {})
        for name, meaning in COUNTERS.items():
            yield _filled(CounterMetricFamily(f"fedbeam_{name}", meaning, labels=["run"]), totals)
        for name, meaning in GAUGES.items():
            yield _filled(GaugeMetricFamily(f"fedbeam_{name}", meaning, labels=["run"]), values)
        info = GaugeMetricFamily(
            "fedbeam_run_info", "Whether costs are modelled or measured.", labels=["run", "costs"]
        )
        for run in runs:
            info.add_metric([run.label, "measured" if run.measured_costs else "modelled"], 1)
        yield info
        for name, meaning, label, read in self._gauges:
            gauge = GaugeMetricFamily(name, meaning, labels=[label])
            for text, value in read().items():
                gauge.add_metric([text], value)
            yield gauge
        for name, meaning, count in self._counters:
            yield CounterMetricFamily(name, meaning, count())


def _filled(
    family: CounterMetricFamily | GaugeMetricFamily, by_run: dict[str, dict[str, float]]
) -> Metric:
    name = family.name.removeprefix("fedbeam_")
    for label, values in by_run.items():
        if name in values:
            family.add_metric([label], values[name])
    return family
