"""What the launcher starts, where it listens, and what it leaves behind."""

import ipaddress
import signal

import numpy as np
import pytest
from services import is_alive, logged_rounds, until
from support import PATIENT, SERVER, TRAIN, fedbeam, fedbeam_json

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.radio.arrays import AntennaArray

ENDLESS = "--rounds", 10**8, "--edges", 2, "--tuner", "fedtune"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_every_process_stays_on_loopback_and_ends_with_the_launcher(
    start, small_cell, tmp_path, number, status
):
    launcher = start(*TRAIN, "--data", small_cell, "--out", tmp_path, *ENDLESS)
    launcher.says("Round ")
    children = launcher.process.children(recursive=True)
    modules = sorted(child.cmdline()[3] for child in children)
    ends = [
        end
        for c in children
        for link in c.net_connections()
        for end in (link.laddr, link.raddr)
        if end
    ]
    hosts = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends}

    launcher.process.send_signal(number)
    launcher.result(status)

    assert modules == ["bs_server"] * 3 + ["edge_optimizer"] + ["ue_agent"] * 5  # One forks four.
    assert {host.is_loopback for host in hosts} == {True}
    until(lambda: not any(map(is_alive, children)), "the children to end")


def test_agents_never_end_before_the_server_of_a_killed_launcher(start, small_cell, tmp_path):
    launcher = start(*TRAIN, "--data", small_cell, "--out", tmp_path, "--rounds", 10**8, *PATIENT)
    launcher.says("Round ")
    server, agent = launcher.child("the server"), launcher.child("ue0")
    # While its pipe is held open, the server has not noticed the launcher's death.
    with open(f"/proc/{server.pid}/fd/0", "wb"):  # noqa: PTH123
        launcher.process.kill()
        launcher.process.wait()
        done = len(logged_rounds(tmp_path))
        until(lambda: len(logged_rounds(tmp_path)) > done + 100)
        assert logged_rounds(tmp_path)[-1]["participants"] == 4

    until(lambda: not any(map(is_alive, (server, agent))), "the children to end")


def test_a_dead_server_ends_the_run(start, small_cell, tmp_path):
    launcher = start(*TRAIN, "--data", small_cell, "--out", tmp_path, "--rounds", 10**8)
    launcher.says("Round ")
    children = launcher.process.children(recursive=True)

    launcher.child("the server").kill()

    assert "killed by signal 9" in launcher.result(status=1)["error"]
    assert not any(map(is_alive, children))


def test_server_and_agents_on_their_own_give_trains_model(start, small_cell, tmp_path):
    server = start(*SERVER, *PATIENT, "--ues", 4, "--out", tmp_path / "run")
    agents = [
        start("agent", "--server", server.address, "--data", path, "--out", tmp_path / path.stem)
        for path in small_cell.parent.glob("ues/*.npz")
    ]

    summary = server.result()
    trained = fedbeam_json(*TRAIN, "--data", small_cell, "--in-process", "--out", tmp_path / "same")

    assert {agent.result()["parameters_sha256"] for agent in agents} == {
        trained["parameters_sha256"]
    }
    assert summary["parameters_sha256"] == trained["parameters_sha256"]
    held = BeamPredictor(tmp_path / "ue2").path.read_bytes()
    assert held == (tmp_path / "run" / "model.onnx").read_bytes()


def test_an_agent_whose_data_does_not_fit_is_refused_by_name(start, ues, tmp_path):
    fedbeam("data", "generate", "--array", 8, "--out", tmp_path / "short.npz")
    server = start(*SERVER, "--ues", 3, "--rounds", 3, "--out", tmp_path / "run")
    join = "agent", "--server", server.address, "--data"
    for path in ues[:2]:  # The data of most UEs decides what the run needs.
        start(*join, path)
    server.says("ue0 has joined")

    short = fedbeam(*join, tmp_path / "short.npz", status=2).stderr
    mirrored = fedbeam(*join, ues[2], "--steering-sign", "+", status=2).stderr
    start(*join, ues[2])

    assert "short holds channels of 8 antennas, but this run needs channels of 16" in short
    assert "ue2 has --steering-sign +, but this run has -" in mirrored
    assert server.result()["rejected"] == 2


def test_a_port_in_use_is_named(start, tmp_path):
    first = start(*SERVER, "--out", tmp_path / "a")

    done = fedbeam("server", "--listen", first.address, "--out", tmp_path / "b", status=1)

    assert f"Cannot listen on {first.address}" in done.stderr


def test_an_agent_checks_an_array_that_only_its_server_states(start, tmp_path):
    angles = np.random.default_rng(0).uniform([[-1], [-0.5]], [[1], [0]], (2, 400))
    np.savez(tmp_path / "ue.npz", h=AntennaArray(num_rows=4, num_columns=16).steering(*angles))
    sign = "--steering-sign", "-"
    server = start(*SERVER, "--ues", 1, "--array", "8x8", *sign, "--out", tmp_path / "run")

    agent = start("agent", "--server", server.address, "--data", tmp_path / "ue.npz", *sign)

    assert "its channels are those of --array 4x16" in agent.result(status=2)["error"]
