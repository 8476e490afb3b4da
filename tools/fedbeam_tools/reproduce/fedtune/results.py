"""What each case has cost, read from the log of its run, and the paper's tables of that.

A mean leaves out the runs that missed their target, and its row says how many they are.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import COSTS
from fedbeam.run.folder import read_rounds
from fedbeam.run.sweep.runs import Outcome
from fedbeam.run.sweep.table import Estimate
from fedbeam_tools.reproduce.fedtune.paper import (
    FEDERATION,
    FIXED,
    TUNED_MODES,
    Mix,
    gain,
    published_gain,
)
from fedbeam_tools.reproduce.fedtune.plan import Case, Experiment


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a run cost up to the first epoch that met the case's target, or else up to its end.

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
        log = read_rounds(outcome.folder)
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
    """Summarize a run's K, E_c and E_b. The log sums K over edges, and has the others' maxima."""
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
    """The result of every case of one data set."""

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


def by_mode(findings: Findings) -> list[Row]:
    """Return a row for each mode, over all mixes. Intervals are over the seeds' means."""
    mixes = findings.experiment.mixes
    return [_row(findings, FIXED, [None]), *(_row(findings, mode, mixes) for mode in TUNED_MODES)]


def by_mix(findings: Findings) -> list[Row]:
    """Return the baseline, and a row for each mode and mix."""
    mixes = findings.experiment.mixes
    cells = [(FIXED, None), *((mode, mix) for mode in TUNED_MODES for mix in mixes)]
    return [{"mix": mix} | _row(findings, mode, [mix]) for mode, mix in cells]


def by_case(findings: Findings) -> list[Row]:
    """Return a row for every case. One that missed its target has the costs of its whole run."""
    return [
        case._asdict()
        | {"reached": result.has_reached, "diverged": result.has_diverged}
        | _measures(result)
        | {"gain": findings.gain(case), "folder": result.folder}
        for case, result in findings.results.items()
    ]


def _row(findings: Findings, mode: str, mixes: Sequence[Mix | None]) -> Row:
    experiment, results = findings.experiment, dict[Case, Result]()
    for mix in mixes:
        results |= findings.seeds_of(mode, mix, experiment.target)
    reached = [_measures(result) for result in results.values() if result.has_reached]
    gains = {case: findings.gain(case) for case in results}
    by_seed = [_mean(gains[c] for c in gains if c.seed == seed) for seed in experiment.seeds]
    gain = Estimate.of(means) if (means := [m for m in by_seed if m is not None]) else None
    task = experiment.images.task
    return {
        "mode": mode,
        "runs": len(results),
        "reached": len(reached),
        "with_gain": sum(each is not None for each in gains.values()),
        "gain": gain.mean if gain else None,
        "gain_ci95": gain.half_width if gain else None,
        "published_gain": _mean(published_gain(task, mode, mix) for mix in mixes if mix),
        **{key: _mean(each[key] for each in reached) for key in (reached[0] if reached else ())},
    }


def _measures(result: Result) -> dict[str, float | None]:
    costs = dict(zip(COSTS, result.costs, strict=True))
    return {**costs, **result.course, "test_accuracy": result.test_accuracy}


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
