"""What a server's status says of each kind of trouble, on a fake clock."""

import itertools
import json
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from job_cell import UE
from toy_federation import (
    BUNDLE,
    Network,
    ToyUe,
    toy_rounds,
    toy_settings,
    toy_ues,
    validating_root,
)

from bs_server.fleet.curve import read_curve
from bs_server.fleet.fleet import Fleet
from bs_server.fleet.gate import Visit
from bs_server.fleet.troubles import Finding, describe
from bs_server.jobs.clients import WaitingClients
from fedbeam.errors import FedbeamError, QuorumLostError
from fedbeam.federation.server import Server
from fedbeam.jobs.calls import PresenceStream
from fedbeam.jobs.releases import ModelId, Releases
from fedbeam.wire.transport import Event


class Watched:
    """A run that does not end, and the fleet that watches it."""

    def __init__(self, ues, out=None, **values):
        def gate(network):
            self.fleet = Fleet(network, network.clock)
            return self.fleet.gate

        self.server = validating_root(ues, gate, rounds=10**6, **values)
        self.fleet.watch(self.server, out, is_root=True)
        self._rounds = toy_rounds(self.server)

    def after(self, num_rounds):
        """Return the status after more rounds, and the states other than "ok"."""
        list(itertools.islice(self._rounds, num_rounds))
        self.status = self.fleet.status("", {})
        return {each.name: each.state for each in self.status.members if each.state != "ok"}

    @property
    def troubles(self):
        return [each.text for each in self.status.troubles if each.kind != "disk"]


def test_each_trouble_is_named_with_the_most_serious_first():
    ues = toy_ues(8)
    ues[0].scale_gradient(1e4)
    ues[1].spoil = lambda update: replace(update, payload=b"")
    ues[2].scale_gradient(-1)
    run = Watched(ues)
    run.after(2)
    ues[3].delay_s = None
    run.server.network.cut(ues[4])

    states = run.after(6)

    assert states == {
        "ue0": "bounded",
        "ue1": "refused",
        "ue2": "set_aside",
        "ue3": "late",
        "ue4": "missing",
    }
    assert [text.split()[0] for text in run.troubles] == ["ue2", "ue1", "ue4", "ue3", "ue0"]
    members = {each.name: each for each in run.status.members}
    assert (members["ue3"].model, members["ue7"].model) == ("round 2", "round 7")
    assert (members["ue0"].num_bounded, members["ue4"].connected) == (8, False)


def test_a_trouble_passes_but_a_frozen_ue_stays_late():
    run = Watched(ues := toy_ues(4))
    run.after(1)
    ues[0].delay_s, ues[1].delay_s = 6, None
    assert run.after(1) == {"ue0": "late", "ue1": "late"}
    ues[0].delay_s = 0.1
    run.after(30)

    run.server.clock.now += 600

    assert run.after(0) == {"ue1": "late"}
    assert run.troubles == ["ue1 is late. No answer has come for 10 min."]


def test_under_masks_a_late_member_is_named_and_a_bounded_sum_only_by_its_team():
    run = Watched(ues := toy_ues(12), team_size=4)
    run.after(3)
    teams = run.server.teams.by_member()
    loud = next(ue for ue in ues if teams[ue.name] != teams["ue0"])
    honest = loud.reply
    loud.reply = lambda asked, turn, loss, own, at: honest(asked, turn, loss, 1e3 * own, at)
    ues[0].delay_s = None

    states = run.after(2)

    assert states == {"ue0": "late"} | dict.fromkeys(teams[loud.name].split("&"), "bounded")
    assert run.troubles[1].startswith(f"The team {teams[loud.name]} has had updates bounded.")


def test_a_newcomer_that_is_turned_away_is_named_with_the_reason():
    run, stray = Watched(toy_ues(2)), ToyUe(9)
    stray.shape = replace(stray.shape, row_shape=(3, 3, 3))
    run.server.network.join(stray)

    assert run.after(2) == {"ue9": "refused"}
    assert "this run" in run.troubles[0]


def test_an_excluded_ue_is_neither_asked_nor_awaited_after_a_restart(tmp_path):
    Watched(toy_ues(3), tmp_path).fleet.set_excluded(["ue1"], True, "alice")
    run = Watched(ues := toy_ues(3), tmp_path, max_share=1)

    assert run.after(3) == {"ue1": "excluded"}
    assert "ue1" not in run.server.network.sent

    run.fleet.set_excluded(["ue1"], False, "alice")
    run.after(1)
    run.server.network.join(ues[1])  # Its link was closed, so it dials again.
    assert run.after(5) == {}
    assert ues[1].turns


def test_a_damaged_list_stops_the_server_and_readmits_nobody(tmp_path):
    (tmp_path / "excluded.json").write_text('{"names": ["ue')

    with pytest.raises(FedbeamError, match="damaged"):
        Watched(toy_ues(1), tmp_path)


