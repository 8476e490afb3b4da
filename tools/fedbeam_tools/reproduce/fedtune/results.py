"""What each case cost, read from the log of its run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fedbeam.report.words import COSTS
from fedbeam.run.sweep.runs import Outcome
from fedbeam_tools.reproduce.fedtune.paper import FEDERATION, FIXED, Mix, gain
from fedbeam_tools.reproduce.fedtune.plan import Case, Experiment


@dataclass(frozen=True, kw_only=True)
class Result:
    """A run up to the first epoch that met the case's target, or else to its end.

    Attributes:
        costs: in the order of `COSTS`.
        course: the epochs and edge rounds that it took, and what became of K, E_c and E_b.
        test_accuracy: None if the run went on to a higher target, or diverged.
    """

    folder: str
    has_reached: bool
    has_diverged: bool
    costs: tuple[float, ...]
    course: Mapping[str, float]
    test_accuracy: float | None

    @classmethod
    def read(cls, case: Case, outcome: Outcome) -> Self:
        log = [*map(json.loads, (outcome.folder / "rounds.jsonl").read_bytes().splitlines())]
        meeting = [line["round"] for line in log if line["validation"]["top1"] >= case.target]
        epochs = log[: meeting[0]] if meeting else log
        summary = outcome.summary if len(epochs) == len(log) else None
        return cls(
            folder=outcome.folder.name,
            has_reached=bool(meeting),
            has_diverged=not meeting and outcome.status == "diverged",
            costs=tuple(sum(line["costs"][cost] for line in epochs) for cost in COSTS),
            course=_course(case, epochs) if epochs else {},
            test_accuracy=summary["test"]["top1"] if summary else None,
        )


def _course(case: Case, epochs: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Where edges differ, the log has their sum of K, and their largest E_c and E_b."""
    last = epochs[-1]
    return {
        "epochs": len(epochs),
        "edge_rounds": sum(line["edge_rounds"] for line in epochs),
        # As in the paper, the K of local mode is that of one edge.
        "final_K": last["participants"] / (FEDERATION["edges"] if case.mode == "local" else 1),
        "final_Ec": last["local_steps"],
        "final_Eb": last["edge_rounds"],
        "largest_Eb": max(line["edge_rounds"] for line in epochs),
    }


@dataclass(frozen=True)
class Findings:
    experiment: Experiment
    results: Mapping[Case, Result]

    def seeds_of(self, mode: str, mix: Mix | None, target: float) -> dict[Case, Result]:
        own_mix = None if mode == FIXED else mix
        cases = (Case(mode, own_mix, target, seed) for seed in self.experiment.seeds)
        return {case: self.results[case] for case in cases}

    def num_cut_short(self) -> int:
        """Count the tables' runs in which an edge ran until its limit of rounds."""
        return sum(
            result.course.get("largest_Eb") == self.experiment.settings.max_edge_rounds
            for case, result in self.results.items()
            if case.mode in ("local", "hybrid") and case.target == self.experiment.target
        )

    def gain(self, case: Case) -> float | None:
        """Return the gain over the fixed run of the same seed, if both reached the target."""
        own, fixed = self.results[case], self.results[case._replace(mode=FIXED, mix=None)]
        if case.mix is None or not (own.has_reached and fixed.has_reached):
            return None
        return gain(case.mix, own.costs, fixed.costs)
