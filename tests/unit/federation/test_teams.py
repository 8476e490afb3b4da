"""Rounds under masks, on a fake clock: what the server gets, and what it does when UEs fail."""

import itertools
import random
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_federation import (
    BUNDLE,
    FIRST,
    Network,
    ToyUe,
    toy_edge,
    toy_root,
    toy_rounds,
    toy_ues,
    trained,
)

from fedbeam import Strategy
from fedbeam.errors import DivergedError, QuorumLostError
from fedbeam.federation.round import score_on_test_rows
from fedbeam.federation.teams import Roster, deal
from fedbeam.learning.codecs import NotFiniteError
from fedbeam.run.folder import RunFolder
from fedbeam.run.root import run_root
from fedbeam.wire.v1 import federation_pb2 as pb

TWO_EDGES = [[0, 1, 2, 3], [4, 5, 6, 7]]
TEAMS = deal([f"ue{number}" for number in range(8)], 4)


def teams_of(root):
    return [team.members for team in root.teams.ready()]


def whole_run(root, folder, on_round=lambda line: None):
    folder.mkdir(exist_ok=True)
    if not (run := RunFolder(folder, 0)).is_laid_out:
        run.lay_out(root.settings, BUNDLE)
    return run_root(root, run, "", lambda line, _: on_round(line))


@pytest.mark.parametrize("groups", [None, TWO_EDGES], ids=["flat", "edges"])
@pytest.mark.parametrize("strategy", ["paper", "fedavg", "fedadam", "fedprox", "scaffold"])
def test_masks_change_no_strategy(strategy, groups):
    plain, masked = (
        trained(
            toy_ues(8), groups, strategy=strategy, max_share=1, local_steps=2, team_size=size
        ).progress
        for size in (None, 4)
    )

    # Sums of 32 bits have steps of 2⁻¹⁶ of their scale.
    np.testing.assert_allclose(masked.master_weights, plain.master_weights, rtol=1e-4)


@pytest.mark.parametrize("how", [{"bits": 4}, {"bits": 1}, {"strategy": "fedbuff"}], ids=str)
def test_coarse_sparse_and_asynchronous_sums_reach_the_optimum(how):
    ues = toy_ues(8)
    weights = np.array([ue.num_rows * ue.curvature for ue in ues])
    optimum = (weights * [ue.centre for ue in ues]).sum(axis=0) / weights.sum(axis=0)

    last = trained(ues, team_size=4, rounds=80, **how)

    np.testing.assert_allclose(last.progress.master_weights, optimum, rtol=0.2)


@pytest.mark.parametrize("groups", [None, [range(8), range(8, 12)]], ids=["flat", "edges"])
def test_participants_round_up_to_whole_teams_which_take_turns(groups):
    ues = toy_ues(12)
    root = toy_root(ues, groups, team_size=4, participants=3, schedule="turns", rounds=9)

    assert {each.report.hyperparameters.participants for each in toy_rounds(root)} == {4}
    assert {len(ue.turns) for ue in ues} == {3}


def test_a_tuner_moves_in_whole_teams():
    root = toy_root(toy_ues(12), team_size=4, prefer="0,0,1,0", target="top1=1", rounds=400)
    rounds = toy_rounds(root)

    assert next(rounds).report.hyperparameters.participants == 4
    assert root._tuner.hyperparameters.participants == 4


def test_a_sum_that_overflows_is_asked_for_again_and_not_lost():
    ues = toy_ues(4)
    rounds = toy_rounds(toy_root(ues, team_size=4, bits=8, max_norm_ratio=1e9))
    before = next(rounds).progress.master_weights
    for ue in ues:
        ue.trainer.descend = lambda turn: (1.0, np.linspace(1e3, 3e3, 10, dtype="f4"))

    finished = next(rounds)

    change = before - finished.progress.master_weights
    np.testing.assert_allclose(change, 0.05 * np.linspace(1e3, 3e3, 10), rtol=1e-4)
    assert finished.report.num_rejected == 0


def test_a_team_sits_out_while_a_member_is_away_then_regroups_and_takes_it_back():
    ues = toy_ues(8)
    rounds, leaver = toy_rounds(root := toy_root(ues, team_size=4, rounds=99)), ues[0]
    next(rounds)

    root.network.cut(leaver)
    counts = [each.report.hyperparameters.participants for each in itertools.islice(rounds, 22)]
    root.network.join(leaver)

    assert counts == [4] * 20 + [7] * 2
    assert [next(rounds).report.hyperparameters.participants for _ in range(3)][-1] == 8
    assert sorted(teams_of(root)) == sorted(TEAMS)


