"""Whom a server selects, how long it waits and what it accepts, on a fake clock."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from toy_federation import FIRST, toy_root, toy_rounds, toy_ues, trained

from fedbeam.errors import DivergedError, QuorumLostError
from fedbeam.federation.messages import ClientStats

TWO_EDGES = [[0, 1, 2, 3], [4, 5, 6, 7]]


def participants(rounds):
    return [each.report.hyperparameters.participants for each in rounds]


@pytest.mark.parametrize("groups", [None, TWO_EDGES, [[0], [1, 2], [3, 4, 5, 6, 7]]])
@pytest.mark.parametrize("count", [1, 3, 4, 7])
def test_in_turn_every_ue_trains_equally_often(groups, count):
    ues = toy_ues(8)

    trained(ues, groups, schedule="turns", participants=count, rounds=24)

    assert [len(ue.turns) for ue in ues] == [3 * count] * 8


@pytest.mark.parametrize("schedule", ["random", "turns"])
def test_an_edge_keeps_its_cohort_for_an_epoch(schedule):
    ues = toy_ues(8)

    trained(ues, TWO_EDGES, schedule=schedule, participants=3, edge_rounds=4)

    assert {n for ue in ues for n in Counter(key[0] for key in ue.turns).values()} == {4}


@pytest.mark.parametrize("groups", [None, TWO_EDGES])
def test_spares_are_asked_but_only_k_updates_are_averaged(groups):
    ues = toy_ues(8)

    rounds = list(toy_rounds(toy_root(ues, groups, participants=3, spares=2, rounds=20)))

    assert set(participants(rounds)) == {3}
    assert sum(len(ue.turns) for ue in ues) > 20 * 4


def test_with_every_ue_as_a_spare_none_is_always_left_out():
    ues = toy_ues(3)
    root = toy_root(ues, participants=2, spares=1, rounds=30, costs="measured")

    # A UE's batch is all of its 4, 8 or 12 rows, so the rows of a round tell who was in it.
    assert {each.report.costs.comp_load for each in toy_rounds(root)} == {12, 16, 20}


def test_a_spare_saves_the_wait_for_a_straggler():
    ues = toy_ues(4)
    rounds = toy_rounds(toy_root(ues, participants=3, spares=1, rounds=50))
    next(rounds)
    ues[0].delay_s = 3.0

    assert max(each.report.round_s for each in itertools.islice(rounds, 40)) < 0.11


def test_a_frozen_ue_costs_one_deadline_and_is_not_waited_for_again():
    ues = toy_ues(4)
    rounds = toy_rounds(toy_root(ues, rounds=100, min_deadline_s=5))
    next(rounds)
    ues[1].delay_s = None

    frozen = [each.report for each in itertools.islice(rounds, 4)]

    assert [report.round_s for report in frozen] == pytest.approx([5, 0.1, 0.1, 0.1], abs=0.26)
    assert [report.num_late for report in frozen] == [1, 0, 0, 0]
    assert {report.hyperparameters.participants for report in frozen} == {3}


def test_a_late_update_is_dropped_and_its_ue_catches_up():
    ues = toy_ues(4)
    rounds = toy_rounds(toy_root(ues, rounds=100, downlink_bits=4))
    next(rounds)
    ues[1].delay_s = 5.5
    late = next(rounds)
    ues[1].delay_s = 0.1

    assert participants([late]) == [3]
    assert participants(itertools.islice(rounds, 10))[-1] == 4


def test_the_deadline_grows_with_the_measured_work():
    ues = toy_ues(3)
    ues[0].delay_s = 4.0
    rounds = toy_rounds(toy_root(ues, rounds=100, min_deadline_s=2))
    next(rounds)

    ues[0].delay_s = 11.5
    within_three_times = next(rounds)
    ues[0].delay_s = 35.0
    beyond = next(rounds)

    assert participants([within_three_times, beyond]) == [3, 2]


def test_a_ue_that_leaves_costs_no_deadline_and_a_late_joiner_takes_part():
    *ues, newcomer = toy_ues(5)
    rounds = toy_rounds(root := toy_root(ues, rounds=100))
    next(rounds)

    root.network.cut(ues[0])
    without = next(rounds)
    root.network.join(ues[0])
    root.network.join(newcomer)

    assert (participants([without]), without.report.round_s) == ([3], pytest.approx(0.1))
    assert participants(itertools.islice(rounds, 3))[-1] == 5


def test_a_selected_ue_that_is_silent_is_replaced_to_make_the_quorum():
    ues = toy_ues(4)
    rounds = toy_rounds(toy_root(ues, participants=1, schedule="turns"))
    next(rounds)
    ues[1].delay_s = None

    assert next(rounds).report.round_s == pytest.approx(5.1, abs=0.26)
    assert [*ues[0].turns, *ues[2].turns, *ues[3].turns] == [(1,), (2,)]


def test_below_quorum_the_root_says_for_whom_it_waits_and_gives_up(caplog):
    ues = toy_ues(4)
    rounds = toy_rounds(root := toy_root(ues, patience_s=60))
    next(rounds)
    for ue in ues[1:]:
        root.network.cut(ue)

    with pytest.raises(
        QuorumLostError, match=r"after 60 s of waiting for ue1, ue2, ue3 .*\(1 conn"
    ):
        next(rounds)
    assert caplog.text.count("Waiting for ue1, ue2, ue3") == 4


def test_below_quorum_the_root_goes_on_when_ues_return():
    ues = toy_ues(4)
    rounds = toy_rounds(root := toy_root(ues))
    next(rounds)
    for ue in ues[1:]:
        root.network.cut(ue)
    root.network.join(ues[3], after_s=1000)

    assert participants([next(rounds)]) == [2]
    assert root.clock() == pytest.approx(1000, abs=2)


@pytest.mark.parametrize(("num_left", "asynchronous"), [(1, False), (0, True)])
def test_a_cloud_sees_an_edge_lose_its_ues_and_goes_on_when_they_return(
    num_left, asynchronous, caplog
):
    ues = toy_ues(4)
    root = toy_root(ues, [range(4)], edge_rounds=3, asynchronous=asynchronous)
    next(rounds := toy_rounds(root))
    for ue in ues[num_left:]:
        root.edges[0].network.cut(ue)
        root.edges[0].network.join(ue, after_s=1000)

    *_, last = rounds

    assert f"({num_left} connected)" in caplog.text
    assert (last.report.num_connected, root.clients.counts.num_rejected) == (4, 0)
    assert root.clock() > 1000


def test_a_frozen_ue_behind_an_edge_costs_one_deadline_too():
    ues = toy_ues(8)
    next(rounds := toy_rounds(toy_root(ues, TWO_EDGES, rounds=100)))
    ues[1].delay_s = None

    frozen = [each.report for each in itertools.islice(rounds, 4)]

    assert [report.num_late for report in frozen] == [1, 0, 0, 0]
    assert {report.hyperparameters.participants for report in frozen} == {7}


def test_a_ue_whose_copy_of_the_model_differs_fetches_the_whole_of_it(caplog):
    rounds = toy_rounds(root := toy_root(toy_ues(1), downlink_bits=4))
    next(rounds)
    (session,) = root.network._sessions.values()
    session._version = replace(session._version, parameters=session._version.parameters + 1)

    *_, last = rounds

    assert caplog.text.count("ue0's copy of the model differs") == 1
    expected = trained(toy_ues(1), downlink_bits=4).progress.master_weights
    assert (last.progress.master_weights == expected).all()


def test_an_edge_without_ues_hands_its_share_to_the_other():
    ues = toy_ues(8)
    rounds = toy_rounds(root := toy_root(ues, TWO_EDGES, participants=4, quorum=1))
    next(rounds)
    for ue in ues[:4]:
        root.edges[0].network.cut(ue)

    assert participants(itertools.islice(rounds, 2)) == [4, 4]
    assert root.clients.counts.num_rejected == 0


def test_asynchronous_rounds_drop_updates_that_are_too_stale():
    ues = toy_ues(3)
    ues[0].delay_s = 1.5
    root = toy_root(ues, asynchronous=True, participants=1, max_staleness=5, rounds=100)

    last = list(toy_rounds(root))[-1]

    assert last.progress.history.counts.num_late == len(ues[0].turns) - 1 > 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda update: replace(update, payload=np.full(10, np.nan, "<f4").tobytes()),
        lambda update: replace(update, payload=update.payload[:-1]),
        lambda update: replace(update, step_length=1e9),
        lambda update: replace(update, num_rows=0),
        lambda update: replace(update, loss=np.inf),
    ],
    ids=["nan", "short", "step", "rows", "loss"],
)
def test_an_impossible_update_is_refused_and_changes_nothing(spoil):
    ues = toy_ues(4)
    ues[3].spoil = spoil

    last = trained(ues)

    assert last.progress.history.counts.num_rejected == 6
    assert (last.progress.master_weights == trained(toy_ues(3)).progress.master_weights).all()


def test_if_most_updates_overflow_the_run_has_diverged():
    ues = toy_ues(3)
    for ue in ues[1:]:
        ue.scale_gradient(np.float32(np.inf))

    with pytest.raises(DivergedError, match="most gradients"):
        trained(ues)


def distance_from_honest_ues(ues, **values):
    """Train, and return how far the model is from where the honest UEs alone would take it."""
    weights = [ue.num_rows * ue.curvature for ue in ues[1:]]
    optimum = np.average([ue.centre for ue in ues[1:]], axis=0, weights=weights)
    theta = trained(ues, rounds=60, **values).progress.master_weights
    return np.linalg.norm(theta - optimum) / np.linalg.norm(FIRST - optimum)


@pytest.mark.parametrize("num_ues", [2, 3])
@pytest.mark.parametrize("factor", [0, 1e-12, 1e-4])
def test_one_tiny_gradient_does_not_hold_the_others_back(num_ues, factor):
    ues = toy_ues(num_ues)
    ues[0].scale_gradient(np.float32(factor))

    assert distance_from_honest_ues(ues) < 0.1


def test_a_tiny_gradient_in_the_first_round_of_one_ue_does_not_either():
    ues = toy_ues(2)
    ues[0].scale_gradient(np.float32(1e-12))

    assert distance_from_honest_ues(ues, participants=1, schedule="turns") < 0.25


@pytest.mark.parametrize("num_ues", [2, 3])
@pytest.mark.parametrize("factor", [-1e3, -1e12])
def test_one_huge_gradient_is_cut_to_the_size_of_an_honest_one(num_ues, factor):
    ues = toy_ues(num_ues)
    ues[0].scale_gradient(np.float32(factor))

    # It still pulls the wrong way, with the weight of its rows.
    assert distance_from_honest_ues(ues) < 0.5


def test_a_claim_of_no_rows_does_not_take_the_others_weight_away():
    ues = toy_ues(2)
    honest = ues[0].status
    ues[0].status = lambda: replace(honest(), stats=ClientStats(1, 0, 0))

    theta = trained(ues).progress.master_weights

    assert (theta == trained(toy_ues(2)).progress.master_weights).all()


def test_no_claim_of_rows_counts_for_more_than_the_ratio():
    def model_with_claim(num_rows):
        ues = toy_ues(3)
        ues[0].spoil = lambda update: replace(update, num_rows=num_rows)
        return trained(ues, max_rows_ratio=5, max_share=1).progress.master_weights

    assert (model_with_claim(10**12) == model_with_claim(5 * 8)).all()
    assert (model_with_claim(10**12) != model_with_claim(5 * 8 - 1)).any()
