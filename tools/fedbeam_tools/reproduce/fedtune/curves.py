"""The paper's figures: what each mode costs, against the accuracy target."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fedbeam.report.figures import Figure, Series
from fedbeam.report.words import COSTS
from fedbeam.run.sweep.table import Estimate
from fedbeam_tools.reproduce.fedtune.paper import FIXED, TUNED_MODES
from fedbeam_tools.reproduce.fedtune.results import Findings

Samples = NDArray[np.float64]
"""[num_modes, num_targets, num_seeds]; NaN where the run missed its target."""

_MODES = (*TUNED_MODES, FIXED)
_UNITS = dict(zip(COSTS, ("time units", "seconds", "samples", "uploads"), strict=True))
_TOTALS = {"time": ("comp_time", "trans_time"), "load": ("comp_load", "trans_load")}


def curves(findings: Findings) -> list[Figure]:
    """Return each cost with its own weight at 1, and then the totals whose two costs are there."""
    samples = cost_samples(findings)
    figures = [
        _figure(findings, cost, COSTS[cost], _UNITS[cost], values, "With this cost's weight at 1.")
        for cost, values in samples.items()
    ]
    for total, (first, second) in _TOTALS.items():
        if second in samples:
            values = scaled(samples[first]) + scaled(samples[second])
            caption = (
                f"The curves of {COSTS[first]} and {COSTS[second]}, each scaled to 0..1, added. "
                "They come from runs with different weights, so no one tuned run has this sum."
            )
            figures.append(
                _figure(findings, f"total_{total}", f"total {total}", "scaled sum", values, caption)
            )
    return figures


def cost_samples(findings: Findings) -> Mapping[str, Samples]:
    experiment = findings.experiment
    shape = len(_MODES), len(experiment.targets), len(experiment.seeds)
    return {
        cost: np.reshape(
            [
                result.costs[index] if result.has_reached else np.nan
                for mode in _MODES
                for target in experiment.targets
                for result in findings.seeds_of(mode, mix, target).values()
            ],
            shape,
        )
        for index, (cost, mix) in enumerate(zip(COSTS, experiment.curve_mixes, strict=False))
    }


def scaled(samples: Samples) -> Samples:
    """Take the least of the points that are drawn to 0, and the greatest to 1."""
    means = samples.mean(axis=-1)
    if not (drawn := means[np.isfinite(means)]).size:
        return samples
    return np.asarray((samples - drawn.min()) / (np.ptp(drawn) or 1))


def _figure(
    findings: Findings, stem: str, title: str, unit: str, samples: Samples, caption: str
) -> Figure:
    task, targets = findings.experiment.images.task, findings.experiment.targets
    return Figure(
        stem=f"{task.name}-{stem.replace('_', '-')}",
        title=f"{task.title}{' sample' * findings.experiment.images.is_sample}: {title}",
        caption=caption,
        x_label="accuracy target",
        y_label=unit,
        y_limits=(0, None),
        series=[_series(mode, targets, own) for mode, own in zip(_MODES, samples, strict=True)],
    )


def _series(mode: str, targets: tuple[float, ...], samples: Samples) -> Series:
    """A point needs every seed: the mean of only those that got there would flatter the mode."""
    misses = np.isnan(samples).sum(axis=1)
    points = [None if np.isnan(row).any() else Estimate.of(row.tolist()) for row in samples]
    return Series(
        label=mode,
        x=targets,
        y=[point.mean if point else None for point in points],
        interval=[point.half_width if point else None for point in points],
        style="dashed" if mode == FIXED else "solid",
        notes=[f"{count} missed" if count else "" for count in misses],
    )
