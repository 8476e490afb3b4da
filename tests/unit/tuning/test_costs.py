import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.errors import InputError
from fedbeam.settings.tuning import CostSettings
from fedbeam.tuning.costs import CostModel, Costs, EdgeWork, UeWork

NUM_PARAMETERS = 10_000


def model(seed=0, **settings):
    return CostModel(CostSettings.parse(settings), seed, NUM_PARAMETERS)


def work(num_ues, num_samples=200, payload_bytes=4 * NUM_PARAMETERS):
    return [UeWork(f"ue-{number}", num_samples, payload_bytes) for number in range(num_ues)]


def test_three_epochs_cost_what_the_published_mnist_baseline_did():
    costs, total = model(), Costs()
    for epoch in range(3):
        rounds = sum((costs.edge_round((epoch, r), work(15)) for r in range(8)), Costs())
        total += costs.epoch([EdgeWork(f"edge-{e}", rounds, 4 * NUM_PARAMETERS) for e in range(4)])

    assert (total.comp_time, total.comp_load, total.trans_load) == (4800, 288_000, 1440)


def test_upload_time_is_the_payload_over_shannons_rate():
    costs = model()
    worst_fading = min(costs.links.fading((7,), [ue.name for ue in work(5)]))
    band_hz, gain = 20e6 / 5, 1e-4 / 200**4 * worst_fading
    rate = band_hz * math.log2(1 + 0.5 * gain / (band_hz * 5e-20))

    assert costs.edge_round((7,), work(5)).trans_time == pytest.approx(32 * NUM_PARAMETERS / rate)


def test_fading_is_exponential_with_a_floor_and_follows_seed_and_round():
    names = [f"ue-{number}" for number in range(20_000)]
    gains = np.array(model().links.fading((1, 2), names))

    assert gains.min() == 0.1
    # E[max(X, f)] = f + exp(−f); the standard deviation is under 1.
    assert gains.mean() == pytest.approx(0.1 + math.exp(-0.1), abs=4 / math.sqrt(len(names)))
    assert list(gains[:9]) != model().links.fading((1, 3), names[:9])
    assert list(gains[:9]) != model(seed=1).links.fading((1, 2), names[:9])


def test_order_of_arrival_changes_nothing():
    costs = model(ue_speed="1,0.3,7", ue_distance_m="50,333")
    assert costs.edge_round((1,), work(30)) == costs.edge_round((1,), work(30)[::-1])


def test_compression_shows_in_transmission_time_and_load():
    plain = model().edge_round((1,), work(8))
    packed = model().edge_round((1,), work(8, payload_bytes=NUM_PARAMETERS))

    assert packed.trans_time == pytest.approx(plain.trans_time / 4)
    assert (plain.trans_load, packed.trans_load) == (8, 2)


def test_epochs_pay_backhaul_and_download_and_flat_rounds_only_download():
    costs = model(backhaul_bps=8e6)
    edges = [EdgeWork("a", Costs(1, 2, 3, 4), 10**6), EdgeWork("b", Costs(5, 1, 1, 1), 2 * 10**6)]

    assert costs.epoch(edges) == Costs(5, 2 + 3 + 0.1, 4, 5)
    assert costs.flat_round((1,), work(3)) == costs.edge_round((1,), work(3)) + Costs(0, 0.1)
    assert costs.epoch([]) == costs.flat_round((1,), []) == Costs()


def test_measured_costs_are_the_records_own_seconds_samples_and_bytes():
    costs = model(costs="measured")
    ues = [UeWork("a", 10, 100, 0.5, 0.25), UeWork("b", 20, 50, 0.25, 1.0)]

    assert costs.flat_round((1,), ues) == Costs(0.5, 1.0, 30, 150)
    assert costs.epoch([EdgeWork("e", Costs(1, 2, 3, 4), 99, 0.5)]) == Costs(1, 2.5, 3, 4)


def test_speeds_are_dealt_by_number_and_set_by_name():
    links = model(ue_speed="1, 0.5, phone=0.1").links
    times = [links.compute_time(name, 10) for name in ("ue-00", "ue-01", "ue-02", "phone")]
    assert times == [10, 20, 10, 100]


def test_expected_upload_time_is_the_mean_over_rounds():
    costs = model(ue_distance_m="100,250")
    times = [costs.edge_round((number,), work(6)).trans_time for number in range(2000)]
    expected = costs.links.expected_upload_s(6, 6, 6, 4 * NUM_PARAMETERS)

    # The estimate draws UEs with replacement, so it is a few percent low when all take part.
    assert expected == pytest.approx(np.mean(times), rel=0.06)


@pytest.mark.parametrize("value", ["0", "-1", "nan", "fast", "a=1", "1,=2", "", []])
def test_a_bad_speed_is_refused_by_name(value):
    with pytest.raises(InputError, match="--ue-speed"):
        CostSettings.parse({"ue_speed": value})


@given(st.text("0123456789.,=e-u ", max_size=12))
def test_any_list_of_distances_is_refused_or_gives_costs(text):
    with contextlib.suppress(InputError):
        settings = CostSettings.parse({"ue_distance_m": text})
        assert CostSettings.parse(settings.model_dump(mode="json")) == settings
        assert CostModel(settings, 0, 10).edge_round((0,), work(3)).trans_time > 0
