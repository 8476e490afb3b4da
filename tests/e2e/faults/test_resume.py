"""Checkpoints, and going on from them."""

import resource
import shutil
import signal

import numpy as np
import pytest
from services import Hold, Service, free_address, logged_rounds, until
from support import PATIENT, SERVER, TRAIN, fedbeam, fedbeam_json

# With a smaller quorum, a resumed server would not wait for agents that are slow to return.
RUN = "--model", "mlp", "--rounds", 40, "--participants", 3, "--batch-size", 4, "--quorum", 1


def rounds_done(folder):
    return len(logged_rounds(folder))


@pytest.fixture(scope="module")
def unbroken(small_cell, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return fedbeam_json(*TRAIN, "--data", small_cell, *RUN, "--in-process", "--out", folder)


@pytest.fixture(scope="module")
def stopped_once(small_cell, tmp_path_factory):
    home = tmp_path_factory.mktemp("stopped")
    (hold := Hold(home / "hold")).after_round(10)
    flags = "--data", small_cell, *RUN, *PATIENT, "--out", home / "run"
    launcher = Service([*TRAIN, *flags, "--json"], env=hold.env())
    try:
        until(lambda: rounds_done(home / "run") > 5)
        launcher.process.terminate()
        launcher.result(status=143)
    finally:
        launcher.end()
    return home / "run"


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """The folder of a run that SIGTERM has stopped part of the way."""
    return shutil.copytree(stopped_once, tmp_path / "run")


def test_killed_at_any_moment_a_run_ends_with_the_unbroken_model(start, hold, small_cell, tmp_path):
    flags = *TRAIN, "--data", small_cell, *RUN, *PATIENT, "--keep", 0.1, "--edges", 2
    flags += "--edge-rounds", 2, "--tuner", "fedtune", "--max-tuned-local-steps", 2
    whole = fedbeam_json(*flags, "--in-process", "--out", tmp_path / "whole")
    for past in (1, 20):
        hold.after_round(past + 15)
        launcher = start(*flags, "--resume", "--out", tmp_path / "run", env=hold.env())
        until(lambda: rounds_done(tmp_path / "run") > past)  # noqa: B023
        launcher.process.kill()
        launcher.process.wait()

    resumed = fedbeam_json(*TRAIN, "--resume", "--out", tmp_path / "run")

    assert resumed["parameters_sha256"] == whole["parameters_sha256"]
    assert resumed["costs"] == whole["costs"]
    assert [line["round"] for line in logged_rounds(tmp_path / "run")] == list(range(1, 41))
    assert len(list((tmp_path / "run" / "checkpoints").iterdir())) == 2
    assert fedbeam_json(*TRAIN, "--resume", "--out", tmp_path / "run") == resumed


def test_agents_outlive_a_server_that_is_killed_and_resumed(start, hold, ues, tmp_path, unbroken):
    address = free_address()
    flags = *SERVER, "--listen", address, "--ues", 4, *RUN, *PATIENT, "--resume", "--out", tmp_path
    agents = [start("agent", "--server", address, "--data", ue) for ue in ues]
    for past, number, status in ((1, signal.SIGKILL, -9), (20, signal.SIGTERM, 0)):
        hold.after_round(past + 15)
        server = start(*flags, env=hold.env())
        until(lambda: rounds_done(tmp_path) > past)  # noqa: B023
        server.process.send_signal(number)
        server.result(status)

    results = [each.result() for each in (start(*flags), *agents)]

    assert {result["parameters_sha256"] for result in results} == {unbroken["parameters_sha256"]}

    # The finished run's model still reaches a UE that comes late, even through an edge.
    start(*flags).says("already finished")
    edge = start("server", "--listen", "127.0.0.1:0", "--parent", address)
    late = start("agent", "--server", edge.address, "--data", ues[0], "--out", tmp_path / "late")
    assert late.result()["parameters_sha256"] == unbroken["parameters_sha256"]
    assert (tmp_path / "late/model.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


def test_a_server_resumes_on_new_rows_but_not_on_other_data(start, small_cell, tmp_path):
    address, data, out = free_address(), tmp_path / "ue.npz", tmp_path / "run"
    flags = *SERVER, "--listen", address, "--ues", 1, "--rounds", 10**8, "--resume", "--out", out
    join, channels = ("agent", "--server", address, "--data", data), np.load(small_cell)["h"]

    def rows_validated_with(num_rows):
        np.savez(data, h=channels[:num_rows])
        server, agent, before = start(*flags), start(*join), rounds_done(out)
        line = until(lambda: next((r for r in logged_rounds(out)[before:] if r["validation"]), 0))
        server.process.terminate()
        server.result()
        agent.process.kill()
        return line["validation"]["rows"]

    assert 2 * rows_validated_with(300) < rows_validated_with(2000)
    np.savez(data, h=channels[..., :8])
    start(*flags)
    assert "this run needs channels of 16" in fedbeam(*join, status=2).stderr


def test_a_damaged_checkpoint_gives_way_to_the_one_before(stopped, unbroken):
    older, newer = sorted((stopped / "checkpoints").iterdir())
    assert newer.stem == f"round-{rounds_done(stopped):010d}"  # SIGTERM has lost no round.
    content = bytearray(newer.read_bytes())
    content[len(content) // 2] ^= 1
    newer.write_bytes(content)
    hopeless = shutil.copytree(stopped, stopped.with_name("hopeless"))
    (hopeless / "checkpoints" / older.name).write_bytes(b"")

    refusal = fedbeam(*TRAIN, "--resume", "--out", hopeless, "--in-process", status=1)
    done = fedbeam(*TRAIN, "--resume", "--out", stopped, "--in-process", "--json")

    assert "Every checkpoint" in refusal.stderr
    assert rounds_done(hopeless) > 5
    assert f"{newer} is damaged" in done.stderr
    assert unbroken["parameters_sha256"] in done.stdout


def test_a_disk_that_fills_keeps_the_last_good_state(stopped, unbroken):
    before = {path: path.read_bytes() for path in (stopped / "checkpoints").iterdir()}

    def no_large_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    flags = *TRAIN, "--resume", "--out", stopped, "--in-process"
    failed = fedbeam(*flags, status=1, preexec_fn=no_large_files)

    assert ".npz cannot be written" in failed.stderr
    assert {path: path.read_bytes() for path in (stopped / "checkpoints").iterdir()} == before
    assert fedbeam_json(*flags)["parameters_sha256"] == unbroken["parameters_sha256"]


def test_resuming_refuses_a_folder_in_use_and_changed_settings_or_data(
    start, small_cell, tmp_path, monkeypatch
):
    monkeypatch.setattr("fedbeam.locks._WAIT_S", 0.1)
    data, folder = shutil.copy(small_cell, tmp_path), tmp_path / "run"
    resume = *TRAIN, "--resume", "--out", folder
    launcher = start(*TRAIN, "--data", data, "--rounds", 10**8, "--out", folder)
    launcher.says("Round ")

    in_use = fedbeam(*resume, status=2).stderr
    launcher.process.terminate()
    launcher.result(status=143)
    changed_setting = fedbeam(*resume, "--bits", 2, status=2).stderr
    stored = dict(np.load(data))
    stored["h"][7, 3] *= 2
    np.savez(data, **stored)

    assert "in use" in in_use
    assert "--bits 4, not --bits 2" in changed_setting
    assert "The data has changed" in fedbeam(*resume, status=2).stderr
