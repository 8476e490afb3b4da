"""Sweeps and simulations on Ray give what one process gives, even if a node is lost."""

import shutil
import tomllib

import numpy as np
from services import free_address, logged_rounds, until
from support import ROOT, TRAIN, fedbeam, fedbeam_json


def test_a_sweep_equals_the_local_one_though_a_node_is_lost(cluster, small_cell, tmp_path):
    data, codebook = shutil.copy(small_cell, cluster.private), cluster.private / "beams.npy"
    np.save(codebook, np.fft.fft(np.eye(16))[:12])
    grid = "sweep", "--data", data, "--codebook", codebook, "--rounds", 20, "--seeds", 1
    grid += "--vary", "rate=0.001,1e30"
    local = fedbeam_json(*grid, "--out", tmp_path)["runs"]

    with cluster.start(*grid, "--out", cluster.private / "sweep") as sweep:
        cluster.lose_node_with("_train_on_node")
        spread = sweep.result()["runs"]

    assert [run["status"] for run in spread] == ["done", "diverged"]
    for key in ("parameters_sha256", "gain", "uplink_bytes", "error"):
        assert [run.get(key) for run in spread] == [run.get(key) for run in local]
    here, there = tmp_path / local[0]["folder"], cluster.private / "sweep" / spread[0]["folder"]
    assert (there / "model.onnx").read_bytes() == (here / "model.onnx").read_bytes()
    assert (there / "figures/by_snr.svg").read_bytes() == (here / "figures/by_snr.svg").read_bytes()
    assert tomllib.loads((there / "run.toml").read_text())["data"] == str(data)


def test_spread_ues_give_the_same_model_though_a_node_is_lost(cluster, hold, small_cell, tmp_path):
    # With --keep the UEs have state of their own, which must outlive their node.
    job = *TRAIN, "--data", small_cell, "--rounds", 20, "--edges", 2, "--keep", 0.1
    local = fedbeam_json(*job, "--in-process", "--out", tmp_path)
    out = cluster.private / "run"

    hold.after_round(10)
    with cluster.start(*job, "--out", out, hold=hold) as run:
        until(lambda: len(logged_rounds(out)) > 3 or run.process.poll())
        cluster.lose_node_with("Shard")
        hold.release()
        spread = run.result()
        assert "Going back to the last checkpoint" in run.log

    assert spread["parameters_sha256"] == local["parameters_sha256"]
    assert spread["test"] == local["test"]
    assert [line["round"] for line in logged_rounds(out)] == list(range(1, 21))


def test_sigterm_ends_a_sweep_and_its_runs_on_the_nodes(cluster, small_cell, tmp_path):
    endless = "sweep", "--data", small_cell, "--rounds", 10**6, "--seeds", 2, "--out", tmp_path
    with cluster.start(*endless) as sweep:
        cluster.await_worker("_train_on_node")

        sweep.process.terminate()

        sweep.result(status=130)
    until(lambda: not cluster.workers("_train_on_node"))


def test_a_python_callers_process_is_left_as_it_was(cluster, small_cell, tmp_path):
    assert cluster.python(ROOT / "tests/caller.py", small_cell, tmp_path) == "[]\n"


def test_an_absent_head_is_named(small_cell, tmp_path):
    address = free_address()

    done = fedbeam("sweep", "--data", small_cell, "--ray", address, "--out", tmp_path, status=2)

    assert f"No Ray head answers at {address}" in done.stderr
