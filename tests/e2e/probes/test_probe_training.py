import json

import numpy as np
import pytest
from support import SERVER, TRAIN, fedbeam_json, shared

from fedbeam import BeamPredictor
from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import Dataset
from fedbeam.errors import InputError
from fedbeam.learning.model import Model
from fedbeam.radio.probes import in_steps, to_db
from fedbeam.settings.training import UeSettings
from fedbeam.tasks.results import best_unlearned


def test_eight_learned_probes_beat_every_unlearned_method_of_as_few_measurements(learned):
    """Seeds, and processors, give a gain of 0.934 ± 0.007, and 0.984 ± 0.004 of 3.

    The bounds lie five deviations lower. `benchmarks/probes.py` measures the means.
    """
    summary = learned[1]
    test, baselines = summary["test"], summary["baselines"]

    assert test["gain"] > 0.9 > baselines[best_unlearned([summary])]["gain"] + 0.05
    assert test["top3_gain"] > 0.965
    assert {name: (each["measurements"], each["stages"]) for name, each in baselines.items()} == {
        "most_frequent_beam": (0, 0),
        "nearest_neighbours": (8, 1),
        "strongest_probe": (8, 1),
        "random_probes": (8, 1),
        "budget_tree": (8, 5),
        "budget_tree_plus_3": (11, 3),
        "tree_of_4s": (12, 3),
        "binary_tree": (12, 6),
        "two_stage_sweep": (16, 2),
        "exhaustive_sweep": (64, 1),
    }
    assert {scores["rows"] for scores in baselines.values()} == {test["rows"]}
    assert summary["untrained"]["gain"] < 0.1


def test_gain_rises_with_snr(learned):
    by_snr = learned[1]["by_snr"]

    assert by_snr["0"]["test"]["gain"] < by_snr["10"]["test"]["gain"] < by_snr["30"]["test"]["gain"]
    assert by_snr["20"]["test"].items() <= learned[1]["test"].items()


def test_measured_powers_beat_both_baselines_on_held_back_drives(tmp_path):
    data = shared("data/deepsense6g/scenario1_unit1_pwr_60ghz_1-2422.npy")

    summary = fedbeam_json(*TRAIN, "--data", data, "--in-process", "--ues", 4, "--out", tmp_path)

    lost = {name: scores["loss_db"] for name, scores in summary["baselines"].items()}
    # Five seeds lose 0.10 to 0.12 dB less than the neighbours.
    assert summary["test"]["loss_db"] < lost["nearest_neighbours"] < lost["strongest_probe"]
    assert "whole groups" in summary["split"]
    assert summary["by_snr"] == {}


def test_training_measures_probes_as_scoring_does(learned, channels):
    """The graph's own measurement, with its rounding, against numpy's on the same noise."""
    bundle = Bundle.from_bytes((learned[0] / "model.bundle").read_bytes())
    model = Model(bundle, UeSettings.parse({"phase_bits": 3, "power_step_db": 2}))
    rng = np.random.default_rng(0)
    parameters = rng.normal(0, 0.3, bundle.manifest.num_parameters).astype(np.float32)
    batch = model.task.batch(Dataset(kind="channel", values=channels[:32, None], source=""), rng)

    loss, gradient = model.runtime.gradient(parameters, batch, rng)

    channel, noise = (batch[name][:, 0] @ [1, 1j] for name in ("channel", "noise"))
    received = channel @ model.task.probes(bundle.layers(parameters)).conj().T + noise
    power_db = in_steps(to_db(np.abs(received) ** 2) + batch["level_db"], 2)
    scores = model.runtime.scores(parameters, {"power_db": power_db}).astype(np.float64)
    log_shares = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    assert loss == pytest.approx(-(batch["target"] * log_shares).sum(axis=1).mean(), rel=1e-4)
    assert bundle.layers(gradient)["phases"].any()