@pytest.mark.parametrize("is_back", [True, False])
def test_a_member_that_renews_keeps_its_team_for_seconds_and_not_for_rounds(is_back):
    ues = toy_ues(8)
    rounds = toy_rounds(root := toy_root(ues, team_size=4, rounds=140))
    next(rounds)

    farewell = pb.JoinRequest(renewing=pb.Renewing()).SerializeToString()
    root.network._push(root.clients.connected["ue0"].link, farewell, 0)
    if is_back:
        root.network.join(ues[0], after_s=5)  # That is 50 rounds.
    counts = [each.report.hyperparameters.participants for each in rounds]

    assert (7 not in counts, counts[-1]) == (is_back, 7 + is_back)
    assert counts[2:45] == [4] * 43


def test_a_member_that_is_back_soon_changes_no_team():
    ues = toy_ues(4)
    rounds = toy_rounds(root := toy_root(ues, team_size=4))
    next(rounds)

    root.network.cut(ues[0])
    root.network.join(ues[0], after_s=10)

    assert [each.report.hyperparameters.participants for each in rounds] == [4] * 5
    assert all(len(m.team.cards) in (0, 4) for sent in root.network.sent.values() for m in sent)


@pytest.mark.parametrize("has_keys", [False, True])
def test_two_ues_go_on_alone_only_without_keys(has_keys, caplog):
    ues = toy_ues(4)
    root = toy_root(ues, team_size=4, patience_s=60)
    root.has_keys = has_keys
    next(rounds := toy_rounds(root))

    for ue in ues[:2]:
        root.network.cut(ue)

    if has_keys:
        with pytest.raises(QuorumLostError):
            next(rounds)
        assert len(ues[2].turns) == 1
    else:
        assert next(rounds).report.round_s == pytest.approx(15, abs=1)
        assert "Too few UEs are here to hide ue2&ue3" in caplog.text


class FailingNetwork(Network):
    """From its `at`-th message on, ue0 is dead, frozen or slow. It records all sums."""

    def __init__(self, ues, clock, fault, at):
        super().__init__(ues, clock)
        self.victim, self.fault, self.at, self.sums = ues[0], fault, at, defaultdict(list)

    def _deliver(self, link, session, received):
        ue, message = session.client, received.message
        if ue is self.victim and len(self.sent.get(ue.name, ())) == self.at:
            if self.fault == "killed":
                return self.cut(ue)
            ue.delay_s = {"frozen": None, "slow": 30}[self.fault]
        if message.HasField("train"):
            self.sums[message.train.round_key[0]].append((ue.member.team, self.clock.now))
        return super()._deliver(link, session, received)


@pytest.mark.parametrize("num_ues", [4, 8])
@pytest.mark.parametrize("fault", ["killed", "frozen", "slow"])
def test_a_ue_may_fail_at_any_step_and_no_sum_is_redone_without_it(tmp_path, fault, num_ues):
    for at in range(1, 9):
        ues = toy_ues(num_ues)
        root = toy_root(ues, team_size=4, rounds=3, eval_every=2)
        network = root.clients._transport = FailingNetwork(ues, root.clock, fault, at)

        summary = whole_run(root, tmp_path / str(at))

        assert summary["rounds"] == 3
        for asked in network.sums.values():
            for (one, one_at), (other, other_at) in itertools.combinations(asked, 2):
                assert one == other or {*one}.isdisjoint(other) or other_at - one_at >= 15
        # A member that freezes on the test itself might yet complete that sum, so none is redone.
        if at < {"killed": 8, "frozen": 7, "slow": 0}[fault]:
            assert summary["missing_ues"] == ["ue0"]


def test_teams_that_overlap_draw_different_batches():
    (ue,) = toy_ues(1)
    ue.set_up(BUNDLE.to_bytes(), "{}", 2)

    draws = [ue.trainer.begin(FIRST, (1,), 1, team=team).rng.random() for team in ("abc", "abcd")]

    assert draws[0] != draws[1]


