"""A sweep's numbers: means over folds and seeds, and paired differences, with 95% intervals."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Self, get_args

from fedbeam.errors import suggest
from fedbeam.report.spreadsheet import Row
from fedbeam.run.folder import Summary
from fedbeam.run.sweep.grid import baseline_value
from fedbeam.run.sweep.runs import Status
from fedbeam.settings.sweep import Cost, Expense, Score, SweepSettings
from fedbeam.tasks.beams import CENTRAL, SHARED, SIMULATED, SITE_ALONE, UE_ALONE
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.results import Results, best_unlearned, worst_first

logger = logging.getLogger(__name__)

SCORES: tuple[str, ...] = get_args(Score)
OTHER_TRAININGS = (UE_ALONE, SITE_ALONE, SHARED, CENTRAL, SIMULATED)
"""The baselines that are the same model, trained in another way. Every table shows them."""
_SCORES_BY_SNR = ("gain", "loss_db", "top1", "measurements")

Scores = dict[str, float]
Draw = tuple[int, int]
"""A run's independent draw, which is its fold or with only one fold its seed; and its seed."""
Sample = dict[Draw, Scores]
"""The scores of one method in each run."""


@dataclass(frozen=True)
class Estimate:
    """A mean of n values and its 95% interval, ± t·s/√n with Student's t. One value has none."""

    mean: float
    half_width: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        if (count := len(values)) == 1:
            return cls(values[0], None)
        from scipy.special import stdtrit

        mean = statistics.fmean(values)
        standard_error = math.dist(values, [mean] * count) / math.sqrt(count * (count - 1))
        return cls(mean, float(stdtrit(count - 1, 0.975)) * standard_error)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run of a sweep: its place in the grid, and how it has ended.

    Attributes:
        values: the text of each varied setting.
        folder: the run's folder, from that of the sweep.
    """

    values: dict[str, str]
    fold: int | None
    seed: int
    status: Status
    folder: str
    error: str | None
    summary: Summary | None

    @property
    def place(self) -> Row:
        fold = {} if self.fold is None else {"fold": self.fold}
        return _set_columns(self.values) | fold | {"seed": self.seed}


def estimates(sample: Sample) -> Row:
    """Return each score's mean, and as KEY_ci95 the half-width of its interval.

    The seeds of one fold are tested on the same rows, so they are averaged into one value first.
    """
    found: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (draw, _), scores in sample.items():
        for key, value in scores.items():
            found[key][draw].append(value)
    row: Row = {}
    for key, by_draw in found.items():
        estimate = Estimate.of([statistics.fmean(values) for values in by_draw.values()])
        row |= {key: estimate.mean, f"{key}_ci95": estimate.half_width}
    return row


def differences(model: Sample, baseline: Sample) -> Sample:
    """Return as KEY_diff the model's scores minus the baseline's, in each run that has both."""
    return {
        draw: {f"{key}_diff": own[key] - other[key] for key in own if key in other}
        for draw, own in model.items()
        if (other := baseline.get(draw))
    }


def scores_by_method(results: Results) -> dict[str, Scores]:
    """Return every score of the model and of each baseline, in a run, a site or an evaluation."""

    def methods(tables: Results) -> dict[str, Results]:
        named = {MODEL: tables["test"]} | tables["baselines"]
        return {name: scores for name, scores in named.items() if scores}

    found = {name: _numbers(scores) for name, scores in methods(results).items()}
    for band, tables in results.get("by_snr", {}).items():
        for name, scores in methods(tables).items():
            at_snr = {f"{key}_at_snr_{band}": scores.get(key) for key in _SCORES_BY_SNR}
            found.setdefault(name, {}).update(_numbers(at_snr))
    return found


def measures(summary: Summary) -> Scores:
    """Return a run's main test scores, what it spent, and whether it reached its target."""
    found = {key: (summary["test"] or {}).get(key) for key in SCORES}
    found |= {key: summary[key] for key in (*get_args(Expense), "reached_target")}
    found |= {key: summary["costs"][key] for key in get_args(Cost)}
    found |= {f"sum_rate_{name}": rate for name, rate in summary.get("sum_rate", {}).items()}
    return _numbers(found)


def run_rows(trials: Sequence[Trial]) -> list[Row]:
    return [
        trial.place
        | {"status": trial.status, "folder": trial.folder, "error": trial.error}
        | {"parameters_sha256": trial.summary and trial.summary["parameters_sha256"]}
        | (measures(trial.summary) if trial.summary else {})
        for trial in trials
    ]


def score_rows(trials: Sequence[Trial]) -> Iterator[Row]:
    """Yield every score of each method in each run: on all test rows, and at each site."""
    for trial in trials:
        for site, results in _by_site(trial.summary).items() if trial.summary else ():
            for method, scores in scores_by_method(results).items():
                yield trial.place | {"site": site, "method": method} | scores


