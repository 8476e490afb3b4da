"""Metric sums, laid out as the tables of a summary."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fedbeam.settings.results import CELL_UES
from fedbeam.tasks.beams import (
    BOUND,
    CENTRAL,
    NEIGHBOURS,
    POINT_MARK,
    SHARED,
    SIMULATED,
    SITE_ALONE,
    UE_ALONE,
    BeamTask,
    in_band,
)
from fedbeam.tasks.metrics import MODEL, MetricSums
from fedbeam.tasks.searches import Effort
from fedbeam.tasks.task import Task

Results = dict[str, Any]
_LEARNED_OR_BOUND = {BOUND, CENTRAL, SHARED, SITE_ALONE, UE_ALONE, SIMULATED, NEIGHBOURS}


def score_tables(task: Task, sums: Mapping[str, MetricSums], **coverage: int) -> Results:
    """Return `test` and `baselines`; for beams also `noise`, `by_snr`, `curves` and `searches`.

    `searches` says how each baseline with a choice was set. `coverage` is added to every method's
    scores.
    """
    if not isinstance(task, BeamTask):
        return _table({name: each.means() | coverage for name, each in sums.items()})
    efforts = task.methods()

    def scores(band: str | None) -> dict[str, Results]:
        return {
            method: method_scores(each, effort) | coverage
            for method, effort in efforts.items()
            if (each := sums.get(in_band(method, band) if band else method))
        }

    curves: dict[str, list[Results]] = {}
    for name, each in sums.items():
        method, _, knob = name.partition(POINT_MARK)
        if knob and method in efforts:
            point = method_scores(each, efforts[method]) | {"accept_db": float(knob)}
            curves.setdefault(method, []).append(point)
    return _table(scores(None)) | {
        "noise": task.noise,
        "by_snr": {band: _table(methods) for band in task.snr_bands() if (methods := scores(band))},
        "curves": {method: sorted(points, key=_spent) for method, points in curves.items()},
        "searches": {name: effort.setting for name, effort in efforts.items() if effort.setting},
    }


def method_scores(sums: MetricSums, effort: Effort) -> Results:
    """Return a method's mean scores with what it spends: as counted, or else as `effort` states."""
    scores = {"measurements": effort.measurements, "stages": effort.stages} | sums.means()
    if (spent := scores["measurements"]) is None:
        return scores
    shared = spent if effort.broadcast is None else min(spent, effort.broadcast)
    return scores | {"broadcast": shared, "cell_probes": shared + CELL_UES * (spent - shared)}


def merge_tables(results: Results, more: Results) -> Results:
    """Return `score_tables` results with the methods of `more` added or replaced."""
    baselines = results["baselines"] | more["baselines"]
    merged = results | {"baselines": dict(sorted(baselines.items(), key=lambda b: _spent(b[1])))}
    for key in results.keys() & {"curves", "searches"}:
        merged[key] = results[key] | more.get(key, {})
    if bands := more.get("by_snr"):
        merged["by_snr"] = {
            band: merge_tables(table, bands.get(band, table))
            for band, table in results["by_snr"].items()
        }
    return merged


def worst_first(sites: Mapping[str, Results]) -> dict[str, Results]:
    """Order sites by the dB that their model loses, or else by top-1. Unscored ones come first."""

    def rank(name: str) -> tuple[float, float]:
        test = sites[name]["test"] or {"loss_db": math.inf, "top1": 0}
        return -(test["loss_db"] or 0), test["top1"]

    return {name: sites[name] for name in sorted(sites, key=rank)}


def best_unlearned(summaries: Sequence[Results]) -> str | None:
    """Name the best method that needs no learning, and no more measurements than the model."""
    if not summaries or not all(summary["test"] for summary in summaries):
        return None
    budget = _spent(summaries[0]["test"])
    tables = [summary["baselines"] for summary in summaries]
    totals = {
        name: sum(table[name].get("gain") or table[name]["top1"] for table in tables)
        for name, scores in tables[0].items()
        if name not in _LEARNED_OR_BOUND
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
        if name not in _LEARNED_OR_BOUND
        and _spent(scores) > _spent(model)
        and scores["gain"] > model["gain"]
    }
    return min(better, key=better.__getitem__, default=None)


def _spent(scores: Results) -> float:
    """Return the measurements of a method. One that has no such count comes last."""
    return math.inf if scores.get("measurements") is None else float(scores["measurements"])


def _table(methods: dict[str, Results]) -> Results:
    baselines = {method: scores for method, scores in methods.items() if method != MODEL}
    return {"test": methods.get(MODEL), "baselines": baselines}