@pytest.mark.parametrize("fault", ["random bytes", "random codes", "not finite"])
def test_a_faulty_ue_costs_only_its_team(fault):
    ues, rng = toy_ues(8), np.random.default_rng(0)
    root = toy_root(ues, team_size=4, rounds=10)
    root.start(BUNDLE, root.settings)
    healthy = [ue for ue in toy_ues(8) if ue.name in next(t for t in TEAMS if "ue0" not in t)]

    def spoil(update):
        if fault == "not finite":
            raise NotFiniteError
        if fault == "random bytes":
            ues[0].member._key._pair_keys = {"another": rng.bytes(32)}
        return replace(update, codes=np.frombuffer(rng.bytes(update.codes.nbytes), np.uint32))

    ues[0].spoil = spoil
    *_, last = toy_rounds(root)

    alone = trained(healthy, team_size=4, rounds=10).progress.master_weights
    np.testing.assert_allclose(
        last.progress.master_weights, alone, rtol=0.3 if "codes" in fault else 1e-4
    )
    assert last.progress.history.counts.num_rejected >= 8


def test_gradients_that_most_ues_call_not_finite_end_the_run():
    with pytest.raises(DivergedError):
        trained(toy_ues(8), team_size=4, local_rate=1e9, local_steps=9)


@pytest.mark.parametrize("groups", [None, TWO_EDGES], ids=["flat", "edges"])
@pytest.mark.parametrize("how", [{"bits": 4}, {"bits": 1, "participants": 4}], ids=str)
def test_a_resumed_run_gives_the_same_model_from_other_bytes(tmp_path, groups, how):
    def run(name, crash_at=0):
        root = toy_root(toy_ues(8, tmp_path / name / "ues"), groups, team_size=4, rounds=30, **how)
        summary = whole_run(root, tmp_path / name, lambda line: 1 / (line["round"] - crash_at))
        network = root.edges[0].network if groups else root.network
        return summary["parameters_sha256"], network.received["ue0"][-2]

    with pytest.raises(ZeroDivisionError):
        run("broken", crash_at=25)
    (model, last_sum), (unbroken_model, unbroken_sum) = run("broken"), run("unbroken")

    assert model == unbroken_model
    assert last_sum.masked.payload != unbroken_sum.masked.payload


def test_no_message_or_file_of_the_server_holds_one_ues_rows_loss_or_scores(tmp_path):
    root = toy_root(toy_ues(8), team_size=4)

    summary = whole_run(root, tmp_path)

    for messages in root.network.received.values():
        assert {each.WhichOneof("body") for each in messages} == {"ready", "masked", "done"}
        assert all(each.ready.census == pb.Census() for each in messages)
    assert summary["test"]["rows"] == summary["test"]["ues"] == 8
    assert summary["data_bytes"] == 20 * sum(range(4, 33, 4))
    assert '"ue0"' not in (tmp_path / "members.jsonl").read_text()


@given(st.integers(3, 8), st.lists(st.sets(st.integers(0, 25).map(str)), max_size=8))
def test_after_any_churn_each_ue_is_in_one_team_of_a_safe_size(team_size, presences):
    roster = Roster(team_size, smallest=3)
    for step, present in enumerate(presences):
        before = {team for team in roster.teams if present.issuperset(team)}
        has_newcomers = not present <= {name for team in roster.teams for name in team}
        has_losses = any(0 < len(present & {*team}) < 3 for team in roster.teams)
        for wait_s in (0, 15):
            roster.review(present, present, (step, 100 * step + wait_s), is_stuck=True)
            for team in roster.teams:
                roster.note_agreement(team)

        placed = Counter(name for team in roster.teams for name in team)
        assert placed == Counter(present if len(present) >= 3 else ())
        assert all(3 <= len(team) < 2 * team_size for team in roster.teams)
        assert has_newcomers or has_losses or before <= set(roster.teams)


def not_finite(update):
    raise NotFiniteError


@pytest.mark.parametrize("how", [{}, {"strategy": "fedbuff", "ues": 4}], ids=["rounds", "fedbuff"])
@pytest.mark.parametrize("fault", [{"spoil": not_finite}, {"delay_s": 25}], ids=["faulty", "slow"])
def test_the_teammates_of_a_ue_that_keeps_failing_go_on_without_it(fault, how):
    ues = toy_ues(how.get("ues", 8))
    for ue in ues:
        ue.delay_s = 1
    next(rounds := toy_rounds(root := toy_root(ues, team_size=4, rounds=40, eval_every=5, **how)))

    vars(ues[0]).update(fault)

    assert any(sorted(map(len, teams_of(root)))[:1] == [3] for _ in rounds)


