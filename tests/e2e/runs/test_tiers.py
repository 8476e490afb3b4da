"""Edges, costs and tuning, on the real engine."""

import re
import urllib.request
from contextlib import suppress
from http.client import HTTPException

import numpy as np
import pytest
from services import free_address, logged_rounds, until
from support import PATIENT, TRAIN, fedbeam_json

from fedbeam.bundle.bundle import Bundle
from fedbeam.learning.model import Model
from fedbeam.run import checkpoint
from fedbeam.run.federation import gather_federation
from fedbeam.run.train import train
from fedbeam.seeds import stream
from fedbeam.settings.commands import TrainSettings

SLOW = "--model", "mlp", "--server-optimizer", "sgd"


def simulate(folder, data, **values):
    return train(
        TrainSettings.parse(
            {"out": folder, "data": data, "in_process": True, "report": False} | values
        )
    )


def test_two_tiers_of_updates_are_averaged_models(small_cell, tmp_path):
    """Federated averaging, written out on models with no updates or step lengths."""
    values = {"model": "mlp", "server_optimizer": "sgd", "rate": 0.1, "bits": 32, "batch_size": 8}
    values |= {"data": small_cell, "edges": 2, "local_steps": 3, "edge_rounds": 2, "rounds": 1}
    settings, federation = gather_federation(TrainSettings.parse(values))
    simulate(tmp_path, **values)
    bundle = Bundle.from_bytes((tmp_path / "model.bundle").read_bytes())
    model = Model(bundle, settings)
    training = {
        ue: np.flatnonzero(rows.columns["split"] == 0) for ue, rows in federation.ues.items()
    }

    def local_model(ue, theta, edge_round):
        rng = stream(0, "train", ue, 1, edge_round)
        for _ in range(3):
            rows = federation.ues[ue].take(
                rng.choice(training[ue], 8, replace=False, shuffle=False)
            )
            theta = theta - 0.1 * model.runtime.gradient(theta, model.task.batch(rows, rng), rng)[1]
        return theta

    def edge_model(ues):
        theta = bundle.first_parameters(0)
        for edge_round in range(2):
            models = [local_model(ue, theta, edge_round) for ue in ues]
            theta = np.average(models, 0, [len(training[ue]) for ue in ues]).astype(np.float32)
        return theta

    groups = federation.edges.values()
    weights = [sum(len(training[ue]) for ue in ues) for ues in groups]
    expected = np.average([edge_model(ues) for ues in groups], 0, weights)
    trained = checkpoint.load_latest(tmp_path / "checkpoints").progress.version.parameters
    assert np.abs(expected - bundle.first_parameters(0)).max() > 1e-2
    np.testing.assert_allclose(trained, expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["hybrid", "local"])
def test_processes_and_simulation_agree_in_every_mode(small_cell, tmp_path, mode):
    """The tests of resuming compare them in the global mode."""
    flags = "--data", small_cell, "--edges", 2, "--edge-rounds", 3, "--local-steps", 2, *SLOW
    tuning = "--tuner", "fedtune", "--prefer", "0,0,0,1", "--tune-mode", mode
    tuning += "--target", "gain=0.9", *PATIENT
    real = fedbeam_json(*TRAIN, *flags, *tuning, "--out", tmp_path / "real")
    simulated = fedbeam_json(*TRAIN, *flags, *tuning, "--out", tmp_path / "sim", "--in-process")

    for key in ("parameters_sha256", "rounds", "costs", "uplink_bytes", "downlink_bytes"):
        assert real[key] == simulated[key]
    assert real["reached_target"]
    assert any(line["local_steps"] != 2 for line in logged_rounds(tmp_path / "real"))


def test_modelled_costs_follow_the_specification_and_the_payload(small_cell, tmp_path):
    values = {
        "edges": 2,
        "participants": 3,
        "local_steps": 5,
        "edge_rounds": 4,
        "rounds": 3,
        "model": "mlp",
    }
    exact = simulate(tmp_path / "32", small_cell, bits=32, batch_size=10, **values)["costs"]
    packed = simulate(tmp_path / "4", small_cell, bits=4, batch_size=10, **values)["costs"]

    assert (exact["comp_time"], exact["comp_load"], exact["trans_load"]) == (600, 1800, 36)
    assert packed["trans_load"] == pytest.approx(36 / 8, rel=0.01)
    assert packed["trans_time"] - 0.3 == pytest.approx((exact["trans_time"] - 0.3) / 8, rel=0.01)


def test_measured_costs_are_samples_and_bytes(small_cell, tmp_path):
    summary = simulate(tmp_path, small_cell, costs="measured", rounds=5, bits=32)

    assert summary["costs_are"] == "measured"
    assert summary["costs"]["comp_load"] == 5 * 4 * 16
    # A masked update has 20 bytes of numbers, and its 170 values are padded to 176.
    assert summary["costs"]["trans_load"] == 5 * 4 * (20 + 4 * 176)
    assert 0 < summary["costs"]["comp_time"] < summary["train_seconds"]


def test_a_thousand_simulated_ues(tmp_path):
    few_scores = {"eval_every": 10, "report_snr_db": ()}
    summary = simulate(
        tmp_path, None, ues=1000, edges=4, participants=50, rows_per_ue=20, rounds=10, **few_scores
    )

    assert summary["ues"] == 1000
    assert summary["test"]["gain"] > 0.97  # Seeds give 0.986 to 0.989.
    # That is 13 teams, and each edge has two teams of five.
    assert all(52 <= line["participants"] <= 60 for line in logged_rounds(tmp_path))


def test_training_outlives_its_optimizer(start, small_cell, tmp_path):
    flags = "--tuner", "fedtune", "--rounds", 10**6, "--max-tuned-local-steps", 3
    launcher = start(*TRAIN, "--data", small_cell, "--out", tmp_path, *flags, *SLOW)
    launcher.says("Round ")

    launcher.child("the optimizer of the server").kill()
    killed_at = len(logged_rounds(tmp_path))

    assert until(lambda: len(logged_rounds(tmp_path)) > killed_at + 50)


def test_a_last_scrape_of_server_and_optimizer_gives_the_summarys_totals(
    start, hold, small_cell, tmp_path
):
    optimizer = start("optimizer", "--listen", "tcp://127.0.0.1:0", "--metrics", "127.0.0.1:0")
    cloud, pages = free_address(), []
    flags = "--edges", 2, "--tuner", "fedtune", "--rounds", 20, "--optimizer", optimizer.address
    flags += "--metrics", cloud, "--out", tmp_path / "site", *PATIENT, *SLOW

    def scrape(address):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError, HTTPException), opener.open(f"http://{address}/metrics") as page:
            pages.append(page.read().decode())
            return pages[-1]

    # A server waits for a last scrape only if it has had a first.
    hold.after_round(1)
    run = start(*TRAIN, "--data", small_cell, *flags, env=hold.env())
    until(lambda: scrape(cloud), "a first scrape")
    hold.release()
    until(lambda: not scrape(cloud), "the server to end")
    summary = run.result()

    totals = summary["costs"] | {
        k: summary[k] for k in ("rounds", "uplink_bytes", "downlink_bytes")
    }
    for page in (pages[-1], scrape(optimizer.says(r"http://(\S+)/metrics"))):
        scraped = dict(re.findall(r'fedbeam_(\w+)_total{run="site"} (\S+)', page))
        assert {name: float(scraped[name]) for name in totals} == pytest.approx(totals, rel=1e-12)
