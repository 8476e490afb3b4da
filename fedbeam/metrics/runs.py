"""The totals and latest values of one run."""

import threading
import time
from dataclasses import asdict

from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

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


class RunMetrics:
    """Safe to use from any thread. A scrape sees all of a round or none of it."""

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

    def set_connected(self, num_ues: int) -> None:
        self._change({}, {"ues_connected": num_ues})

    def set_expected(self, num_ues: int) -> None:
        self._change({}, {"ues_expected": num_ues})

    def set_hyperparameters(self, hyperparameters: Hyperparameters) -> None:
        self._change({}, asdict(hyperparameters))

    def values(self) -> dict[str, float]:
        with self._lock:
            return dict(self._values)

    def _change(self, added: dict[str, float], latest: dict[str, float]) -> None:
        with self._lock:
            for name, amount in added.items():
                self._values[name] += amount
            self._values |= latest


def _latest(report: RoundReport) -> dict[str, float]:
    latest = asdict(report.hyperparameters) | {
        "ues_connected": report.num_connected,
        "data_bytes": report.data_bytes,
        "last_round_seconds": report.round_s / report.num_rounds,
        "last_round_timestamp_seconds": time.time(),
    }
    return latest if report.accuracy is None else latest | {"accuracy": report.accuracy}
