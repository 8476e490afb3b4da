"""Claims of rows, and updates that keep doing harm."""

from dataclasses import replace

import numpy as np
import pytest
from toy_federation import SIZE, toy_root, toy_rounds, toy_ues, trained, validating_root

from fedbeam.errors import DivergedError
from fedbeam.learning.codecs import make_codec
from fedbeam.learning.harm import HarmDetector
from fedbeam.learning.state import pack_state, unpack_state
from fedbeam.learning.updates import Aggregator, Claim, ClientUpdate, weighted_sum
from fedbeam.settings.commands import RunSettings

CODEC = make_codec([SIZE], 32)


def update(name, gradient=None, num_rows=1, is_edge=False):
    payload = CODEC.encode(np.float32(np.ones(SIZE) if gradient is None else gradient), None)
    common = {"step_length": 1, "loss": 1, "codec": CODEC}
    return ClientUpdate(name=name, num_rows=num_rows, payload=payload, is_edge=is_edge, **common)


def counted_rows(*claims, **settings):
    named = {str(number): claim for number, claim in enumerate(claims)}
    updates = [update(name, None, each.num_rows, each.is_edge) for name, each in named.items()]
    aggregator = Aggregator(RunSettings.parse(settings))
    aggregator.aggregate(updates, named, lambda each: weighted_sum(each, [1] * len(each)))
    return [each.num_rows for each in updates]


@pytest.mark.parametrize("num_ues", [3, 4, 8, 50])
@pytest.mark.parametrize("claim", [150, 300, 1500, 10**12])
def test_no_claim_outweighs_the_rest(num_ues, claim):
    own, *rest = counted_rows(Claim(claim, 1), *[Claim(100, 1)] * (num_ues - 1))

    assert rest == [100] * (num_ues - 1)
    assert 100 <= own <= sum(rest)


@pytest.mark.parametrize("is_edge", [False, True])
@pytest.mark.parametrize("claim", [400, 700, 1500, 10**9])
def test_no_member_of_a_team_outweighs_the_rest(claim, is_edge):
    teams = Claim(claim + 300, 4, is_edge), Claim(400, 4, is_edge)

    own, other = counted_rows(*teams, team_size=4)

    assert other == 400
    assert own * claim / (claim + 300) < (own + other) / 2


def test_usual_differences_count_in_full_and_a_wild_claim_as_an_average_one():
    assert counted_rows(*(Claim(n, 1) for n in (50, 80, 100, 100, 170))) == [50, 80, 100, 100, 170]
    assert counted_rows(Claim(600, 4), Claim(400, 4), team_size=4) == [600, 400]
    assert counted_rows(Claim(1500, 1), *[Claim(100, 1)] * 7)[0] == 100
    assert counted_rows(Claim(1500, 1), *[Claim(100, 1)] * 7, max_share=1)[0] == 1500
    sites = Claim(10**4, 4, True, True), Claim(200, 4, True, True)
    assert counted_rows(*sites, team_size=4) == [200, 200]


def test_a_run_that_a_bounded_ue_wrecks_does_not_blame_the_rate():
    def error_of(ues, **settings):
        with pytest.raises(DivergedError) as caught:
            trained(ues, rounds=500, **settings)
        return str(caught.value)

    ues = toy_ues(3)
    ues[2].scale_gradient(-9)
    flipped = ues[2].spoil
    ues[2].spoil = lambda each: replace(flipped(each), num_rows=1000)

    assert "faulty UE" in error_of(ues)
    assert "--rate" in error_of(toy_ues(3), rate=5)


def review_all(agreements, losses, is_edge=False):
    """Give each contributor, by name, its agreement in each round. Return who is set aside."""
    upcoming, axes = iter(losses), np.eye(SIZE)
    detector = HarmDetector(lambda _: (next(upcoming), axes[0]), loss_at_chance=4.0)
    for number in range(len(losses)):
        cosines = {name: each[number % len(each)] for name, each in agreements.items()}
        gradients = {n: c * axes[0] + np.sqrt(1 - c**2) * axes[1] for n, c in cosines.items()}
        updates = [update(name, each, is_edge=is_edge) for name, each in gradients.items()]
        detector.review(axes[0], updates, number + 1, agreements if is_edge else ())
    return detector.set_aside


