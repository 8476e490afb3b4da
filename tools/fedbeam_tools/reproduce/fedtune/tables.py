"""The paper's tables, as rows. A mean leaves out runs that missed, and its row counts them."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import COSTS
from fedbeam.run.sweep.table import Estimate
from fedbeam_tools.reproduce.fedtune.paper import FIXED, TUNED_MODES, Mix, published_gain
from fedbeam_tools.reproduce.fedtune.plan import Case
from fedbeam_tools.reproduce.fedtune.results import Findings, Result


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
    """Return every measurement, of tables and curves. One that missed has what it spent in vain."""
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
