"""The main job, as a user runs it."""

import json

import numpy as np
import pytest
from services import logged_rounds
from support import PATIENT, TRAIN, fedbeam, fedbeam_json, shared

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.radio import precoding
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import draw_channels, draw_directions, draw_noise
from fedbeam.radio.codebooks import beam_gain


@pytest.fixture(scope="module")
def paper_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "run"
    return folder, fedbeam_json(*TRAIN, *PATIENT, "--out", folder)


def test_the_default_run_learns_and_fills_its_folder(paper_run):
    folder, summary = paper_run

    assert summary == json.loads((folder / "summary.json").read_text())
    assert (summary["parameters"], summary["test"]["ues"]) == (514, 8)
    assert 60 < summary["rounds"] < 100  # Its validation has stalled before the limit.
    assert summary["untrained"]["top1"] < 0.02
    # Five seeds lie within 0.0013 of the matched filter.
    assert summary["test"]["gain"] > summary["baselines"]["matched_filter"]["gain"] - 0.01
    assert summary["uplink_bytes"] + summary["downlink_bytes"] < 8 * 90_000
    assert summary["bounded"] == summary["late"] == summary["rejected"] == 0
    assert [line["round"] for line in logged_rounds(folder)] == list(
        range(1, summary["rounds"] + 1)
    )


def test_the_model_has_99_percent_of_the_best_beams_sum_rate_on_new_channels(paper_run):
    folder, rng = paper_run[0], np.random.default_rng(99)
    array, codebook = AntennaArray(num_columns=100, sign=-1), np.load(folder / "codebook.npy")
    h = np.stack(
        [draw_channels(array, draw_directions(500, rng, k, 8), rng) for k in range(8)], axis=1
    )
    estimates = (h + draw_noise(np.full(500, 5.0), (8, 100), rng)).reshape(-1, 100)
    predictor = BeamPredictor(folder)

    def rate(beams):
        return precoding.sum_rate(h, precoding.hybrid_precoder(h, codebook[beams]), 10).mean()

    beams = predictor.predict(estimates)
    assert rate(beams.reshape(500, 8)) >= 0.99 * rate(beam_gain(h, codebook).argmax(axis=-1))
    for factor in (1e-9, 1e3 * np.exp(1j)):
        # Rounding may decide a near tie between neighbours in one row of the 4,000.
        assert (predictor.predict(estimates * factor) != beams).sum() <= 1


def test_run_toml_repeats_the_run_in_process_to_the_bit_and_the_byte(paper_run, tmp_path):
    folder, summary = paper_run

    again = fedbeam_json(*TRAIN, "--config", folder / "run.toml", "--in-process", "--out", tmp_path)

    for key in ("parameters_sha256", "uplink_bytes", "downlink_bytes", "costs", "test"):
        assert again[key] == summary[key]
    assert (tmp_path / "model.onnx").read_bytes() == (folder / "model.onnx").read_bytes()


def test_seeds_differ_and_bits_show_in_the_bytes(small_cell, tmp_path):
    def run(*flags):
        out, flags = tmp_path / "-".join(map(str, flags)), (*flags, "--rounds", 100)
        return fedbeam_json(*TRAIN, "--data", small_cell, "--in-process", "--out", out, *flags)

    plain, reseeded, exact = run("--bits", 4), run("--seed", 1), run("--bits", 32)

    assert plain["parameters_sha256"] != reseeded["parameters_sha256"]
    # After their first, 4 UEs make 99 uploads of 176 codes: 4 bytes each, against half a byte.
    saved = exact["uplink_bytes"] - plain["uplink_bytes"]
    assert saved == pytest.approx(4 * 99 * 176 * 3.5, rel=0.02)


@pytest.mark.parametrize(("model", "rounds"), [("mlp", 60), ("flhb", 25)])
def test_the_larger_models_learn_over_grpc(small_cell, tmp_path, model, rounds):
    summary = fedbeam_json(
        *TRAIN, "--data", small_cell, "--model", model, "--rounds", rounds, "--out", tmp_path
    )

    assert summary["untrained"]["top1"] < 0.25  # One beam of 16, but those at endfire are wide.
    assert summary["test"]["top1"] > 0.5  # Seeds give 0.86 to 0.91.


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_the_other_optimizers_learn(small_cell, tmp_path, optimizer):
    flags = "--server-optimizer", optimizer, "--local-steps", 3, "--participants", 2
    summary = fedbeam_json(*TRAIN, "--data", small_cell, "--in-process", "--out", tmp_path, *flags)

    assert summary["test"]["gain"] > 0.98  # Seeds give 0.997 to 1.


