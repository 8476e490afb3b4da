import itertools
import math

import pytest

from fedbeam.settings.training import StepSettings
from fedbeam.settings.tuning import CostSettings, TuningSettings
from fedbeam.tuning.config import tuner_config
from fedbeam.tuning.convergence import MAX_DIFFICULTY, ConvergenceModel, convergence_model
from fedbeam.tuning.costs import CostModel, Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.priced import Priced

EASY = ConvergenceModel(target=0.9)


def priced(prefer, num_edges=4, tuning=None, convergence=EASY, payloads=(80_000, 80_000), **costs):
    config = tuner_config(
        TuningSettings.parse({"prefer": prefer} | (tuning or {})),
        CostModel(CostSettings.parse(costs), 0, 20_000),
        start=Hyperparameters(60, 20, 8),
        num_ues=100,
        num_edges=num_edges,
        batch_size=10,
        payload_bytes=payloads[0],
        edge_payload_bytes=payloads[1],
        convergence=convergence,
    )
    return Priced(config)


def feed(tuner, accuracies):
    for accuracy in accuracies:
        tuner.update(
            RoundReport(accuracy=accuracy, costs=Costs(), hyperparameters=Hyperparameters(10, 20))
        )
    return tuner.state.difficulty


def test_a_flat_run_takes_the_least_price_times_rounds():
    def total(hyperparameters, h=EASY.difficulty):
        k, e = hyperparameters
        price = 0.5 * e / 20 + 0.5 * k / 60
        return price * math.exp(2 * h**0.5 * e**0.2 / k**1.5) * (1 + h * e / 4 + e / 600) / e

    hyperparameters = priced("0.5,0,0,0.5", num_edges=0).hyperparameters
    best = min(itertools.product(range(1, 101), range(1, 129)), key=total)

    assert hyperparameters.edge_rounds == 1
    # The tuner's grid is coarser, but the optimum is flat.
    assert total(hyperparameters.as_tuple()[:2]) == pytest.approx(total(best), rel=0.01)


def test_each_cost_alone_pulls_the_hyperparameters_its_own_way():
    assert priced("1,0,0,0").hyperparameters == Hyperparameters(100, 1, 1)
    assert priced("0,0,1,0").hyperparameters == Hyperparameters(1, 1, 1)
    assert priced("0,0,0,1").hyperparameters == Hyperparameters(1, 128, 1)


def test_a_slow_backhaul_brings_more_edge_rounds():
    assert priced("0,1,0,0", backhaul_bps=1e10, download_s=0).hyperparameters.edge_rounds == 1
    assert priced("0,1,0,0", backhaul_bps=1e4).hyperparameters.edge_rounds > 1


def test_prices_follow_the_payloads_of_both_tiers():
    def edge_rounds(*payloads):
        return priced("0,1,0,0", payloads=payloads, backhaul_bps=1e6).hyperparameters.edge_rounds

    assert edge_rounds(80_000, 1000) == 1
    assert edge_rounds(1000, 80_000) > 1


def test_slow_ues_make_many_participants_dearer():
    assert priced("1,0,0,0", ue_speed="1,1,1,1,1,1,1,1,1,0.01").hyperparameters.participants < 10


def test_beams_and_sparse_updates_get_more_participants_and_adam_fewer_steps():
    def hyperparameters(has_beams, optimizer, is_sparse=False):
        root = StepSettings(server_optimizer=optimizer, rounds=10**6)
        convergence = convergence_model(0.9, root, has_beams=has_beams, is_sparse=is_sparse)
        return priced("0,0,0.5,0.5", convergence=convergence).hyperparameters

    assert hyperparameters(True, "sgd").participants > hyperparameters(False, "sgd").participants
    assert (
        hyperparameters(True, "sgd", is_sparse=True).participants
        > hyperparameters(True, "sgd").participants
    )
    assert (
        hyperparameters(False, "adam").local_steps < hyperparameters(False, "sgd").local_steps / 4
    )


def test_difficulty_doubles_on_a_stall_and_on_nothing_else():
    first = EASY.difficulty
    assert feed(priced("0,0,0,1"), [0.1, 0.2, 0.3, 0.4, 0.5]) == first
    assert feed(priced("0,0,0,1"), [0.5, 0.5]) == first
    assert feed(priced("0,0,0,1"), [0.5, None, None, None]) == first
    assert feed(priced("0,0,0,1"), [0.5, 0.51, 0.5]) == 2 * first


def test_an_endless_stall_ends_at_cautious_hyperparameters():
    tuner = priced("0,0,0,1")
    assert feed(tuner, [0.5] * 800) == MAX_DIFFICULTY
    assert tuner.hyperparameters == Hyperparameters(100, 1, 1)


def test_a_run_that_nears_its_last_round_speeds_up_to_the_untuned_pace():
    tuner = priced("0,0,1,0", num_edges=0, convergence=ConvergenceModel(target=0.9, max_rounds=100))
    assert tuner.hyperparameters.local_steps == 1
    feed(tuner, [None] * 25)
    assert tuner.hyperparameters.local_steps >= 20


def test_with_no_target_a_round_is_neither_dearer_nor_slower_than_untuned():
    def hyperparameters(prefer):
        return priced(
            prefer, num_edges=0, convergence=ConvergenceModel(max_rounds=100)
        ).hyperparameters

    assert hyperparameters("1,0,0,0").local_steps == 20
    least_load = hyperparameters("0,0,1,0")
    assert least_load.local_steps >= 20
    assert least_load.participants * least_load.local_steps < 60 * 20


def test_with_no_target_a_plateau_takes_no_steps_away():
    tuner = priced("0,0,1,0", num_edges=0, convergence=ConvergenceModel(max_rounds=1000))
    feed(tuner, [0.9] * 200)
    assert tuner.hyperparameters.local_steps >= 20


def test_bounds_hold():
    bounds = {"min_tuned_participants": 7, "max_tuned_local_steps": 30}
    assert priced("0,0,0,1", tuning=bounds).hyperparameters.as_tuple()[:2] == (7, 30)
