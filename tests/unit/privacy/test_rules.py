"""What a UE refuses, whatever its server sends."""

import time
from dataclasses import replace

import pytest
from toy_federation import BUNDLE, FIRST, ToyUe, toy_root, toy_rounds

from fedbeam import InputError
from fedbeam.federation.messages import EvaluateRequest, TeamRequest, TrainRequest
from fedbeam.federation.sums import SumLayout
from fedbeam.learning.codecs.additive import SumFormat
from fedbeam.learning.downlink import ModelVersion
from fedbeam.pki.credentials import CertsFolder
from fedbeam.privacy.cards import CardSigner
from fedbeam.privacy.masks import Card, MaskingKey, RefusedError
from fedbeam.privacy.rules import Rules, TeamHistory
from fedbeam.settings.commands import AgentSettings
from fedbeam.tuning.hyperparameters import Hyperparameters

VERSION = ModelVersion.whole(FIRST)
ORDER = TrainRequest((1,), Hyperparameters(3, 1), sum_format=SumFormat(24, b"\x80\x3f"))


def rules_of(folder=None, role="ue", **flags):
    settings = AgentSettings.parse({"server": "127.0.0.1:1", "data": ".", "certs": folder} | flags)
    return Rules.of(settings, folder and CardSigner(CertsFolder(folder, [role])))


def ready_ue(number, rules=None, settings='{"team_size": 3}'):
    ue = ToyUe(number, rules=rules)
    ue.set_up(BUNDLE.to_bytes(), settings, 2)
    ue.ready()
    return ue


def answer(ue, request, number, version=VERSION):
    return ue.member.answer(ue, request, number, version)


def signed(folder, name, role="ue"):
    return rules_of(folder, role).signer.sign(Card(name, MaskingKey(name).public_key))


def test_forged_foreign_revoked_expired_and_duplicate_cards_are_refused(
    pki, other_pki, monkeypatch
):
    own, second, third = (signed(pki / name, name) for name in ("ue0", "ue1", "ue2"))
    rules, servers_key = rules_of(pki / "ue0"), MaskingKey("").public_key
    rules.check_team([own, second, third], own)

    def refusal(*cards):
        with pytest.raises(RefusedError) as error:
            rules.check_team(cards, own)
        return str(error.value)

    for forged in (
        Card("ue2", servers_key),
        third._replace(public_key=servers_key),
        third._replace(certificate=third.certificate[:-9]),
        signed(pki / "ue1", "ue2"),
        signed(other_pki / "ue2", "ue2"),
        signed(pki / "cloud", "cloud", "server"),
    ):
        assert "no UE of that name under this CA has signed" in refusal(own, second, forged)
    assert "twice" in refusal(own, second, signed(pki / "ue1", "ue1"))
    assert "without its own card" in refusal(signed(pki / "ue0", "ue0"), second, third)
    assert "no team of 2" in refusal(own, second)
    with pytest.raises(RefusedError, match="revoked"):
        rules.check_team([own, second, third], own, pki.revoke("ue2").read_bytes())
    rules = rules_of(pki / "ue0")  # A restart does not forget.
    assert "revoked" in refusal(own, second, third)
    later = time.time() + 11 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "expired" in refusal(own, second, third)


def test_with_keys_a_plain_run_needs_the_owners_word_and_floors_hold(pki):
    with pytest.raises(InputError, match="--plain-updates"):
        ready_ue(1, rules_of(pki / "ue1"), "{}")
    with pytest.raises(InputError, match="--min-team of 5"):
        ready_ue(1, rules_of(min_team=5))
    with pytest.raises(InputError, match="--plain-updates"):
        ready_ue(1, rules_of(min_team=3), "{}")
    with pytest.raises(InputError, match="fewer training rows than its --min-batch-size, 8"):
        ready_ue(0, rules_of(pki / "ue0"))

    ue = ready_ue(2, rules_of(pki / "ue2", plain_updates=True), '{"batch_size": 1}')

    assert ue.train(VERSION, replace(ORDER, sum_format=None)).num_samples == 8


