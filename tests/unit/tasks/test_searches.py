"""The methods that need no learning, which a model of probes is compared with."""

import numpy as np
import pytest

from fedbeam.data.dataset import Dataset
from fedbeam.settings.commands import TrainSettings
from fedbeam.tasks.choose import beam_task, choose_model, task_defaults
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.searches import Sweeps, Tree, trees_within


def probe_task(rows, **flags):
    settings = TrainSettings.parse({"probes": 8, "report_snr_db": ()} | flags)
    settings = settings.with_defaults(task_defaults(settings, rows.shape))
    return beam_task(choose_model(settings, rows.shape)[0], settings, None)


def channel_rows(channels, array=None):
    conventions = TrainSettings.parse({"array": array} if array else {})
    values = channels[:, None].astype(np.complex64)
    return Dataset(kind="channel", values=values, source="", conventions=conventions)


def means(task, rows, rank):
    sums = task.score_methods(rows, rank, {}, np.random.default_rng(0), by_snr=False)
    return {name: each.means() for name, each in sums.items()}


def test_a_sweep_chooses_only_among_the_beams_that_it_measured():
    sweeps, beam_db = Sweeps((8,), 2), np.array([[9.0, 1, 0, 0, 0, 2, 0, 3]])

    scores = sweeps.scores(beam_db, beam_db[:, sweeps.subset])

    assert {name: each.argmax() for name, each in scores.items()} == {
        "strongest_probe": 5,
        "two_stage_sweep": 7,
        "exhaustive_sweep": 0,
    }
    efforts = sweeps.efforts(has_wide_beams=False)
    assert [efforts[name].measurements for name in scores] == [2, 5, 8]


@pytest.mark.parametrize("array", ["64", "8x8", "3x7", "50"])
def test_trees_find_every_beam_of_any_array_when_there_is_no_noise(array):
    size = np.prod([int(count) for count in array.split("x")])
    task = probe_task(channel_rows(np.ones((1, size)), array), snr_db=200)
    rows = channel_rows(task.codebook.vectors, array)

    scores = means(task, rows, task.search_scores)

    assert scores["tree_of_4s"]["top1"] == scores["binary_tree"]["top1"] == 1
    assert scores["budget_tree"]["top1"] == 1


@pytest.mark.parametrize("grid", [(64,), (4, 16), (61,), (2,)])
@pytest.mark.parametrize("budget", [2, 5, 8, 70])
def test_a_tree_on_measured_beams_counts_each_beam_that_it_reads_once(grid, budget):
    beam_db = np.random.default_rng(0).normal(size=(3000, np.prod(grid)))

    class Readings:
        def codebook_db(self, beams):
            return np.take_along_axis(beam_db, beams, axis=1)

    for tree in [*trees_within(grid, budget, None)][:6]:
        is_scored = np.isfinite(tree.scores(Readings()))
        assert is_scored.sum(axis=1).max() == tree.effort.measurements <= budget
    assert Tree((64,), (4, 4, 4), None).effort.measurements == 11


def test_trees_and_random_probes_reach_their_known_gains_on_the_sample(channels):
    """The values are those of an independent prototype. Each margin is four standard errors."""
    rows = channel_rows(channels)
    task = probe_task(rows)
    task.tune(rows.take(slice(300)), np.random.default_rng(1))

    scores = means(task, rows, task.search_scores)

    assert scores["tree_of_4s"]["gain"] == pytest.approx(0.977, abs=0.015)
    assert scores["binary_tree"]["gain"] == pytest.approx(0.970, abs=0.017)
    assert scores["random_probes"]["gain"] == pytest.approx(0.52, abs=0.06)


def test_tuning_takes_the_tree_that_suits_the_validation_rows():
    """These beams are so wide that any two probes point the way, and a deep tree is best."""
    best = np.random.default_rng(0).integers(64, size=(500, 1))
    power_db = -0.1 * abs(np.arange(64) - best).astype(np.float32)
    rows = Dataset(kind="power", values=power_db, source="")
    task = probe_task(rows)
    untuned = means(task, rows, task.search_scores)

    changed = task.tune(rows, np.random.default_rng(0))

    assert "budget_tree_plus_3" in changed
    tuned = means(task, rows, task.search_scores)
    assert all(tuned[name]["gain"] > untuned[name]["gain"] for name in changed)


@pytest.mark.parametrize(("snr_db", "low", "high"), [(200, 0.999, 1), (-40, 0.25, 0.42)])
def test_the_three_further_measurements_are_as_noisy_as_all_others(snr_db, low, high):
    """The best beam is ranked third, and the other two get nothing. In noise, one in 3 finds it."""
    best = np.arange(640) % 64
    rows = channel_rows(np.exp(2j * np.pi * np.outer(best, np.arange(64)) / 64))
    ranked = np.zeros((640, 64))
    np.put_along_axis(ranked, (best[:, None] + [2, 1, 0]) % 64, np.array([[3, 2, 1]]), axis=1)

    scores = means(probe_task(rows, snr_db=snr_db), rows, lambda trial: {MODEL: ranked})[MODEL]

    assert scores["top3"] == 1
    assert low <= round(scores["top3_gain"], 4) <= high


def test_other_methods_leave_the_models_noise_alone(channels):
    rows, rng = channel_rows(channels[:20]), np.random.default_rng(0)
    task = probe_task(rows)

    task.score_methods(rows, task.search_scores, {}, rng, by_snr=False)

    assert rng.random() == np.random.default_rng(0).random()
