"""Real UEs that vanish, freeze or send nonsense. tests/unit/federation has the rules."""

import queue
import signal
from dataclasses import replace

import grpc
import numpy as np
import pytest
from scripted import ScriptedUe, join
from services import free_address, logged_rounds, until
from support import PATIENT, SERVER, TRAIN, fedbeam

from fedbeam.federation.client import ClientSession
from fedbeam.wire.serialization import METHOD, decode_request

ENDLESS = "--rounds", 10**8
RNG = np.random.default_rng(0)


@pytest.fixture
def serve(start, tmp_path):
    return lambda *flags: start(*SERVER, *PATIENT, "--ues", 4, "--out", tmp_path, *flags)


def next_rounds(folder, count):
    seen = len(logged_rounds(folder))
    until(lambda: len(logged_rounds(folder)) >= seen + count, "more rounds")
    return logged_rounds(folder)[seen:]


def test_agents_may_start_first_leave_and_come_back(start, ues, tmp_path):
    address = free_address()
    agents = [start("agent", "--server", address, "--data", path) for path in ues[:3]]
    agents[0].says("nothing listens")
    start("server", "--listen", address, "--ues", 3, "--out", tmp_path, *PATIENT, *ENDLESS)
    next_rounds(tmp_path, 3)

    agents[0].process.kill()
    until(lambda: logged_rounds(tmp_path)[-1]["participants"] == 2, "a round without it")
    for path in (ues[0], ues[3]):
        start("agent", "--server", address, "--data", path)

    until(
        lambda: logged_rounds(tmp_path)[-1]["participants"] == 4, "its return, and the late joiner"
    )
    assert sum(line["late"] for line in logged_rounds(tmp_path)) == 0


def test_train_goes_on_without_a_frozen_or_a_dead_agent(start, small_cell, tmp_path):
    flags = "--min-deadline-s", 1, "--edges", 2, *ENDLESS
    launcher = start(*TRAIN, "--data", small_cell, "--out", tmp_path, *flags)
    launcher.says("Round ")

    def await_a_round_of(num_ues):
        until(lambda: next_rounds(tmp_path, 1)[-1]["participants"] == num_ues, f"{num_ues} UEs")

    launcher.child("ue1").send_signal(signal.SIGSTOP)
    launcher.says("Going on without ue1")
    await_a_round_of(3)
    launcher.child("ue1").send_signal(signal.SIGCONT)
    await_a_round_of(4)
    launcher.child("ue2").kill()
    launcher.says("Going on without ue2. The process of ue2 has died")
    await_a_round_of(3)


def recoded(factor):
    return lambda update, codec: replace(
        update, payload=codec.encode(factor * codec.decode(update.payload), RNG)
    )


@pytest.mark.parametrize(
    ("spoil", "counter"),
    [
        (lambda update, codec: replace(update, payload=update.payload * 100), "rejected"),
        (recoded(np.float32(-1e12)), "bounded"),
    ],
    ids=["long", "huge"],
)
def test_one_faulty_ue_cannot_wreck_the_model(serve, ues, spoil, counter):
    server = serve("--rounds", 60, "--plain-updates")
    join(server.address, ues[0], spoil)
    for path in ues[1:]:
        join(server.address, path)

    summary = server.result()

    assert summary[counter] >= 55
    assert summary["test"]["gain"] > 0.95


def test_repeated_and_unasked_updates_are_never_counted(serve, ues, tmp_path):
    def run(copies):
        server = serve("--ues", 1, "--rounds", 5, "--out", tmp_path / str(copies))
        session, outbox = (
            ClientSession(ScriptedUe(ues[0], lambda update, codec: update)),
            queue.SimpleQueue(),
        )
        outbox.put(session.hello())
        with grpc.insecure_channel(server.address) as channel:
            for received in map(
                decode_request, channel.stream_stream(METHOD)(iter(outbox.get, None))
            ):
                answer = session.respond(received)
                for _ in range(copies if received.message.HasField("train") else 1):
                    outbox.put(answer)
            outbox.put(None)
        return server.result()

    once, thrice = run(1), run(3)

    assert (once["rejected"], thrice["rejected"]) == (0, 10)
    assert once["parameters_sha256"] == thrice["parameters_sha256"]


@pytest.fixture
def stray(tmp_path):
    """A file of beam powers, where the other UEs hold channels."""
    np.save(path := tmp_path.parent / f"{tmp_path.name}-stray.npy", RNG.normal(-80, 5, (200, 16)))
    return path


def test_a_stray_first_agent_locks_nobody_out_even_after_a_restart(start, ues, stray, tmp_path):
    address = free_address()
    flags = "--listen", address, "--ues", 2, "--rounds", 3, "--out", tmp_path, "--resume"
    flags += ("--no-report",)
    first = start("server", *flags)
    agent = start("agent", "--server", address, "--data", stray)
    first.says("Waiting for UEs: 1 joined so far; powers of 16 beams")
    first.end()

    server = start("server", *flags)
    server.says("Waiting for UEs: 1 joined so far")
    for path in ues[:2]:
        join(address, path)

    assert server.result()["ues"] == 2
    assert "this run needs channels of 16 antennas" in agent.result(status=2)["error"]


def test_a_server_with_a_bundle_refuses_a_first_agent_that_does_not_fit(serve, ues, tmp_path):
    fedbeam("compile", "--data", ues[0], "--out", bundle := tmp_path.parent / "line.bundle")
    server = serve("--bundle", bundle, "--ues", 1, "--rounds", 3)

    arguments = "--server", server.address, "--data", ues[0], "--steering-sign", "+"
    refusal = fedbeam("agent", *arguments, status=2).stderr
    join(server.address, ues[1])

    assert "has --steering-sign +, but this run has -" in refusal
    assert server.result()["rounds"] == 3
