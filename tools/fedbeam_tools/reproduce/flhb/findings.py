"""What the runs have shown, and how to look a number up."""

from dataclasses import dataclass

from fedbeam.tasks.results import Results
from fedbeam_tools.reproduce.flhb.plan import PAPER_ROUNDS, VALIDATION_SNR_DB, Case
from fedbeam_tools.reproduce.flhb.size import Size

COPIES, NEW = "copies", "new"
SPLITS = {COPIES: "the paper's split", NEW: "new channels"}
MATCHED = "matched_filter"
_TITLES = {
    "central": "central CNN",
    "mlp": "central MLP",
    "thirty_rounds": f"FLHB, {PAPER_ROUNDS} rounds on all rows",
    "default": "default model",
}


@dataclass(frozen=True)
class Findings:
    """`runs` has each case's `score_run`. A run that diverged has None for its final scores."""

    size: Size
    runs: dict[Case, Results]
    choice_times_s: dict[str, float]

    def curve(self, case: Case, split: str) -> list[Results]:
        return list(self.runs[case][split]["curve"])

    def score(
        self,
        case: Case,
        split: str,
        name: str,
        snr_db: float = VALIDATION_SNR_DB,
        method: str | None = None,
    ) -> float | None:
        """Return a score of the case's model or, on the same rows and label, of a baseline."""
        if not (by_snr := self.runs[case][split].get("by_snr")):
            return None
        table = by_snr[f"{snr_db:g}"]
        return float((table["baselines"][method] if method else table["test"])[name])

    def sum_rate(self, case: Case, split: str, link_snr_db: float, method: str) -> float | None:
        by_snr = self.runs[case][split].get("sum_rate")
        return float(by_snr[f"{link_snr_db:g}"][method]) if by_snr else None


def title_of(case: Case) -> str:
    return _TITLES.get(case.method, f"FLHB, K = {case.ues}")
