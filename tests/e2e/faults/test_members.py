"""UEs that vanish, freeze, crawl or send nonsense."""

import queue
import signal
import time
from dataclasses import replace

import grpc
import numpy as np
import pytest
from scripted import ScriptedUe, join
from services import free_address, logged_rounds, until
from support import fedbeam

from fedbeam.federation.client import ClientSession
from fedbeam.wire.serialization import METHOD, decode_request

ENDLESS = "--rounds", 10**8
RNG = np.random.default_rng(0)


@pytest.fixture
def serve(start, tmp_path):
    return lambda *flags: start(
        "server", "--listen", "127.0.0.1:0", "--ues", 4, "--out", tmp_path, *flags
    )


def next_rounds(folder, count):
    seen = len(logged_rounds(folder))
    until(lambda: len(logged_rounds(folder)) >= seen + count, "more rounds")
    return logged_rounds(folder)[seen:]


def test_agents_may_start_first_leave_and_come_back(start, ues, tmp_path):
    address = free_address()
    agents = [start("agent", "--server", address, "--data", path) for path in ues[:3]]
    agents[0].says("nothing listens")
    start("server", "--listen", address, "--ues", 3, "--out", tmp_path, *ENDLESS)
    next_rounds(tmp_path, 3)

    agents[0].process.kill()
    until(lambda: logged_rounds(tmp_path)[-1]["participants"] == 2, "a round without it")
    for path in (ues[0], ues[3]):
        start("agent", "--server", address, "--data", path)

    until(
        lambda: logged_rounds(tmp_path)[-1]["participants"] == 4, "its return, and the late joiner"
    )
    assert sum(line["late"] for line in logged_rounds(tmp_path)) == 0


@pytest.mark.parametrize(("num_left", "flags"), [(1, []), (0, ["--asynchronous"])])
def test_a_cloud_sees_an_edge_lose_its_ues_and_goes_on_when_they_return(
    serve, start, ues, tmp_path, num_left, flags
):
    cloud = serve("--edge-rounds", 20, *flags, *ENDLESS)
    edge = start("server", "--listen", "127.0.0.1:0", "--parent", cloud.address, *flags)
    agents = [start("agent", "--server", edge.address, "--data", path) for path in ues]
    next_rounds(tmp_path, 3)

    for agent in agents[num_left:]:
        agent.process.kill()
    cloud.says(rf"Waiting for .* \({num_left} connected\)")
    for path in ues[num_left:]:
        start("agent", "--server", edge.address, "--data", path)

    next_rounds(tmp_path, 3)
    until(lambda: logged_rounds(tmp_path)[-1]["connected"] == 4, "their return")
    assert sum(line["rejected"] for line in logged_rounds(tmp_path)) == 0


@pytest.mark.parametrize("edges", [0, 2])
def test_a_frozen_agent_costs_one_deadline_and_catches_up(start, small_cell, tmp_path, edges):
    flags = "--min-deadline-s", 4, "--edges", edges, *ENDLESS
    launcher = start("train", "--data", small_cell, "--out", tmp_path, *flags)
    launcher.says("Round ")
    next_rounds(tmp_path, 30)

    launcher.child("ue1").send_signal(signal.SIGSTOP)
    launcher.says("Going on without ue1")
    without = next_rounds(tmp_path, 50)
    launcher.child("ue1").send_signal(signal.SIGCONT)

    assert {line["participants"] for line in without[2:]} == {3}
    until(lambda: logged_rounds(tmp_path)[-1]["participants"] == 4, "its return")
    assert sum(line["late"] for line in logged_rounds(tmp_path)) == 1


