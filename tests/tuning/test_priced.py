import itertools
import math

import pytest

from fedbeam.settings.costs import CostSettings
from fedbeam.settings.tuning import TuningSettings
from fedbeam.tuning.config import tuner_config
from fedbeam.tuning.costs import CostModel, Costs
from fedbeam.tuning.knobs import Knobs, RoundReport
from fedbeam.tuning.priced import CONSTANTS, Priced


def config(prefer, num_edges=4, tuning=None, **costs):
    return tuner_config(
        TuningSettings.parse({"prefer": prefer} | (tuning or {})),
        CostModel(CostSettings.parse(costs), 0, 20_000),
        start=Knobs(60, 20, 8),
        num_ues=100,
        num_edges=num_edges,
        batch_size=10,
        payload_bytes=80_000,
        target=0.9,
    )


def feed(tuner, accuracies):
    for accuracy in accuracies:
        tuner.update(RoundReport(accuracy=accuracy, costs=Costs(), knobs=Knobs(10, 20)))
    return tuner.state.difficulty


def test_a_flat_run_takes_the_least_price_times_rounds():
    def total(knobs, h=CONSTANTS.first_difficulty):
        k, e = knobs
        price = 0.5 * e / 20 + 0.5 * k / 60
        return price * math.exp(h * (e + 2) / k) * (1 + h * e / 4 + e / 600) / e

    tuner = Priced(config("0.5,0,0,0.5", num_edges=0))
    best = min(itertools.product(range(1, 101), range(1, 129)), key=total)

    assert tuner.knobs.edge_rounds == 1
    # The tuner's grid is coarser, but the optimum is flat.
    assert total(tuner.knobs.as_tuple()[:2]) == pytest.approx(total(best), rel=0.01)


def test_each_cost_alone_pulls_the_knobs_its_own_way():
    assert Priced(config("1,0,0,0")).knobs == Knobs(100, 1, 1)
    assert Priced(config("0,0,1,0")).knobs == Knobs(1, 1, 1)
    few_uploads = Priced(config("0,0,0,1")).knobs
    assert few_uploads.participants <= 2
    assert few_uploads.local_steps >= 50


def test_a_slow_backhaul_brings_more_edge_rounds():
    fast = Priced(config("0.5,0.5,0,0", backhaul_bps=1e10, download_s=0)).knobs
    slow = Priced(config("0.5,0.5,0,0", backhaul_bps=1e4)).knobs
    assert fast.edge_rounds == 1
    assert slow.edge_rounds > 1


def test_slow_ues_make_many_participants_dearer():
    uneven = Priced(config("1,0,0,0", ue_speed="1,1,1,1,1,1,1,1,1,0.01")).knobs
    assert uneven.participants < 10


def test_difficulty_doubles_on_a_stall_and_on_nothing_else():
    first = CONSTANTS.first_difficulty
    assert feed(Priced(config("0,0,0,1")), [0.1, 0.2, 0.3, 0.4, 0.5]) == first
    assert feed(Priced(config("0,0,0,1")), [0.5, 0.5]) == first
    assert feed(Priced(config("0,0,0,1")), [0.5, None, None, None]) == first
    assert feed(Priced(config("0,0,0,1")), [0.5, 0.51, 0.5]) == 2 * first


def test_an_endless_stall_ends_at_cautious_knobs():
    tuner = Priced(config("0,0,0,1"))
    assert feed(tuner, [0.5] * 200) == CONSTANTS.max_difficulty
    assert tuner.knobs == Knobs(100, 1, 1)


def test_bounds_hold():
    bounds = {"min_tuned_participants": 7, "max_tuned_local_steps": 30}
    assert Priced(config("0,0,0,1", tuning=bounds)).knobs.as_tuple()[:2] == (7, 30)
