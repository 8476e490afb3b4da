"""The arithmetic of the tables and curves, checked on the paper's own costs."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import shared

from fedbeam_tools.reproduce.fedtune.paper import CIFAR10, MIXES, MNIST, TASKS, gain, published_gain
from fedbeam_tools.reproduce.fedtune.plan import Case, Experiment, Images
from fedbeam_tools.reproduce.fedtune.report import curves, verdict
from fedbeam_tools.reproduce.fedtune.results import Findings, Result, by_mix, by_mode
from fedbeam_tools.reproduce.settings import FedtuneSettings

SHARE = {"fixed": 1.0, "global": 0.9, "hybrid": 0.6, "local": 0.7, "priced": 0.2}


def experiment(task=MNIST, num_rows=None, **flags):
    rows = {"train": num_rows or task.num_images}
    images = Images(task=task, folder=Path("data"), num_rows=rows, most_frequent=0.1)
    return Experiment.of(images, FedtuneSettings.parse({"data": "data", "out": "out"} | flags))


def findings(missed=(), **flags):
    """Each mode costs its share of the fixed run, which grows with the target and the seed."""
    planned = experiment(**flags)
    results = {
        case: Result(
            folder="",
            has_reached=case not in missed,
            has_diverged=False,
            costs=tuple(np.array(MNIST.baseline) * SHARE[case.mode] * case.target * (1 + seed)),
            course={"largest_Eb": 64 if case.mode == "local" else 8},
            test_accuracy=0.5,
        )
        for seed in planned.seeds
        for case in planned.cases(seed)
    }
    return Findings(planned, results)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_gains_follow_from_the_published_costs(task):
    with shared("vectors/fedtune/published.csv").open() as file:
        fixed, *rows = (row for row in csv.DictReader(file) if row["dataset"] == task.name)

    def numbers(row, keys="CompT TransT CompL TransL"):
        return tuple(float(row[key]) for key in keys.split())

    assert task.baseline == numbers(fixed)
    assert {numbers(row, "alpha beta gamma delta") for row in rows} == set(MIXES)
    for row in rows:
        mix = numbers(row, "alpha beta gamma delta")
        ours = gain(mix, numbers(row), task.baseline)
        assert ours == pytest.approx(float(row["gain_recomputed"]), abs=0.0051)
        assert published_gain(task, row["mode"], mix) == float(row["gain_printed"])


def test_each_seed_is_set_against_its_own_baseline():
    rows = {row["mode"]: row for row in by_mode(findings())}

    assert rows.pop("fixed")["gain"] is None
    for mode, row in rows.items():
        assert (row["gain"], row["gain_ci95"]) == pytest.approx((100 * (1 - SHARE[mode]), 0))
    published = [rows[mode]["published_gain"] for mode in ("local", "hybrid", "global")]
    assert published == pytest.approx([34.3, 40.8, 4.1], abs=0.051)


def test_a_run_that_missed_has_no_gain_and_is_counted():
    missed = [Case("hybrid", MIXES[0], 0.8, seed) for seed in (0, 1)]
    found = findings([*missed, Case("local", MIXES[0], 0.8, 0)], seeds=2)

    cells = {(row["mode"], row["mix"]): verdict(row) for row in by_mix(found)}
    means = {row["mode"]: verdict(row) for row in by_mode(found)}

    assert cells["hybrid", MIXES[0]]["gain %"] == "none"
    assert cells["local", MIXES[0]]["gain %"] == "30.0 (1 of 2 runs)"
    assert means["hybrid"]["gain %"] == "40.0 ± 0.0 (20 of 22 runs)"
    assert means["hybrid"]["reached"] == "20 of 22"


def test_no_run_has_a_gain_if_the_baseline_missed():
    rows = by_mode(findings([Case("fixed", None, 0.8, 0)], seeds=1))

    assert [(row["gain"], row["reached"]) for row in rows] == [(None, 0), *[(None, 11)] * 4]


def test_runs_in_which_an_edge_met_its_limit_are_counted():
    counts = [findings(seeds=1, max_edge_rounds=limit).num_cut_short() for limit in (8, 64, 100)]

    assert counts == [11, 11, 0]  # Hybrid, then local. The E_b of other modes is no limit.


def test_totals_add_two_costs_that_are_each_scaled_from_0_to_1():
    figures = {figure.stem: figure for figure in curves(findings(seeds=1))}

    assert len(figures) == 6
    fixed = figures["mnist-trans-load"].series[-1]
    assert fixed.y == pytest.approx([1440 * target for target in (0.6, 0.7, 0.8, 0.9)])
    least, most = 0.2 * 0.6, 1.0 * 0.9
    for series in (*figures["mnist-total-time"].series, *figures["mnist-total-load"].series):
        costs = SHARE[series.label] * np.array(series.x)
        assert series.y == pytest.approx(2 * (costs - least) / (most - least))


def test_a_point_that_a_seed_missed_is_a_gap_also_in_its_total():
    figures = curves(findings([Case("local", MIXES[1], 0.9, 2)]))

    gaps = [
        (figure.stem, series.label, x, note)
        for figure in figures
        for series in figure.series
        for x, y, note in zip(series.x, series.y, series.notes, strict=True)
        if y is None
    ]
    assert gaps == [(f"mnist-{s}-time", "local", 0.9, "1 missed") for s in ("trans", "total")]


@pytest.mark.parametrize(
    ("task", "expected"),
    [(MNIST, ("cnn", 20, "top1=0.8")), (CIFAR10, ("resnet18", 50, "top1=0.4"))],
    ids=["mnist", "cifar10"],
)
def test_the_default_is_the_papers_size(task, expected):
    planned = experiment(task)
    run = planned.run_for(next(planned.cases(0)))

    assert planned.shrunk() == []
    assert (run.model, run.local_steps, run.target) == expected
    assert (run.ues, run.edges, run.participants, run.edge_rounds, run.bits) == (100, 4, 60, 8, 32)


def test_whatever_shrinks_is_named_and_given_flags_beat_quick():
    planned = experiment(CIFAR10, 2500, quick=True, model="cnn", mixes=2)

    said = "; ".join(planned.shrunk())

    for part in (
        "sample of 2,500",
        "cnn, not resnet18",
        "0.25, not 0.4",
        "2 of the 11",
        "one seed",
    ):
        assert part in said
