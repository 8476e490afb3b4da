"""A sweep's results: the means over seeds with their 95% intervals, as a table and as a figure."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, get_args

from scipy.special import stdtrit

from fedbeam.report.figures import Figure, Series
from fedbeam.report.spreadsheet import Row
from fedbeam.run.folder import Summary
from fedbeam.run.sweep.runs import Outcome, Status
from fedbeam.settings.sweep import Cost, Expense, Score
from fedbeam.tasks.results import best_unlearned

SCORES: tuple[str, ...] = get_args(Score)


@dataclass(frozen=True)
class Estimate:
    """A mean of n values and its 95% interval, ± t·s/√n with Student's t. One value has none."""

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


def sweep_figure(rows: Sequence[Row], varied: Sequence[str], measure: str) -> Figure:
    """Plot a measure against the first varied setting, with a line for each value of the others."""
    along, lines = varied[0] if varied else "", dict[str, list[Row]]()
    for row in rows:
        label = ", ".join(f"{key} {row[f'set_{key}']}" for key in varied[1:]) or "model"
        lines.setdefault(label, []).append(row)
    return Figure(
        stem="plot",
        title="Means over seeds, with 95% intervals",
        x_label=along,
        y_label=f"{'test ' * (measure in SCORES)}{measure}",
        series=[each for label in lines for each in _series(label, lines[label], along, measure)],
    )


def _series(label: str, line: list[Row], along: str, measure: str) -> Iterator[Series]:
    def column(key: str) -> list[float | None]:
        return [row.get(key) for row in line]

    x: list[str] = [row.get(f"set_{along}", "") for row in line]
    intervals, notes = column(f"{measure}_ci95"), [_missing(row) for row in line]
    yield Series(label=label, x=x, y=column(measure), interval=intervals, notes=notes)
    if names := sorted({row["baseline"] for row in line if f"baseline_{measure}" in row}):
        title = f"{' or '.join(names).replace('_', ' ')} (no learning, no more measurements)"
        yield Series(
            label=title, x=x, y=column(f"baseline_{measure}"), style="dashed", colour=label
        )


def _missing(row: Row) -> str:
    """Say how many seeds a point lacks, since a mean of those that survived is flattering."""
    return ", ".join(f"{row[status]} {status}" for status in ("diverged", "failed") if row[status])