def test_a_member_gives_nothing_outside_a_sum_and_no_mask_twice():
    ue, *others = (ready_ue(number) for number in range(3))
    team = TeamRequest(tuple(each.member.card for each in (ue, *others)))

    assert "outside a team" in answer(ue, ORDER, 1).refusal
    assert "outside a team" in answer(ue, EvaluateRequest(1), 2).refusal
    assert answer(ue, team, 3).payload
    assert "outside a sum" in answer(ue, replace(ORDER, sum_format=None), 4).refusal
    assert "scales" in answer(ue, replace(ORDER, sum_format=SumFormat(9, bytes(2))), 5).refusal
    assert answer(ue, ORDER, 6).payload
    assert "second time" in answer(ue, team, 6).refusal
    assert not answer(ue, ORDER, 6).payload


@pytest.mark.parametrize(
    "other", ["nothing", "model", "scale", "rows", "steps", "team", "settings"]
)
def test_masks_cancel_only_if_all_members_were_told_the_same(other):
    ues = [ready_ue(0, None, f'{{"team_size": 3, "seed": {int(other == "settings")}}}')]
    ues += [ready_ue(1), ready_ue(2)]
    cards = tuple(ue.member.card for ue in ues)
    for ue in ues:
        extra = (ready_ue(3).member.card,) if other == "team" and ue is ues[0] else ()
        answer(ue, TeamRequest(cards + extra), 1)
    orders = {
        "scale": replace(ORDER, sum_format=SumFormat(24, b"\x80\x4f")),
        "rows": replace(ORDER, sum_format=ORDER.sum_format._replace(team_rows=25)),
        "steps": replace(ORDER, hyperparameters=Hyperparameters(3, 2)),
    }
    # The other model passes for the same one: only its checksum is compared elsewhere.
    version = replace(VERSION, parameters=FIRST + 1) if other == "model" else VERSION

    replies = [answer(ues[0], orders.get(other, ORDER), 2, version)]
    replies += [answer(ue, ORDER, 2) for ue in ues[1:]]

    total = SumLayout(2).add_up([reply.payload[:20] for reply in replies])
    assert (total is not None) == (other == "nothing")


def test_changes_of_team_are_limited_by_the_day_and_across_restarts(tmp_path):
    now = [1e9]

    def join(names, most=3, works=True):
        history = TeamHistory(most, tmp_path / "teams.json", lambda: now[0])
        history.join(names)
        if works:
            history.note_use()

    for names in ("abcd", "dcba", "abc", "abcd"):
        join(names)
    join("abcde", works=False)
    join("abcd")
    with pytest.raises(RefusedError, match="--max-team-changes"):
        join("abc")
    now[0] += 86_401
    join("abc")
    with pytest.raises(RefusedError, match="--fixed-team"):
        join("abcd", most=0)


@pytest.mark.parametrize("num_ues", [4, 8])
@pytest.mark.parametrize("flags", [{"fixed_team": True}, {"min_team": 4}], ids=str)
def test_ues_that_refuse_a_smaller_team_go_on_when_their_teammate_returns(num_ues, flags):
    ues = [ToyUe(number, rules=rules_of(**flags)) for number in range(num_ues)]
    root = toy_root(ues, team_size=4, rounds=70)
    next(rounds := toy_rounds(root))

    root.network.cut(ues[0])
    root.network.join(ues[0], after_s=45 if num_ues == 4 else 6)

    counts = [each.report.hyperparameters.participants for each in rounds]
    assert min(counts) == 4
    assert counts[-1] == num_ues


def test_a_run_goes_on_without_a_ue_that_refuses_its_team(tmp_path, caplog):
    TeamHistory(0, tmp_path / "teams.json").join(["ue0", "x", "y"])
    ues = [ToyUe(0, rules=rules_of(fixed_team=True, out=tmp_path)), *map(ToyUe, (1, 2, 3))]

    list(toy_rounds(toy_root(ues, team_size=4)))

    assert [len(ue.turns) for ue in ues] == [0, 6, 6, 6]
    assert "lacks ue0, which may not change its team under its --fixed-team" in caplog.text