LEARNING, LEVEL, DAMAGED = list(np.linspace(4, 1, 10)), [1.0] * 300, [3.0] * 60


@pytest.mark.parametrize(
    ("agreements", "losses", "expected"),
    [
        ({"a": [0.8], "b": [-0.8]}, LEARNING, {"b"}),
        ({"a": [0.1], "b": [-0.1]}, LEARNING, set()),  # UEs in separate sectors differ this much.
        (
            {"a": [0.9], "b": [0.9] * 10 + [-0.9] * 300},
            LEARNING + LEVEL,
            set(),
        ),  # It costs nothing.
        ({"a": [0.1], "b": [0.3] * 10 + [-0.1] * 60}, LEARNING + DAMAGED, {"b"}),
        ({"a": [0.1], "b": [-0.7, 0.5]}, LEARNING + DAMAGED, set()),  # That is noise.
        ({"a": [-0.1], "b": [-0.1]}, LEARNING + DAMAGED, set()),  # The model overfits.
        ({"a": [0.8], "b": [-0.8], "c": [-0.8]}, LEARNING, set()),  # The rows may be what is wrong.
    ],
)
def test_only_a_minority_that_surely_does_harm_is_set_aside(agreements, losses, expected):
    assert review_all(agreements, losses).keys() == expected


def test_an_edge_gets_time_to_find_the_cause_itself():
    cured, incurable = [-0.8] * 10 + [0.8] * 60, [-0.8]

    assert not review_all({"a": [0.8], "b": cured}, LEARNING + DAMAGED, is_edge=True)
    assert "b" in review_all({"a": [0.8], "b": incurable}, LEARNING + DAMAGED, is_edge=True)


@pytest.mark.parametrize(
    ("groups", "is_early"), [([[0], [1], [2, 3]], True), ([[0], [1, 2], [3]], False)]
)
def test_an_edge_with_one_contributor_gets_no_such_time(groups, is_early):
    ues = toy_ues(4)
    for number in groups[1]:
        ues[number].scale_gradient(-1)
    server = validating_root(ues, groups=groups, rounds=12)

    list(toy_rounds(server))

    assert list(server.set_aside) == ["edge1"] * is_early


def test_a_flipped_ue_is_no_longer_asked_even_after_a_restart_and_the_others_reach_their_optimum():
    ues = toy_ues(5)
    ues[1].scale_gradient(-1)
    *_, stopped = toy_rounds(validating_root(ues, rounds=10))
    stored = unpack_state(pack_state(stopped.progress.server_state))
    restarted = validating_root(ues, rounds=200)

    *_, last = toy_rounds(restarted, replace(stopped.progress, server_state=stored))

    assert restarted.set_aside == {"ue1": len(ues[1].turns)}
    assert len(ues[1].turns) < 10
    honest = [ue for ue in ues if ue is not ues[1]]
    total = sum(ue.num_rows * ue.gradient(last.progress.master_weights) for ue in honest)
    np.testing.assert_allclose(total, 0, atol=0.05)


def test_under_masks_the_team_is_named_and_no_team_changes():
    ues = toy_ues(8)
    honest = ues[7].reply
    ues[7].reply = lambda asked, turn, loss, own, at: honest(asked, turn, loss, -4 * own, at)
    server = validating_root(ues, team_size=4, rounds=60)

    teams = [server.teams.by_member() for _ in toy_rounds(server)]

    assert list(server.set_aside) == [teams[0]["ue7"]]
    assert all(each == teams[0] for each in teams)
    assert sum(each.HasField("team") for each in server.network.sent["ue7"]) == 1


def test_in_a_clean_run_the_review_changes_nothing():
    *_, reviewed = toy_rounds(validating_root(toy_ues(8), rounds=100))
    *_, unreviewed = toy_rounds(toy_root(toy_ues(8), rounds=100))

    assert reviewed.progress.version.checksum == unreviewed.progress.version.checksum