def test_ues_that_were_left_out_get_another_chance_while_the_run_waits_for_them():
    ues = toy_ues(4)
    root = toy_root(ues, team_size=4)
    root.has_keys = True
    next(rounds := toy_rounds(root))

    for ue in ues[:2]:
        ue.spoil = lambda update: update if root.clock() > 60 else not_finite(update)

    assert next(rounds).report.hyperparameters.participants >= 3


def test_one_members_huge_loss_is_no_divergence():
    ues = toy_ues(7)
    next(rounds := toy_rounds(toy_root(ues, team_size=4)))

    ues[0].spoil = lambda update: replace(update, loss=1e30)

    assert len(list(rounds)) == 5


@pytest.mark.parametrize("bits", [4, 32])
def test_sums_follow_gradients_from_zero_up_and_down_to_the_optimum(bits):
    ues = toy_ues(4)
    weights = np.array([ue.num_rows * ue.curvature for ue in ues])
    optimum = (weights * [ue.centre for ue in ues]).sum(axis=0) / weights.sum(axis=0)
    rounds = toy_rounds(toy_root(ues, team_size=4, bits=bits, rounds=170, max_norm_ratio=1e30))
    for ue in ues:
        ue.reply = lambda request, turn, loss, gradient, at, reply=ue.reply: reply(
            request, turn, loss, gradient * (turn.round_key > (1,)), at
        )

    *_, last = rounds

    # The flattest direction shrinks its error by 5% a round, to 2e-4 of it in the end.
    np.testing.assert_allclose(last.progress.master_weights, optimum, rtol=2e-3)
    assert last.progress.history.counts.num_rejected == 0


def test_a_restarted_edge_keeps_its_teams_even_if_it_is_first_asked_for_scores():
    root = toy_root(toy_ues(8), [range(8)], team_size=4)
    next(rounds := toy_rounds(root))
    for number in (8, 9):
        root.edges[0].network.join(ToyUe(number))
    *_, last = itertools.islice(rounds, 4)

    root.network.cut(root.edges[0])
    root.network.join(restarted := toy_edge("edge0", toy_ues(10), root.clock))
    root.clients.poll(0)
    root.wait_for_clients(10, 1)
    root.validate(last.progress.version)

    assert teams_of(restarted._server) == teams_of(root.edges[0]._server)


@pytest.mark.parametrize("seed", range(12))
def test_under_churn_no_round_has_overlapping_sums_and_all_ues_come_back(seed, monkeypatch):
    rng = random.Random(seed)
    ues = toy_ues(rng.choice([4, 5, 9, 12]))
    how = rng.choice([{}, {"quorum": 0.9}, {"participants": 4, "spares": 2}, {"bits": 1}])
    root = toy_root(ues, team_size=4, rounds=10**6, eval_every=rng.choice([1, 5]), **how)
    root.has_keys, network, events = rng.random() < 0.5, root.network, []

    def come_back(ue):
        network.cut(ue)
        ue.delay_s = 1.5
        network.join(ue)

    faults = network.cut, lambda ue: setattr(ue, "delay_s", rng.choice([None, 12]))
    for ue in ues:
        ue.delay_s, at = 1.5, rng.uniform(4, 30)
        if rng.random() < 0.5:
            events += [(at, rng.choice(faults), ue), (at + rng.choice([1, 18, 40]), come_back, ue)]
    events.sort(key=lambda event: -event[0])

    def receive(timeout_s, receive=network.receive):
        while events and events[-1][0] <= root.clock():
            _, act, ue = events.pop()
            act(ue)
        return receive(timeout_s)

    def aggregate(self, updates, round, aggregate=Strategy.aggregate):
        members = [name for update in updates for name in update.name.split("&")]
        assert len(members) == len(set(members))
        return aggregate(self, updates, round)

    network.receive = receive
    monkeypatch.setattr(Strategy, "aggregate", aggregate)
    last = next(each for each in toy_rounds(root) if root.clock() > 140)

    assert len(score_on_test_rows(root, last.progress).ue_names) == len(ues)


def test_a_newcomer_waits_for_the_next_round_if_this_one_has_its_teams_sum():
    ues = toy_ues(9)
    next(rounds := toy_rounds(root := toy_root(ues, team_size=4)))

    root.network.cut(ues[int(max(teams_of(root), key=len)[0][2:])])
    root.network.join(ToyUe(9), after_s=1)

    assert [next(rounds).report.hyperparameters.participants for _ in range(2)] == [4, 5]
