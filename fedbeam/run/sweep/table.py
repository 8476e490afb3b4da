"""Means over seeds with their 95% intervals."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, get_args

from scipy.special import stdtrit

from fedbeam.report.spreadsheet import Row
from fedbeam.run.folder import Summary
from fedbeam.run.sweep.runs import Outcome, Status
from fedbeam.settings.sweep import Cost, Expense, Score
from fedbeam.tasks.results import best_unlearned

SCORES: tuple[str, ...] = get_args(Score)


@dataclass(frozen=True)
class Estimate:
    """mean ± t·s/√n, with Student's t for 95% and n − 1 degrees of freedom; no ± if n is 1."""

    mean: float
    half_width: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        if (count := len(values)) == 1:
            return cls(values[0], None)
        standard_error = statistics.stdev(values) / math.sqrt(count)
        return cls(statistics.fmean(values), float(stdtrit(count - 1, 0.975)) * standard_error)


def measures(summary: Summary) -> dict[str, float]:
    """Return a run's test scores, what it spent, and whether it reached its target."""
    found = {key: (summary["test"] or {}).get(key) for key in SCORES}
    found |= {key: summary[key] for key in (*get_args(Expense), "reached_target")}
    found |= {key: summary["costs"][key] for key in get_args(Cost)}
    return {key: value * 1 for key, value in found.items() if value is not None}


def summarise(outcomes: Sequence[Outcome]) -> Row:
    """Count the seeds by how they ended, and estimate each measure from those that are done."""
    statuses = [outcome.status for outcome in outcomes]
    row: Row = {status: statuses.count(status) for status in get_args(Status)}
    summaries = [outcome.summary for outcome in outcomes if outcome.summary]
    samples = [measures(summary) for summary in summaries]
    if baseline := best_unlearned(summaries):
        row["baseline"] = baseline
        for sample, summary in zip(samples, summaries, strict=True):
            scores = summary["baselines"][baseline]
            sample |= {f"baseline_{k}": scores[k] for k in SCORES if scores.get(k) is not None}
    for key in dict.fromkeys(key for sample in samples for key in sample):
        estimate = Estimate.of([sample[key] for sample in samples if key in sample])
        row |= {key: estimate.mean, f"{key}_ci95": estimate.half_width}
    return row