def test_the_direction_label_is_what_top1_counts(tmp_path):
    summary = fedbeam_json(*TRAIN, "--label", "direction", "--in-process", "--out", tmp_path)

    # Paths spread over 3° and a beam's angle is 0.5°, so the best beam is rarely the direction's.
    assert summary["baselines"]["best_beam"]["top1"] < 0.15
    assert summary["baselines"]["best_beam"]["gain"] == 1


@pytest.mark.parametrize(
    ("name", "flags", "num_blocked"),
    [("munich_roof_ula64", [], 2206), ("munich_roof_upa8x8", ["--array", "8x8"], 1071)],
)
def test_ray_traced_sites(tmp_path, name, flags, num_blocked):
    path = shared(f"data/sionna/{name}.npz")
    h = np.load(path)["h"]

    summary = fedbeam_json(*TRAIN, "--data", path, "--in-process", "--out", tmp_path, *flags)
    beams = np.array(fedbeam_json("predict", tmp_path / "model.onnx", path)["beams"])

    assert summary["blocked_rows"] == num_blocked
    assert summary["test"]["gain"] >= 0.99  # Seeds give 0.9996 to 1.
    np.testing.assert_array_equal(beams == -1, ~h.any(axis=1))
    spectrum = np.fft.fft2(h.reshape(-1, 8, 8)) if flags else np.fft.fft(h)
    best = np.abs(spectrum).reshape(len(h), 64).argmax(axis=1)
    assert (beams == best)[beams >= 0].mean() > 0.97


def test_own_codebook_and_wideband_rows(tmp_path):
    rng, array = np.random.default_rng(3), AntennaArray(num_columns=16)
    codebook = array.steering(np.linspace(-1, 1, 12)) / 4
    paths = array.steering(rng.uniform(-1, 1, (900, 2)))  # Two paths that fade across the band.
    h = (rng.standard_normal((900, 6, 2, 2)) @ [1, 1j]) @ paths
    np.save(tmp_path / "beams.npy", codebook)
    np.savez(tmp_path / "wide.npz", h=h, axes="row,subcarrier,antenna")

    fedbeam(
        *TRAIN,
        "--data",
        tmp_path / "wide.npz",
        "--in-process",
        "--codebook",
        tmp_path / "beams.npy",
        "--out",
        tmp_path / "run",
    )
    beams = fedbeam_json("predict", tmp_path / "run", tmp_path / "wide.npz")["beams"]

    np.testing.assert_allclose(np.load(tmp_path / "run" / "codebook.npy"), codebook, atol=1e-6)
    power = beam_gain(h, codebook).sum(axis=1)
    assert (power[np.arange(900), beams] / power.max(axis=1)).mean() > 0.98


def test_held_back_rows_cannot_change_the_model(small_cell, tmp_path):
    stored = dict(np.load(small_cell.parent / "ues" / "ue0.npz"))
    hashes = []
    for index in range(2):
        np.savez(tmp_path / f"{index}.npz", **stored)
        flags = "--data", tmp_path / f"{index}.npz", "--ues", 1, "--in-process"
        hashes.append(
            fedbeam_json(*TRAIN, *flags, "--out", tmp_path / str(index))["parameters_sha256"]
        )
        stored["h"][stored["split"] > 0] = stored["h"][stored["split"] > 0][:, ::-1]

    assert hashes[0] == hashes[1]


def test_the_cnn_learns_mnist_over_three_tiers(tmp_path):
    flags = "--ues", 4, "--edges", 2, "--edge-rounds", 2, "--target", "top1=0.8"
    summary = fedbeam_json(*TRAIN, "--data", shared("data/mnist"), "--out", tmp_path, *flags)

    assert (summary["model"], summary["reached_target"], summary["test"]["rows"]) == (
        "cnn",
        True,
        10_000,
    )
    assert summary["untrained"]["top1"] < 0.2 < 0.75 < summary["test"]["top1"]