def test_readmitting_gives_a_ue_that_was_set_aside_a_new_chance():
    ues = toy_ues(5)
    ues[2].scale_gradient(-1)
    run = Watched(ues)
    assert run.after(8) == {"ue2": "set_aside"}
    ues[2].spoil, ues[2].turns = lambda update: update, []

    run.fleet.set_excluded(["ue2"], False, "alice")

    assert run.after(9) == {}
    assert len(ues[2].turns) == 8


def test_a_large_outage_is_a_few_troubles_that_name_everyone():
    findings = [(f"ue{n}", Finding("missing", f"Last seen {n} s ago.")) for n in range(5000)]

    troubles = describe("root", findings)

    assert len(troubles) == 6
    assert sum(len(each.names) for each in troubles) == 5000


@pytest.mark.parametrize("num_rounds", [0, 30, 30_000])
def test_the_curve_is_thinned_and_ends_with_the_last_whole_round(num_rounds, tmp_path):
    lines = (
        json.dumps({"round": n, "loss": 1 / n, "validation": None if n % 10 else {"gain": n}})
        for n in range(1, num_rounds + 1)
    )
    (log := tmp_path / "rounds.jsonl").write_text("".join(f"{x}\n" for x in lines) + '{"round": 9')

    curve = read_curve(log, "gain")

    scored = [point for point in curve if point.HasField("score")]
    assert min(200, num_rounds // 10) <= len(scored) <= len(curve) < 600
    assert all(point.score == point.round for point in scored)
    assert [point.round for point in curve[-1:]] == [num_rounds][: bool(num_rounds)]


def test_a_flag_comes_after_an_absence_and_sends_nobody_to_exclude():
    run = Watched(ues := toy_ues(4))
    run.after(1)
    run.fleet.incidents.note("flagged", ["ue0", "ue1"])
    run.server.network.cut(ues[1])

    assert run.after(1) == {"ue0": "flagged", "ue1": "missing"}
    assert run.troubles[1] == "ue0, ue1 have raised flags."
    assert not any("exclude" in each.advice for each in run.status.troubles)


def test_a_ue_that_does_not_join_a_jobs_run_is_named_but_only_after_some_seconds(caplog):
    network, seen = Network(toy_ues(2)), {}
    fleet = Fleet(network, network.clock)
    server = Server("root", toy_settings(patience_s=30), fleet.gate, clock=network.clock)
    fleet.watch(server, None, is_root=True)
    fleet.gate.links[99] = Visit("ue2", False, 0.0)  # Only its presence stream is open.

    def look():
        seen[int(network.clock())] = [t.text for t in fleet.status("", {}).troubles], caplog.text
        return 0

    with server.for_job(server.settings, fleet.gate) as job:
        job.called, job.num_excused = lambda: ["ue0", "ue1", "ue2"], look
        job.start(BUNDLE, job.settings)
        with pytest.raises(QuorumLostError):
            job.wait_for_clients(3, 0)

    assert seen[14] == ([], "")
    assert seen[17][0] == [
        "ue2 is late. Not ready for the run after 18 s.",
        "root cannot go on. It is waiting for UEs: 2 of 3 are ready, but not ue2.",
    ]


@pytest.mark.parametrize("is_excluded", [False, True])
def test_a_job_server_shows_the_model_of_a_ue_that_is_gone_or_kept_out(is_excluded):
    profile = replace(UE, models=frozenset({ModelId("abc", 2)}))
    greeting = PresenceStream("ue0", False, lambda: Counter([profile]), None).hello()
    events = [Event(0, greeting, 0), Event(0, None, 0)]
    fleet = Fleet(SimpleNamespace(send=lambda _: None, receive=lambda _: [events.pop(0)]))
    fleet.watch(Server("root", toy_settings(), fleet.gate), None, is_root=True)
    clients = WaitingClients(fleet.gate, SimpleNamespace(releases=Releases()))
    fleet.additions.append(clients.add_models)
    fleet.adopt(["ue0"] * is_excluded, ())

    clients.receive(0)
    clients.receive(0)

    assert [each.model for each in fleet.status("", {}).members] == ["run 2 of job abc"]


def test_an_edge_of_a_job_is_as_patient_with_its_first_ue(caplog):
    network = Network()
    network.join(ToyUe(0), after_s=12)
    edge = Server("edge", toy_settings(), network, clock=network.clock)
    edge.called = lambda: ["ue0"]

    edge.wait_for_data(1)

    assert (edge.clients.incidents.waiting, caplog.text) == (None, "")


def test_an_edge_does_not_list_another_servers_excluded_ue():
    fleet = Fleet(Network())
    fleet.watch(Server("edge", toy_settings(), fleet.gate), None, is_root=False)

    fleet.adopt(["ue0"], ())

    assert not fleet.status("", {}).members
