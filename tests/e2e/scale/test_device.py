"""The batched torch engine, held to the onnxruntime one."""

import os

import numpy as np
import pytest
from services import logged_rounds
from support import fedbeam

from fedbeam.run import checkpoint
from fedbeam.run.train import train
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation import batched

# Set it to cuda on a machine that has a GPU.
DEVICE = os.environ.get("FEDBEAM_TEST_DEVICE", "cpu")
# Nothing is quantized and SGD is linear in the gradients, so that rounding stays rounding.
EXACT = {"bits": 32, "server_optimizer": "sgd", "rounds": 3, "in_process": True}


def run(out, **settings):
    summary = train(TrainSettings.parse(settings | {"out": out, "report": False}))
    return summary, checkpoint.load_latest(out / "checkpoints").progress.version.parameters


@pytest.mark.parametrize(
    "case",
    [
        {"local_steps": 3, "edges": 2, "participants": 3},
        {"batch_size": 1000},  # Each UE's batch is all its rows, so their sizes differ.
        {"probes": 4, "local_steps": 2, "batch_size": 32, "rate": 0.003},
        {
            "model": "flhb",
            "local_steps": 2,
            "batch_size": 2,
            "rounds": 1,
            "rate": 0.002,
        },  # Dropout.
    ],
    ids=str,
)
def test_torch_moves_the_model_as_onnxruntime_does(case, small_cell, tmp_path, monkeypatch):
    # Room for three of the four UEs, so that a round takes more than one batch.
    monkeypatch.setattr(batched.BatchedTransport, "max_rows", 3 * case.get("batch_size", 16))
    settings = EXACT | case | {"data": small_cell}
    _, unmoved = run(tmp_path / "still", **settings | {"rate": 1e-30, "rounds": 1})
    _, expected = run(tmp_path / "onnx", **settings)

    _, parameters = run(tmp_path / "torch", **settings, device=DEVICE)

    # float32 has 7 digits; the change is some thousand times smaller than the values that it moves.
    assert np.linalg.norm(parameters - expected) < 1e-3 * np.linalg.norm(expected - unmoved)
    losses = [[line["loss"] for line in logged_rounds(tmp_path / n)] for n in ("torch", "onnx")]
    np.testing.assert_allclose(*losses, rtol=1e-4)


def test_updates_are_encoded_as_ever(small_cell, tmp_path):
    settings = {"data": small_cell, "rounds": 10, "in_process": True}
    expected, _ = run(tmp_path / "onnx", **settings)

    summary, _ = run(tmp_path / "torch", **settings, device=DEVICE)

    assert summary["uplink_bytes"] == expected["uplink_bytes"]
    assert summary["test"]["gain"] == pytest.approx(expected["test"]["gain"], abs=0.005)


def test_no_cuda_is_a_clear_error(small_cell, tmp_path):
    job = "train", "--data", small_cell, "--device", "cuda", "--out", tmp_path

    done = fedbeam(*job, status=2, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})

    assert "finds no CUDA device" in done.stderr
    assert not list(tmp_path.iterdir())
