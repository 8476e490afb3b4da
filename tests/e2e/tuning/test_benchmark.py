"""The benchmark's short cuts must not change a figure."""

import itertools

import numpy as np
import pytest
from support import shared

from benchmarks.tuning_runs import EpochCache, Trial
from benchmarks.tuning_scores import BACKHAULS_BPS, MIXES, Scorer
from fedbeam.tuning.hyperparameters import Hyperparameters


@pytest.fixture(scope="module")
def trial():
    task = {"data": shared("data/mnist"), "model": "dense", "target": "top1=0.7", "rounds": 1000}
    task |= {"ues": 8, "edges": 2, "participants": 6, "local_steps": 10, "edge_rounds": 3}
    return Trial(task, 0, EpochCache(None))


def total(reports):
    return np.sum([report.costs.as_tuple() for report in reports], axis=0)


@pytest.mark.parametrize(
    ("tuner", "mode"),
    [("priced", "global"), *(("fedtune", m) for m in ("global", "hybrid", "local"))],
)
def test_runs_that_share_epochs_equal_the_engines_own(trial, tuner, mode):
    for prefer, bps in itertools.product(("0,1,0,0", "0.5,0,0,0.5"), BACKHAULS_BPS):
        flags = {"tuner": tuner, "tune_mode": mode, "prefer": prefer, "backhaul_bps": bps}
        short, full = list(trial.epochs(flags)), list(trial.train(flags))

        assert [(r.accuracy, r.hyperparameters) for r in short] == [
            (r.accuracy, r.hyperparameters) for r in full
        ]
        np.testing.assert_allclose(total(short), total(full), rtol=1e-9)


def test_stopping_dear_settings_early_finds_the_best_of_the_grid(trial):
    grid = [
        Hyperparameters(2, 20),
        Hyperparameters(1, 50),
        Hyperparameters(4, 10),
        Hyperparameters(2, 10, 4),
        Hyperparameters(8, 40, 2),
    ]

    for bps, found in zip(BACKHAULS_BPS, Scorer([trial]).best_fixed(grid), strict=True):
        runs = [
            total(trial.train(hyperparameters.given() | {"backhaul_bps": bps}))
            for hyperparameters in grid
        ]
        baseline = total(trial.train({"backhaul_bps": bps}))
        best = (np.array([*runs, baseline]) / baseline @ MIXES.T).min(axis=0)
        np.testing.assert_allclose(found, best, rtol=1e-9)