def test_below_quorum_train_says_for_whom_and_gives_up_resumable(start, small_cell, tmp_path):
    launcher = start("train", "--data", small_cell, "--out", tmp_path, "--patience-s", 8, *ENDLESS)
    launcher.says("Round ")

    for name in ("ue0", "ue2", "ue3"):
        launcher.child(name).kill()

    assert "waiting for ue0, ue2, ue3" in launcher.result(status=1)["error"]
    assert "Waiting for ue0, ue2, ue3" in launcher.log
    done = len(logged_rounds(tmp_path))
    resumed = start("train", "--resume", "--out", tmp_path, "--patience-s", 120)
    assert resumed.says(r"Round (\d+)/") == str(done + 1)


def test_a_name_is_refused_while_its_holder_answers_and_taken_over_when_not(start, serve, ues):
    server = serve()
    arguments = "agent", "--server", server.address, "--data", ues[0]
    first = start(*arguments)
    server.says("ue0 has joined")

    assert "Another agent is connected under the name 'ue0'" in fedbeam(*arguments, status=2).stderr
    first.process.send_signal(signal.SIGSTOP)
    start(*arguments)

    assert server.says(r"(?s)ue0 is silent.*ue0 has joined")


def recoded(factor):
    return lambda update, codec: replace(
        update, payload=codec.encode(factor * codec.decode(update.payload), RNG)
    )


@pytest.mark.parametrize(
    ("spoil", "counter"),
    [
        (recoded(np.float32(np.nan)), "rejected"),
        (lambda update, codec: replace(update, payload=update.payload[:-1]), "rejected"),
        (lambda update, codec: replace(update, payload=update.payload * 100), "rejected"),
        (lambda update, codec: replace(update, step_length=1e9), "rejected"),
        (recoded(np.float32(-1e12)), "bounded"),
        (lambda update, codec: replace(update, num_rows=10**12), "bounded"),
    ],
    ids=["nan", "short", "long", "step", "huge", "rows"],
)
def test_one_faulty_ue_cannot_wreck_the_model(serve, ues, spoil, counter):
    server = serve("--rounds", 60)
    join(server.address, ues[0], spoil)
    for path in ues[1:]:
        join(server.address, path)

    summary = server.result()

    assert summary[counter] >= 55
    assert summary["test"]["gain"] > 0.95


def test_an_agent_whose_copy_differs_fetches_the_whole_model(start, ues, tmp_path):
    def run(name, drift):
        server = start(
            "server", "--listen", "127.0.0.1:0", "--ues", 1, "--rounds", 9, "--out", tmp_path / name
        )
        session, turns = None, []

        def spoil(update, codec):
            turns.append(update)
            if len(turns) == 4:
                held = session._version
                session._version = replace(held, parameters=held.parameters + np.float32(drift))
            return update

        session = join(server.address, ues[0], spoil)
        return server.result(), server.log

    (clean, _), (drifted, log) = run("clean", 0), run("drifted", 0.5)

    assert log.count("ue0's copy of the model differs") == 1
    assert drifted["parameters_sha256"] == clean["parameters_sha256"]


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


@pytest.mark.parametrize("flags", [["--spares", 1, "--participants", 3], ["--asynchronous"]])
def test_spares_and_asynchronous_rounds_do_not_wait_for_a_straggler(serve, ues, flags):
    turns = []

    def crawl(update, codec):
        turns.append(time.sleep(1))
        return update

    server = serve("--rounds", 100, *flags)
    join(server.address, ues[0], crawl)
    for path in ues[1:]:
        join(server.address, path)

    summary = server.result()

    assert 1 <= len(turns) < 50
    assert summary["test"]["gain"] > 0.97
    assert summary["test"]["ues"] == 4


@pytest.fixture
def stray(tmp_path):
    """A file of beam powers, where the other UEs hold channels."""
    np.save(path := tmp_path.parent / f"{tmp_path.name}-stray.npy", RNG.normal(-80, 5, (200, 16)))
    return path


def test_a_stray_first_agent_locks_nobody_out_even_after_a_restart(start, ues, stray, tmp_path):
    address = free_address()
    flags = "--listen", address, "--ues", 2, "--rounds", 3, "--out", tmp_path, "--resume"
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
