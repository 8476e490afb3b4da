"""A tuner may change the compression of masked sums from one round to the next."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fedbeam.tuning.priced import Priced
from tests.toy_federation import toy_root, toy_rounds, toy_ues

FLAGS = {"tuner": "priced", "team_size": 4, "tune_compression": True, "rounds": 40}
TURNS = (1, 0.5), (8, 1.0), (1, 0.08), (4, 1.0), (1, 0.2)
GROUPS = pytest.mark.parametrize("groups", [None, [range(4), range(4, 8)]], ids=["flat", "edges"])


@pytest.fixture(autouse=True)
def another_compression_each_round(monkeypatch):
    def cheapest(tuner):
        bits, keep = TURNS[tuner.state.num_rounds % len(TURNS)]
        return replace(tuner._config.start, bits=bits, keep=keep)

    monkeypatch.setattr(Priced, "_cheapest", cheapest)


@GROUPS
def test_the_run_learns_what_one_with_exact_sums_learns(groups):
    changing = list(toy_rounds(toy_root(toy_ues(8), groups, **FLAGS)))
    first, *_, exact = toy_rounds(toy_root(toy_ues(8), groups, team_size=4, rounds=40))

    used = [
        (each.report.hyperparameters.bits, each.report.hyperparameters.keep) for each in changing
    ]
    assert used == 8 * list(TURNS)
    assert not any(each.report.num_lost or each.report.num_rejected for each in changing)
    moved = np.linalg.norm(exact.progress.master_weights - first.progress.master_weights)
    missed = np.linalg.norm(exact.progress.master_weights - changing[-1].progress.master_weights)
    assert missed < 0.1 * moved


@GROUPS
def test_a_resumed_run_ends_with_the_same_model(groups, tmp_path):
    *_, whole = toy_rounds(toy_root(toy_ues(8), groups, **FLAGS))
    root = toy_root(toy_ues(8, tmp_path), groups, **FLAGS)
    *_, stopped = itertools.islice(toy_rounds(root), 7)
    root.save_client_state()

    *_, resumed = toy_rounds(toy_root(toy_ues(8, tmp_path), groups, **FLAGS), stopped.progress)

    np.testing.assert_array_equal(resumed.progress.master_weights, whole.progress.master_weights)
