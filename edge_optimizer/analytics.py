"""Summarizes a run's latest rounds: its UEs' link rates, compute times and lost updates."""

from collections import deque

from fedbeam.tuning.analytics import EdgeAnalytics, Spread
from fedbeam.tuning.hyperparameters import RoundReport

_NUM_REPORTS = 50


class RecentRounds:
    """The latest reports that have UEs' timings. A cloud over edges has none."""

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
