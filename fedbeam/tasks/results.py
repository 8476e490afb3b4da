"""Metric sums, laid out as the tables of a summary."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fedbeam.tasks.beams import BOUND, CENTRAL, NEIGHBOURS, BeamTask, in_band
from fedbeam.tasks.metrics import MODEL, MetricSums
from fedbeam.tasks.task import Task

Results = dict[str, Any]
_FITTED_OR_ORACLE = {BOUND, CENTRAL, NEIGHBOURS}


def score_tables(task: Task, sums: Mapping[str, MetricSums], **coverage: int) -> Results:
    """Return `test` and `baselines`; for beams also `noise`, `by_snr` and `searches`.

    `searches` says how each tree and the random probes were set. `coverage` is added to every
    method's scores.
    """
    if not isinstance(task, BeamTask):
        return _table({name: each.means() | coverage for name, each in sums.items()})

    efforts = task.methods()

    def scores(band: str | None) -> dict[str, Results]:
        return {
            method: each.means()
            | coverage
            | {"measurements": effort.measurements, "stages": effort.stages}
            for method, effort in efforts.items()
            if (each := sums.get(in_band(method, band) if band else method))
        }

    by_snr = {band: _table(methods) for band in task.snr_bands() if (methods := scores(band))}
    chosen = {name: effort.setting for name, effort in efforts.items() if effort.setting}
    return _table(scores(None)) | {"noise": task.noise, "by_snr": by_snr, "searches": chosen}


def with_baselines(results: Results, task: Task, sums: Mapping[str, MetricSums]) -> Results:
    """Return `score_tables` results, with baselines added or replaced."""
    more = score_tables(task, sums)

    def merged(table: Results, extra: Results) -> Results:
        baselines = table["baselines"] | extra.get("baselines", {})
        order = task.methods() if isinstance(task, BeamTask) else baselines
        return table | {"baselines": {name: baselines[name] for name in order if name in baselines}}

    by_snr = {
        band: merged(table, more["by_snr"].get(band, {}))
        for band, table in results.get("by_snr", {}).items()
    }
    for_beams = {"by_snr": by_snr, "searches": more["searches"]} if "searches" in more else {}
    return merged(results, more) | for_beams


def best_unlearned(summaries: Sequence[Results]) -> str | None:
    """Name the best method that needs no learning, and no more measurements than the model."""
    if not summaries or not all(summary["test"] for summary in summaries):
        return None
    budget = summaries[0]["test"].get("measurements") or math.inf
    tables = [summary["baselines"] for summary in summaries]
    totals = {
        name: sum(table[name].get("gain") or table[name]["top1"] for table in tables)
        for name, scores in tables[0].items()
        if name not in _FITTED_OR_ORACLE
        and (scores.get("measurements") or 0) <= budget
        and all(name in table for table in tables)
    }
    return max(totals, key=totals.__getitem__, default=None)


def cheapest_better(results: Results) -> str | None:
    """Name the unlearned method that beats the model with the fewest extra measurements."""
    model = results["test"]
    better = {
        name: (scores["measurements"], -scores["gain"])
        for name, scores in results["baselines"].items()
        if name not in _FITTED_OR_ORACLE
        and (scores.get("measurements") or 0) > (model.get("measurements") or math.inf)
        and scores["gain"] > model["gain"]
    }
    return min(better, key=better.__getitem__, default=None)


def _table(methods: dict[str, Results]) -> Results:
    baselines = {method: scores for method, scores in methods.items() if method != MODEL}
    return {"test": methods.get(MODEL), "baselines": baselines}
