import itertools
import math

import numpy as np
import pytest

from fedbeam.errors import InputError
from fedbeam.federation.setup import Setup, capabilities
from fedbeam.learning.strategy import Strategy
from fedbeam.run.planning import resolve, with_masks
from fedbeam.settings.commands import ServerSettings, TrainSettings
from fedbeam.settings.training import StepSettings
from fedbeam.settings.tuning import CostSettings, TuningSettings
from fedbeam.tuning.config import TunerConfig, tuner_config
from fedbeam.tuning.convergence import MAX_DIFFICULTY, ConvergenceModel, convergence_model
from fedbeam.tuning.costs import MAX_COST, CostModel, Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.measured_pricing import MeasuredPricing, Timing
from fedbeam.tuning.priced import Priced
from fedbeam.tuning.pricing import Compression
from fedbeam.wire.tuning_messages import (
    hyperparameters_message,
    read_hyperparameters,
    read_setup,
    setup_message,
)
from tests.toy_federation import toy_root, toy_rounds, toy_ues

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


OFFERED = (Compression(4, 1.0, 8000), Compression(8, 1.0, 16_000), Compression(1, 0.2, 2100))


def measuring(**fields):
    """Return the config of a tuner that measures its prices and chooses the compression."""
    return TunerConfig(tuner="priced", measured_costs=True, compressions=OFFERED, **fields)


def after_a_link(latency_s, bytes_per_s):
    """Return a tuner that has measured eight rounds on a link, and the config that it has."""
    config = measuring(
        start=Hyperparameters(8, 1),
        highest=Hyperparameters(8, 4, 1),
        lowest=Hyperparameters(8, 1, 1),
        preferences=(0, 1, 0, 0),
        convergence=EASY,
    )
    tuner = Priced(config)
    for number in range(8):
        used = tuner.hyperparameters
        (size,) = (c.payload_bytes for c in OFFERED if (c.bits, c.keep) == (used.bits, used.keep))
        size *= 1 if number else 8  # A team's first sum is wide.
        costs = Costs(0.01, latency_s + size / bytes_per_s, 1, 8 * size)
        tuner.update(RoundReport(accuracy=0.1 * number, costs=costs, hyperparameters=used))
    return tuner, config


def test_a_narrow_link_gets_sparse_updates_and_a_distant_one_dense_ones():
    narrow, distant = after_a_link(0.01, 1e3)[0], after_a_link(0.5, 1e8)[0]

    assert (narrow.hyperparameters.bits, narrow.hyperparameters.keep) == (1, 0.2)
    assert distant.hyperparameters.keep == 1


def test_what_was_measured_survives_a_checkpoint_and_an_optimizers_protocol():
    tuner, config = after_a_link(0.5, 1e8)

    again = Priced(read_setup(setup_message(config)), tuner.state.dump())

    advice = read_hyperparameters(hyperparameters_message(again.hyperparameters))
    assert advice == tuner.hyperparameters != Priced(config).hyperparameters


def test_timings_tell_a_links_latency_from_its_rate():
    def seconds(participants, size):
        return 0.2 + 0.05 * participants * size

    seen = [Timing(k, 1, 1, z, 1, seconds(k, z)) for k, z in ((8, 8), (8, 1), (4, 0.25), (4, 1))]
    pricing = MeasuredPricing(np.array([8, 1, 1, 1]), seen, has_edges=False)

    assert pricing.times(np.array([[8, 9, 1, 3]]))[1] == pytest.approx(seconds(8, 3), rel=0.1)


@pytest.mark.parametrize("groups", [None, [range(4), range(4, 8)]], ids=["flat", "edges"])
def test_teams_send_their_sums_as_the_tuner_has_chosen(groups):
    flags = {"prefer": "0,0,0,1", "target": "top1=1", "max_tuned_local_steps": 1, "rounds": 100}
    flags |= {"team_size": 4, "costs": "measured", "max_tuned_edge_rounds": 1}

    def cheapest(**more):
        rounds = toy_rounds(toy_root(toy_ues(8), groups, **flags, **more))
        reports = (each.report for each in itertools.islice(rounds, 4))  # First sums are wide.
        report = min(reports, key=lambda each: each.costs.trans_load)
        return report.hyperparameters, report.costs.trans_load / report.hyperparameters.participants

    (chosen, num_bytes), (fixed, fixed_bytes) = cheapest(tune_compression=True), cheapest()

    # The toy's own updates are float32. Its 16 codes follow 20 bytes of other numbers.
    assert (fixed.bits, fixed_bytes) == (None, 20 + 64)
    assert (chosen.bits < 8, num_bytes) == (True, 20 + 8)