def mean_tables(settings: SweepSettings, trials: Sequence[Trial]) -> dict[str, list[Row]]:
    """Return `table`, `sites` and `methods`: a row for each combination, site and method."""
    by_values: dict[frozenset[tuple[str, str]], list[Trial]] = defaultdict(list)
    for trial in trials:
        by_values[frozenset(trial.values.items())].append(trial)
    chosen, tables = baseline_value(settings), {"table": list[Row](), "sites": [], "methods": []}
    for own in by_values.values():
        values, sites = own[0].values, _by_draw(own)
        others = _by_draw(by_values.get(frozenset((values | chosen).items()), ())) if chosen else {}
        rows = {}
        for site, results in sites.items():
            methods = _samples(results, site)
            unlearned = best_unlearned([each for each in results.values() if each["test"]])
            name = _baseline_name(settings, site, methods.keys()) or unlearned
            baseline = _samples(others.get(site, {}), site)[MODEL] if chosen else methods[name]
            rows[site] = _compared(methods, name, baseline, unlearned)
        columns, statuses = _set_columns(values), [trial.status for trial in own]
        counts = {status: statuses.count(status) for status in get_args(Status)}
        tables["table"].append(columns | counts | rows.pop(None, {}))
        ranked = worst_first({str(site): _as_test(row) for site, row in rows.items()})
        tables["sites"] += [columns | {"site": site} | rows[site] for site in ranked]
        for site in (None, *ranked):
            tables["methods"] += _method_rows(columns | {"site": site}, sites.get(site, {}))
    _warn_if_unknown(settings, {row["method"] for row in tables["methods"]})
    return tables


def _by_site(summary: Summary) -> dict[str | None, Results]:
    """Return a run's results at each site, and under None those on all its test rows."""
    return {None: summary, **summary.get("sites", {})}


def _by_draw(trials: Sequence[Trial]) -> dict[str | None, dict[Draw, Results]]:
    """Return the results of one combination's finished runs, by site and then by draw."""
    has_folds = len({trial.fold for trial in trials}) > 1
    sites: dict[str | None, dict[Draw, Results]] = defaultdict(dict)
    for trial in trials:
        for site, results in _by_site(trial.summary).items() if trial.summary else ():
            sites[site][(trial.fold or 0) if has_folds else trial.seed, trial.seed] = results
    return sites


def _samples(runs: Mapping[Draw, Results], site: str | None) -> dict[str | None, Sample]:
    """Return each method's main scores. For whole runs, the model's come with what it spent."""
    samples: dict[str | None, Sample] = defaultdict(dict)
    for draw, results in runs.items():
        for method, scores in scores_by_method(results).items():
            samples[method][draw] = {key: scores[key] for key in SCORES if key in scores}
        if site is None:
            samples[MODEL][draw] = measures(results)
    return samples


def _baseline_name(
    settings: SweepSettings, site: str | None, methods: Set[str | None]
) -> str | None:
    """Name the baseline that was asked for, or else at a site that site trained alone."""
    if baseline_value(settings) or settings.baseline in methods - {MODEL}:
        return settings.baseline
    return SITE_ALONE if site is not None and SITE_ALONE in methods else None


def _as_test(means: Row) -> Results:
    return {"test": {"loss_db": None} | means if "top1" in means else None}


def _compared(
    methods: Mapping[str | None, Sample], name: str | None, baseline: Sample, unlearned: str | None
) -> Row:
    row = estimates(methods[MODEL])
    if baseline:
        row |= {"baseline": name} | _prefixed("baseline", estimates(baseline))
        row |= estimates(differences(methods[MODEL], baseline))
    if unlearned:
        row |= {"unlearned": unlearned} | _prefixed("unlearned", estimates(methods[unlearned]))
    for method in OTHER_TRAININGS:
        row |= _prefixed(method, estimates(methods[method]))
    return row


def _method_rows(place: Row, runs: Mapping[Draw, Results]) -> Iterator[Row]:
    samples: dict[str, Sample] = defaultdict(dict, {MODEL: {}})
    for draw, results in runs.items():
        for method, scores in scores_by_method(results).items():
            samples[method][draw] = scores
    for method, sample in samples.items():
        if sample:
            paired = estimates(differences(samples[MODEL], sample)) if method != MODEL else {}
            yield place | {"method": method, "runs": len(sample)} | estimates(sample) | paired


def _warn_if_unknown(settings: SweepSettings, methods: set[str]) -> None:
    name = settings.baseline
    if methods and name and not baseline_value(settings) and name not in methods - {MODEL}:
        logger.warning(
            "No run has the baseline '%s', so the tables use the default one.%s",
            name,
            suggest(name, methods - {MODEL}),
        )


def _set_columns(values: Mapping[str, str]) -> Row:
    """The prefix keeps a setting such as `rounds` apart from the measure of that name."""
    return _prefixed("set", values)


def _prefixed(prefix: str, row: Mapping[str, object]) -> Row:
    return {f"{prefix}_{key}": value for key, value in row.items()}


def _numbers(scores: Results) -> Scores:
    """Leave out what a method lacks, and turn True into 1."""
    return {key: value * 1 for key, value in scores.items() if isinstance(value, int | float)}