def test_coarse_hardware_trains_alike_over_grpc_and_in_process(quick_run, channels):
    flags = {"probes": 8, "phase_bits": 2, "power_step_db": 2, "noise_floor_db": -121}
    out, here, _ = quick_run({"h": channels}, **flags)
    _, apart, _ = quick_run({"h": channels}, **flags, in_process=False)

    assert here["parameters_sha256"] == apart["parameters_sha256"]
    assert here["noise"] == "one noise floor at -121 dB, 2-bit phases, 2 dB steps"
    assert sum(band["test"]["rows"] for band in here["by_snr"].values()) == here["test"]["rows"]
    # Five seeds give 3.5 to 3.8 times as much.
    assert here["test"]["gain"] > 2 * here["baselines"]["strongest_probe"]["gain"]
    np.testing.assert_allclose((8 * np.load(out / "probes.npy")) ** 4, 1, atol=1e-4)


def test_a_lone_server_reports_the_sweeps_under_a_noise_floor(start, channels, tmp_path):
    np.savez(tmp_path / "ue.npz", h=channels)
    flags = ["--ues", 1, "--probes", 8, "--noise-floor-db", -121, "--rounds", 5]
    server = start(*SERVER, "--out", tmp_path / "run", *flags)

    fedbeam_json("agent", "--server", server.address, "--data", tmp_path / "ue.npz")

    bands = server.result()["by_snr"]
    swept = [bands[band]["baselines"]["two_stage_sweep"] for band in ("below 0", "20 to 30")]
    assert swept[0]["gain"] < 0.9 < swept[1]["gain"]


def test_learned_probes_on_a_planar_wideband_array(quick_run):
    rng = np.random.default_rng(0)
    across, up = np.exp(1j * np.pi * rng.uniform(-1, 1, (2, 600, 1)) * np.arange(4))
    delays = np.exp(2j * np.pi * rng.random((600, 1)) * np.arange(12))
    rows = np.einsum("rs,ru,ra->rsua", delays, up, across).reshape(600, 12, 16)

    flags = {"probes": 4, "rounds": 200, "array": "4x4", "axes": "row,subcarrier,antenna"}
    out, summary, _ = quick_run({"h": rows}, **flags)

    # Six seeds lead by 0.37 to 0.39. After only 60 rounds, they lead by anything from 0.1 to 0.4.
    assert summary["test"]["gain"] > summary["baselines"]["strongest_probe"]["gain"] + 0.2
    assert np.load(out / "probes.npy").shape == (4, 16)


def test_a_subset_of_a_users_codebook_is_scored_from_the_model_alone(quick_run, channels, tmp_path):
    codebook = np.exp(1j * np.pi * np.linspace(-0.9, 0.9, 48)[:, None] * np.arange(64)) / 8
    np.save(tmp_path / "beams.npy", codebook)
    out, _, data = quick_run(
        {"h": channels}, probes=12, probe_kind="subset", codebook=tmp_path / "beams.npy"
    )
    model = (out / "model.onnx").rename(tmp_path / "model.onnx")
    predictor = BeamPredictor(model)

    result = fedbeam_json("evaluate", model, data, "--rows", "all", "--snr-db", 200)

    power = np.abs(channels @ codebook.conj().T) ** 2
    beams = predictor.predict(to_db(power))
    assert json.loads(predictor.metadata["probe_beams"]) == list(range(1, 48, 4))
    assert result["test"]["top1"] == pytest.approx((beams == power.argmax(1)).mean(), abs=0.005)


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("h", {"probes": 65}, "more than the 64 beams"),
        ("h", {"probes": 8, "model": "mlp"}, "takes no probes"),
        ("h", {"phase_bits": 2}, "--phase-bits does not apply"),
        ("power", {"probe_kind": "learned"}, "needs channels"),
        ("power", {"snr_db": 5}, "--snr-db does not apply"),
        ("power", {"beams": "32"}, "has powers of 64"),
    ],
)
def test_settings_that_cannot_apply_are_refused(quick_run, channels, kind, flags, message):
    with pytest.raises(InputError, match=message):
        quick_run({kind: channels if kind == "h" else np.abs(channels)}, **flags)