def test_a_server_measures_its_prices_unless_its_links_are_described_or_simulated():
    def resolved(kind, **flags):
        settings = resolve(kind.parse({"tuner": "priced"} | flags), toy_ues(1)[0].shape)
        return settings.costs, settings.tune_compression

    assert (
        resolved(ServerSettings) == resolved(TrainSettings, costs="measured") == ("measured", True)
    )
    assert (
        resolved(ServerSettings, backhaul_bps=1e4) == resolved(TrainSettings) == ("modelled", False)
    )
    assert resolved(ServerSettings, bits=4) == ("measured", False)
    assert resolved(ServerSettings, epsilon=4) == ("modelled", False)


def test_a_described_link_sets_the_prices_under_measured_costs_too():
    measured = priced("0,1,0,0", backhaul_bps=1e3, costs="measured")

    assert measured.hyperparameters == priced("0,1,0,0", backhaul_bps=1e3).hyperparameters


def test_times_that_were_not_measured_leave_the_first_guess_alone():
    start, others = np.array([8, 1, 1, 1]), np.array([[4, 50, 1, 1], [8, 1, 1, 1]])
    untimed = [Timing(8, steps, 1, 1, compute_s=0, transfer_s=0) for steps in (1, 10, 100)]

    times = [MeasuredPricing(start, seen, has_edges=False).times(others) for seen in (untimed, [])]

    np.testing.assert_array_equal(*times)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("amount", [0, 1e-300, MAX_COST])
def test_absurd_measurements_leave_a_tuner_that_can_be_resumed(amount):
    tuner, config = after_a_link(0.5, 1e8)

    costs = Costs(*[amount] * 4)
    tuner.update(RoundReport(accuracy=None, costs=costs, hyperparameters=tuner.hyperparameters))

    assert Priced(config, tuner.state.dump()).hyperparameters == tuner.hyperparameters


def test_a_state_with_an_impossible_timing_is_refused():
    saved = b'{"difficulty": 1, "timings": [[0, 1, 1, 1, -1, 1]]}'

    with pytest.raises(InputError, match="damaged"):
        Priced(after_a_link(0.5, 1e8)[1], saved)


def test_only_a_compression_on_offer_is_allowed_or_resumed():
    config = after_a_link(0.5, 1e8)[1]
    offered, other = Hyperparameters(8, 1, 1, 1, 0.2), Hyperparameters(8, 1, 1, 32, 1.0)

    assert config.allows(offered)
    assert not config.allows(other)
    assert config.nearest_allowed(Hyperparameters(9, 1, 1, 1, 0.2)) == offered
    assert config.nearest_allowed(other) == Hyperparameters(8, 1)


@pytest.mark.parametrize("flags", [{"plain_updates": True}, {"ues": 2}], ids=["plain", "few"])
def test_a_run_without_masks_admits_agents_that_know_no_tuned_compression(flags):
    settings = resolve(ServerSettings.parse({"tuner": "priced"} | flags), toy_ues(1)[0].shape)

    sent = Setup(b"", with_masks(settings), Strategy).settings_for("old", False, [])

    assert "tune_compression" not in sent


def test_an_agent_or_edge_that_cannot_follow_a_tuned_compression_is_refused():
    settings = resolve(ServerSettings.parse({"tuner": "priced"}), toy_ues(1)[0].shape)
    setup = Setup(b"", with_masks(settings), Strategy)

    for is_edge in (False, True):
        known = set(capabilities(is_edge)) - {"tune_compression"}
        with pytest.raises(InputError, match="tune_compression"):
            setup.settings_for("old", is_edge, known)


@pytest.mark.parametrize(("optimizer", "is_wary"), [("momentum", False), ("adam", True)])
def test_under_adam_few_participants_do_not_send_sparse_updates(optimizer, is_wary):
    root = StepSettings.parse({"server_optimizer": optimizer, "rounds": 1000})
    config = measuring(
        start=Hyperparameters(4, 1),
        lowest=Hyperparameters(4, 1, 1),
        highest=Hyperparameters(4, 1, 1),
        preferences=(0, 0.5, 0, 0.5),
        convergence=convergence_model(
            0.9, root, has_beams=True, is_sparse=False, tunes_compression=True
        ),
    )

    assert (Priced(config).hyperparameters.keep == 1) == is_wary
