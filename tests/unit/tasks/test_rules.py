"""Pointing, holding and tracking: single rules on rows worked by hand, and their tuning."""

import math

import numpy as np
import pytest

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.data.dataset import Dataset
from fedbeam.evaluation.curves import tuned_curves
from fedbeam.evaluation.lookup import closeness
from fedbeam.evaluation.rules import NewSearch, Prior, Rule, Scene, follow
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.probes import MeasuredProbeTask
from fedbeam.tasks.searches import Readings, Tree

SWEEP = NewSearch(Tree((16,), (16,), None), None)


def peaks_at(best, num_beams=16):
    """Each beam is 2 dB weaker than the one before it, down to a floor 16 dB below the best."""
    return np.maximum(-2 * abs(np.arange(num_beams) - np.array(best)[:, None]), -16).astype("f4")


def run(rule, best, following=None, priors=None):
    following = [*range(1, len(best)), -1] if following is None else following
    near, beam_db = closeness((16,), np.empty((0, 16))), peaks_at(best)
    found = follow(
        [rule], Scene(Readings(beam_db), beam_db, np.array(following), near, priors or {})
    )
    return [each[0].tolist() for each in (found.beam, found.measurements, found.stages)]


def test_holding_sweeps_once_in_a_period_and_at_the_start_of_each_drive():
    beams, spent, _ = run(Rule(SWEEP, period=2), [3, 4, 5, 6, 7], following=[1, 2, -1, 4, -1])

    assert (beams, spent) == ([3, 3, 5, 6, 6], [16, 0, 16, 16, 0])


def test_tracking_follows_a_step_and_searches_again_after_a_fall():
    rule = Rule(SWEEP, math.inf, near_last=3, fall_db=3)

    assert run(rule, [3, 4, 12, 12]) == [[3, 4, 12, 12], [16, 3, 16, 3], [1, 1, 2, 1]]
    assert run(rule._replace(fall_db=math.inf), [3, 4, 12, 12])[0][2] != 12


def test_climbing_counts_each_beam_once_and_each_report():
    rule = Rule(SWEEP, math.inf, near_last=3, climb=2)

    # It hears 2, 3 and 4; then 5, 6 and 7 one by one.
    assert run(rule, [3, 6]) == [[3, 6], [16, 6], [1, 4]]


def test_pointing_searches_when_it_has_no_fix_or_hears_too_little():
    places = np.tile(np.roll(np.arange(16), 5), (3, 1))  # It suggests the beams 5, 6, 7...
    priors = {1: Prior(places, np.array([0, 0, np.nan]))}

    beams, spent, _ = run(
        Rule(SWEEP, near_position=2, num_nearest=1, fall_db=3), [6, 0, 6], priors=priors
    )

    assert (beams, spent) == ([6, 0, 6], [2, 16, 16])
    assert run(Rule(num_nearest=1), [6, 0, 6], priors=priors)[:2] == [[5, 5, 5], [0, 0, 0]]


def test_neighbours_come_from_the_rows_when_beams_are_in_no_order():
    order = np.random.default_rng(0).permutation(16)
    power = 10 ** (peaks_at(np.arange(160) % 16)[:, order] / 10)

    near = closeness((16,), power)

    assert set(order[near[order.tolist().index(8)] < 3]) == {7, 8, 9}


@pytest.fixture(scope="module")
def street():
    """Drives of 40 rows along a street, in which the best beam moves by one every four rows."""
    rng = np.random.default_rng(0)
    east = (rng.uniform(0, 50, (40, 1)) + 0.25 * np.arange(40)).ravel()
    columns = {"position": np.column_stack([east, 0 * east]), "group": np.arange(1600) // 40}
    rows = Dataset(kind="power", values=peaks_at(east.round(), 64), source="", columns=columns)
    spec = ModelSpec(model="probe", kind="power", input_shape=(4,), output_grid=(64,))
    task = MeasuredProbeTask(spec, ExampleSettings.parse({}))
    task.is_detailed = True
    parts = [rows.take(slice(*ends)) for ends in ((0, 1200), (1200, 1400), (1400, 1600))]
    return task, parts


def next_in_group(rows):
    goes_on = np.diff(rows.columns["group"], append=-1) == 0
    return np.where(goes_on, np.arange(len(rows)) + 1, -1)


def test_baselines_know_only_what_the_model_knows(street, monkeypatch):
    task, parts = street
    blind = tuned_curves(task, *parts, 4, np.random.default_rng(0))["baselines"]
    monkeypatch.setattr(task, "positions", lambda trial: trial.rows.columns["position"] + 1)
    monkeypatch.setattr(task, "following", next_in_group)

    results = tuned_curves(task, *parts, 4, np.random.default_rng(0))

    assert list(blind) == ["tuned_tree"]
    best = results["baselines"]
    assert all(0 < scores["measurements"] <= 4 for scores in best.values())
    assert best["pointing"]["loss_db"] < 0.2 < best["tuned_tree"]["loss_db"]
    assert best["tracking"]["loss_db"] < best["holding"]["loss_db"]
    assert best["pointing"]["broadcast"] == 0 < best["tuned_tree"]["broadcast"]
    unmeasured = results["curves"]["pointing"][0]
    # The position is a metre off, which is one beam.
    assert (unmeasured["measurements"], round(unmeasured["loss_db"])) == (0, 2)
