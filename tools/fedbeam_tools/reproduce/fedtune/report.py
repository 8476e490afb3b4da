"""The results as a reader sees them: the tables and curves of `report.html`, and their wording."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedbeam.report.figures import Block, Figure, Section, Series, Table
from fedbeam.report.page import write_page
from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import COSTS
from fedbeam.run.sweep.table import Estimate
from fedbeam_tools.reproduce.fedtune.paper import FIXED, TUNED_MODES, Mix, Task
from fedbeam_tools.reproduce.fedtune.results import Findings

_INTRO = (
    "What does tuning K, E_c and E_b save on the way to an accuracy target?",
    "The experiments of Khan, An and Dressler, “Native Support for Federated Learning "
    "Hyper-Parameter Optimization in 6G Networks”: 100 UEs under 4 edges, starting from K = 60 and "
    "E_b = 8. FedTune runs at each edge (local), at the cloud while edges train until they meet "
    "the target (hybrid), or at the cloud alone (global). Priced is fedbeam's own tuner.",
    "A mix weighs computation time (CompT), transmission time (TransT), computation load (CompL) "
    "and transmission load (TransL). The gain is 100·Σ weight·(1 - cost ÷ the cost of the fixed "
    "run with the same seed). It exists only where both runs reached the target.",
)
_COST_HEADS = dict(zip(("CompT", "TransT", "CompL", "TransL"), COSTS, strict=True))
_HEADS = _COST_HEADS | {"K": "final_K", "E_c": "final_Ec", "E_b": "final_Eb"}
_FORMATS = dict.fromkeys(_HEADS, ",.0f") | {"TransT": ",.1f"}
Samples = NDArray[np.float64]
"""[num_modes, num_targets, num_seeds]; NaN where the run missed its target."""

_MODES = (*TUNED_MODES, FIXED)
_UNITS = dict(zip(COSTS, ("time units", "seconds", "samples", "uploads"), strict=True))
_TOTALS = {"time": ("comp_time", "trans_time"), "load": ("comp_load", "trans_load")}
_WEIGHTS = {0.0: "0", 0.25: "¼", 0.5: "½", 1.0: "1"}


def write_report(path: Path, entries: Sequence[tuple[Findings, Row]]) -> None:
    """Write the page, from each data set's findings and its entry of `summary.json`."""
    sections = [Section(entry["title"], _blocks(findings, entry)) for findings, entry in entries]
    write_page(path, "FedTune, reproduced", _INTRO, sections)


def _blocks(findings: Findings, entry: Row) -> list[Block]:
    task = findings.experiment.images.task
    overview = Table(
        stem=f"{task.name}-modes",
        title="Means over the mixes",
        rows=[{"mode": row["mode"]} | verdict(row) for row in entry["by_mode"]],
    )
    return [
        f"{describe_size(task.title, entry['shrunk'])} {describe_setting(entry)}",
        overview,
        *curves(findings),
        _gains(task, entry["by_mix"]),
        _whole_table(task, entry["by_mix"]),
    ]


def _gains(task: Task, table: Sequence[Row]) -> Figure:
    series = []
    for mode in TUNED_MODES:
        rows = [row for row in table if row["mode"] == mode]
        x = [_weighed(row["mix"]) for row in rows]
        ours = [row["gain"] if row["with_gain"] == row["runs"] else None for row in rows]
        series.append(Series(label=mode, x=x, y=ours))
        if any(published := [row["published_gain"] for row in rows]):
            label = f"{mode}, published"
            series.append(Series(label=label, x=x, y=published, style="dashed", colour=mode))
    return Figure(
        stem=f"{task.name}-gains",
        title=f"{task.title}: the gain of each mix",
        caption="Means over the seeds. A mix in which a run missed the target has no point.",
        x_label="the costs that count, with equal weights",
        y_label="gain, %",
        series=series,
    )


def _weighed(mix: Mix) -> str:
    heads = [head for head, weight in zip(_COST_HEADS, mix, strict=True) if weight]
    return "all four" if all(mix) else "+".join(heads)


def _whole_table(task: Task, table: Sequence[Row]) -> Table:
    published: Mapping[str, object] = dict(zip(_COST_HEADS, task.baseline, strict=True))
    rows = [
        {"mode": row["mode"], "mix": _mix_name(row["mix"])}
        | {head: row.get(key) for head, key in _HEADS.items()}
        | verdict(row)
        for row in table
    ]
    return Table(
        stem=f"{task.name}-table",
        title="Each mode and mix",
        caption="Means over the seeds that reached the target. K, E_c and E_b are those of the "
        "last epoch; in local mode, K is that of one edge. The paper leaves out constants that "
        "TransT depends on, so only its ratios compare.",
        rows=[rows[0], {"mode": f"{FIXED}, published", **published}, *rows[1:]],
        formats=_FORMATS,
        strong_rows=(0,),
    )


def curves(findings: Findings) -> list[Figure]:
    """Plot each cost against the target, from the runs that weigh it alone; then the totals."""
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
    """Scale the samples so that the lowest point of their curves is 0, and the highest 1."""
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
    """Draw a point only where every seed reached the target: a mean of the rest would flatter."""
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


def _mix_name(mix: Mix | None) -> str:
    return ",".join(_WEIGHTS[weight] for weight in mix or ())


def describe_setting(entry: Row) -> str:
    """Describe one data set's entry of `summary.json`."""
    seeds = "1 seed" if entry["seeds"] == 1 else f"{entry['seeds']} seeds, with 95% intervals"
    sentences = {
        f"The model {entry['model']} at the rate {entry['rate']:g}, to a validation accuracy of "
        f"{entry['target']:g}; {seeds}. Always naming the most frequent class scores "
        f"{entry['most_frequent_class']:.3f} on the test images.": True,
        f"With only {entry['rows']['validation']:,} validation images, a run can meet its target "
        "by luck: see its test accuracy.": entry["is_sample"],
        f"In {entry['cut_short']} of the local and hybrid runs, an edge went on until its limit of "
        f"{entry['max_edge_rounds']} rounds.": entry["cut_short"],
    }
    return " ".join(text for text, applies in sentences.items() if applies)


def describe_size(title: str, shrunk: list[str]) -> str:
    if not shrunk:
        return f"{title} has the paper's size."
    return f"{title} is smaller than in the paper: {'; '.join(shrunk)}."


def verdict(row: Row) -> dict[str, str]:
    """Format the gain, the published gain and the length of a row of `by_mode` or `by_mix`."""
    return {
        "gain %": _gain(row),
        "published": _number(row["published_gain"], ".1f"),
        "reached": f"{row['reached']} of {row['runs']}",
        "epochs": _number(row.get("epochs"), ".1f"),
        "edge rounds": _number(row.get("edge_rounds"), ".1f"),
        "test accuracy": _number(row.get("test_accuracy"), ".3f"),
    }


def _gain(row: Row) -> str:
    if row["gain"] is None:
        return "" if row["mode"] == FIXED else "none"
    interval = "" if row["gain_ci95"] is None else f" ± {row['gain_ci95']:.1f}"
    partial = f" ({row['with_gain']} of {row['runs']} runs)" * (row["with_gain"] < row["runs"])
    return f"{row['gain']:.1f}{interval}{partial}"


def _number(value: float | None, digits: str) -> str:
    return "" if value is None else format(value, digits)
