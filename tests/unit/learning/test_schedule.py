import numpy as np
import pytest

from fedbeam.learning.schedule import Schedule
from fedbeam.learning.server_optimizers import step
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.models import recipe_for
from fedbeam.settings.training import StepSettings
from tests.toy_federation import toy_root, toy_rounds, toy_ues

EARLY = StepSettings(rounds=200, early_stop=True, rate=1, rate_decay="cosine")


def followed(scores, settings=EARLY):
    """Return the schedule of a run that validates every ten rounds."""
    schedule = Schedule()
    for number, score in enumerate(scores, start=1):
        schedule = schedule.after(settings, 10 * number, score)
    return schedule


def test_a_flat_score_ends_a_run_after_a_cooldown_in_which_the_rate_falls_to_nothing():
    schedule = followed([0.9] * 20)

    assert (schedule.stalled_at, schedule.last_round(EARLY)) == (120, 150)
    rates = [schedule.rate(EARLY, number) for number in range(1, 151)]
    assert rates[:120] == [Schedule().rate(EARLY, number) for number in range(1, 121)]
    assert rates == sorted(rates, reverse=True)
    assert 0 < rates[-1] < 0.02


def test_noise_does_not_end_a_run_that_still_gains():
    rng, rising = np.random.default_rng(0), np.linspace(0.85, 0.95, 20)
    for _ in range(50):
        assert followed(rising + rng.normal(0, 0.005, 20)).last_round(EARLY) == 200


def test_a_run_with_no_scores_or_no_early_stop_takes_all_its_rounds():
    assert followed([None] * 20) == Schedule()
    assert followed([0.9] * 20, StepSettings(rounds=200)) == Schedule()


@pytest.mark.parametrize(("num_rows", "num_rounds"), [(10, 20), (3000, 60), (10**6, 200)])
def test_the_plan_follows_the_rows_within_its_bounds(num_rows, num_rounds):
    settings = StepSettings.of(EARLY, rows_per_round=50)
    schedule = Schedule.for_rows(settings, num_rows)

    assert schedule.last_round(settings) == num_rounds
    assert schedule.rate(settings, num_rounds // 2 + 1) == pytest.approx(0.5)
    assert Schedule.for_rows(StepSettings.of(settings, early_stop=False), num_rows) == Schedule()


@pytest.mark.parametrize("given", [{"rounds": 400}, {"target": "gain=0.9"}, {"epsilon": 4}])
def test_a_run_stops_early_unless_its_length_is_the_users_concern(given):
    def stops_early(**flags):
        return recipe_for("probe", "power").defaults(RunSettings.parse(flags))["early_stop"]

    assert stops_early()
    assert not stops_early(**given)


@pytest.mark.parametrize("given", [{"rate": 0.01}, {"server_optimizer": "adam"}, {"epsilon": 4}])
def test_settings_that_were_meant_for_adam_keep_it(given):
    def optimizer(**flags):
        return recipe_for("probe", "power").defaults(RunSettings.parse(flags))["server_optimizer"]

    assert (optimizer(), optimizer(**given)) == ("muon", "adam")


@pytest.mark.parametrize("stopped_after", [3, 13])
def test_a_run_that_is_resumed_stops_at_the_same_model(stopped_after):
    flags = {"rounds": 100, "early_stop": True, "eval_every": 1, "rows_per_round": 2}
    whole = list(toy_rounds(toy_root(toy_ues(4), team_size=4, **flags)))
    start = whole[stopped_after - 1].progress

    *_, last = toy_rounds(toy_root(toy_ues(4), team_size=4, **flags), start)

    # The four UEs have 40 rows, and the toy's score never changes.
    assert (start.history.schedule.planned, len(whole)) == (20, 15)
    assert last.validation is not None
    assert last.progress.version.checksum == whole[-1].progress.version.checksum


def test_muon_steps_equally_far_in_each_direction_of_a_matrix_and_leaves_the_rest_to_adam():
    rng, shapes = np.random.default_rng(0), [(5,), (8, 2, 8), (8, 8)]
    matrix = np.linspace(1, 4, 8)[:, None] * rng.standard_normal((8, 16))
    gradient = np.concatenate([rng.standard_normal(5), matrix.ravel(), np.zeros(64)])

    muon, adam = (
        step(StepSettings(server_optimizer=name), 0 * gradient, {}, gradient, 1, 0.1, shapes)[0]
        for name in ("muon", "adam")
    )

    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(muon[5:133].reshape(8, 16), -0.16 * left @ right, atol=0.002)
    np.testing.assert_array_equal(muon[:5], adam[:5])
    assert not muon[133:].any()


def test_sites_spend_most_of_their_rounds_on_fitting():
    settings = StepSettings.of(EARLY, rows_per_round=50)

    assert Schedule.for_sites(settings, 4 * 2500, num_sites=4).planned == 35
    assert [Schedule.for_fitting(settings, rows).planned for rows in (200, 5000)] == [50, 100]


@pytest.mark.parametrize(
    ("optimizer", "num_rows", "rate"), [("muon", 140, 0.2), ("adam", 10**6, 0.6), ("sgd", 140, 1)]
)
def test_a_site_with_few_rows_fits_in_shorter_normalised_steps(optimizer, num_rows, rate):
    settings = StepSettings.of(EARLY, server_optimizer=optimizer)

    assert Schedule.for_fitting(settings, num_rows).rate(settings, 1) == pytest.approx(rate)
