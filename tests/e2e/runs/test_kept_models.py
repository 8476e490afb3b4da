"""Snapshots of a run, and models of few bits."""

import numpy as np
from support import PATIENT, fedbeam_json

from fedbeam.bundle.bundle import Bundle
from fedbeam.run import checkpoint


def test_a_snapshot_is_the_model_of_a_run_that_ends_there(small_cell, tmp_path):
    job = "train", "--data", small_cell, "--in-process", "--no-report"
    fedbeam_json(*job, "--rounds", 7, "--snapshot-every", 3, "--out", tmp_path / "long")
    fedbeam_json(*job, "--rounds", 6, "--out", tmp_path / "short")

    kept = {path.name: path.read_bytes() for path in (tmp_path / "long/snapshots").iterdir()}

    assert kept.keys() == {"3.onnx", "6.onnx"}
    assert kept["3.onnx"] != kept["6.onnx"] == (tmp_path / "short/model.onnx").read_bytes()


def test_ues_train_weights_of_few_bits_on_every_tier(small_cell, tmp_path):
    job = "train", "--data", small_cell, "--no-report", "--edges", 2, "--edge-rounds", 2, *PATIENT
    rounded = "--model", "mlp", "--rounds", 20, "--downlink-weights", "--downlink-bits", 2
    real = fedbeam_json(*job, *rounded, "--out", tmp_path / "real")
    simulated = fedbeam_json(*job, *rounded, "--out", tmp_path / "simulated", "--in-process")

    bundle = Bundle.from_bytes((tmp_path / "real/model.bundle").read_bytes())
    progress = checkpoint.load_latest(tmp_path / "real/checkpoints").progress

    def most_levels(parameters):
        return max(len(np.unique(layer)) for layer in bundle.layers(parameters).values())

    assert real["parameters_sha256"] == simulated["parameters_sha256"]
    assert (
        most_levels(progress.version.parameters) <= 4 < 1000 < most_levels(progress.master_weights)
    )
    assert real["test"]["gain"] > real["untrained"]["gain"] + 0.2
