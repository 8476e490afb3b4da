"""When a model counts as decayed, what follows, and which teams report on it."""

import numpy as np
import pytest
from job_cell import REJECT, SHAPE

from bs_server.jobs.decay import Check, Score, expected_score, has_decayed
from bs_server.jobs.reporters import MISSED_CHECKS, Reporters
from fedbeam.jobs.releases import ModelId, NewRows, Release, Releases

TESTED = Score(0.9, 400)
WELL, ILL = (Score(0.89, 500), TESTED), (Score(0.6, 500), TESTED)
WATCHED = {"check_every_s": 10, "max_drop": 0.05}


def checks(*scores, expected=TESTED):
    return [Check(run=1, at=0, score=Score(*each), expected=expected) for each in scores]


def test_chance_alone_is_seldom_taken_for_decay():
    """Scores of 0 or 1 have the greatest variance. A model is judged after each of 20 checks."""
    rng, num_alarms = np.random.default_rng(0), 0
    for _ in range(100):
        tested = Score(rng.binomial(400, 0.9) / 400, 400)
        series = checks(*((n / 100, 100) for n in rng.binomial(100, 0.9, 20)), expected=tested)
        num_alarms += any(has_decayed(series[:n], 0.05) for n in range(1, 21))

    assert num_alarms <= 5


def test_a_large_drop_shows_at_once_and_a_small_one_over_several_checks():
    assert has_decayed(checks(*[(0.9, 1000)] * 19, (0.5, 40)), 0.05)
    assert not has_decayed(checks((0.78, 40)), 0.05)
    assert has_decayed(checks(*[(0.78, 40)] * 5), 0.05)
    assert not has_decayed(checks(*[(0.78, 40)] * 5), 0.15)


def test_a_team_is_held_to_its_own_test_score():
    tested = {"a&b&c&d": Score(0.6, 100), "edge": Score(1.0, 300)}

    assert expected_score({"b&c&d": Score(0, 50)}, tested) == pytest.approx((0.6, 100))
    assert expected_score({"new": Score(0, 50)}, tested) == pytest.approx((0.9, 400))
    both = {"a&b&c&d": Score(0, 50), "edge": Score(0, 50)}
    assert expected_score(both, tested) == pytest.approx((0.8, 300))


def test_decay_starts_the_next_run_and_a_new_model_ends_the_alert(cell):
    job = cell.submit(repeat=9, on_decay=True, **WATCHED)
    cell.wait(1)
    cell.scores[job, 1] = WELL
    cell.wait(1000)
    assert (cell.store[job].runs, cell.deployment.decayed_runs(cell.store[job])) == (1, [])

    cell.scores[job, 1], cell.script = ILL, [REJECT]
    cell.wait(100)
    cell.restart()
    assert (cell.store[job].runs, cell.deployment.decayed_runs(cell.store[job])) == (2, [1])

    cell.scores[job, 1] = ILL
    cell.wait(100)
    assert (cell.store[job].runs, cell.deployment.decayed_runs(cell.store[job])) == (3, [])
    assert cell.store[job].num_decays == 1


def test_checks_keep_their_interval_and_go_on_after_the_last_run(cell):
    job = cell.submit(**WATCHED)
    for _ in range(25):
        cell.scores[job, 1] = ILL
        cell.wait(1)

    assert [round(check.at - 1000) for check in cell.store[job].checks] == [1, 11, 21]
    assert cell.deployment.decayed_runs(cell.store[job]) == [1]
    cell.submit()
    cell.wait(1)
    assert cell.deployment.decayed_runs(cell.store[job]) == []


def test_a_pinned_models_decay_alerts_but_starts_no_run_while_a_newer_one_waits(cell):
    job = cell.submit(repeat=9, on_decay=True, **WATCHED)
    cell.wait(1)
    cell.change("pin", job, 0)
    for _ in range(3):
        cell.scores[job, 1] = ILL
        cell.wait(20)

    assert (cell.store[job].runs, cell.deployment.decayed_runs(cell.store[job])) == (2, [1])


def test_a_team_reports_whole_or_after_a_long_wait_with_three():
    model, reporters = ModelId("0" * 8, 1), Reporters()
    releases = Releases(listed=(Release(model, "alice", SHAPE, check_every_s=10),))
    ready = {"abcd": "abcd", "efgh": "efg", "ijkl": "ij"}
    ues = {name: {model: NewRows(1, tuple(team))} for team in ready for name in ready[team]}

    def teams(now):
        return ["".join(team) for team in reporters.teams(releases, ues, now)[model]]

    assert teams(0) == teams(10 * MISSED_CHECKS - 1) == ["abcd"]
    assert teams(10 * MISSED_CHECKS) == teams(1e6) == ["abcd", "efg"]
