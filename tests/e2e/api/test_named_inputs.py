"""A model with a position, further outputs, batch normalisation and a loss of its own."""

import runpy

import numpy as np
import pytest
import torch
from support import PATIENT, ROOT, fedbeam_json

import fedbeam
from fedbeam.bundle.runtime import Runtime, column_inputs
from fedbeam.bundle.variants import make_variant
from fedbeam.data.split import Part, rows_of
from fedbeam.run.bundles import read_bundle
from fedbeam.run.federation import gather_federation
from fedbeam.settings.commands import TrainSettings

ZOO_FILE = ROOT / "tests/zoo.py"
ZOO = runpy.run_path(ZOO_FILE)
QUICK = {"in_process": True, "report": False}


@pytest.fixture(scope="module")
def arrays(small_cell):
    """Every 50th row has no fix."""
    given, rng = np.load(small_cell), np.random.default_rng(0)
    position = rng.normal([7, -3, 1], [5, 0.1, 1], (len(given["h"]), 3))
    position[::50] = np.nan
    return {"h": given["h"], "position": position, "ue": np.arange(len(position)) ** 2 % 7}


@pytest.fixture(scope="module")
def data(arrays, tmp_path_factory):
    np.savez(path := tmp_path_factory.mktemp("located") / "located.npz", **arrays)
    return path


@pytest.fixture(scope="module")
def run(data):
    """The model comes from a file and the loss from Python."""
    code = {"model": f"{ZOO_FILE}:Located", "loss": ZOO["huge_loss"]}
    out = data.with_name("run")
    return fedbeam.train(data, probes=6, rounds=100, out=out, **QUICK | code)


def test_it_learns_and_a_loss_of_any_scale_or_sign_is_no_divergence(run):
    assert run.test["gain"] > run.baselines["strongest_probe"]["gain"] + 0.2
    assert run.rounds[0]["loss"] < -1e4 < 1e4 < run.rounds[-1]["loss"]


def test_the_manifest_lists_inputs_and_outputs_and_the_runtime_returns_any(run):
    bundle = read_bundle(run.folder)
    inputs = {"power_db": np.zeros((3, 6), "f"), "position": np.ones((3, 2), "f")}
    tables = {"codebook": np.ones((16, 32), "f"), "first_phases": np.ones((6, 16), "f")}
    runtime = Runtime(bundle, tables | dict.fromkeys(["phase_gain", "phase_step"], np.ones(1, "f")))

    outputs = runtime.outputs(bundle.first_parameters(0), inputs, ["size", "mean"])

    assert bundle.manifest.format_version == 2
    assert bundle.manifest.inputs == {"power_db": (6,), "position": (2,)}
    assert bundle.manifest.outputs == {"beam": (), "scores": (16,), "mean": (2,), "size": ()}
    assert {name: x.shape for name, x in outputs.items()} == {"size": (3,), "mean": (3, 2)}


def test_the_state_dict_loads_and_gives_the_exported_outputs(run, arrays, tmp_path):
    module, position = ZOO["Located"]((6,), 16).eval(), arrays["position"][:300]
    power_db = np.random.default_rng(0).uniform(-40, 0, (300, 6))
    (tmp_path / "fixed.onnx").write_bytes(make_variant(run.predictor.path, "float32", 7))

    module.load_state_dict(fedbeam.TrainResult(run.folder).state_dict(), strict=True)

    amplitude = 10 ** ((power_db - power_db.max(1, keepdims=True)) / 20)
    inputs = np.nan_to_num(position[:, :2]), amplitude, np.isfinite(position[:, :1])
    expected = module(*(torch.tensor(x, dtype=torch.float32) for x in inputs))
    for predictor in (run.predictor, fedbeam.BeamPredictor(tmp_path / "fixed.onnx")):
        outputs = predictor.outputs(power_db, position=position)
        assert list(outputs) == ["beam", "scores", "mean", "size"]
        for name, values in expected.items():
            np.testing.assert_allclose(outputs[name], values.detach(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "case",
    [
        {"local_steps": 3},
        {"server_optimizer": "momentum", "rate": 1e-5, "max_norm_ratio": 3},
        {"bits": 1, "keep": 0.05, "downlink_bits": 1, "downlink_keep": 0.05, "local_steps": 4},
        {"downlink_weights": True, "downlink_bits": 2, "edges": 2, "edge_rounds": 2},
    ],
    ids=str,
)
def test_running_statistics_are_averaged_by_rows_however_updates_are_sent(
    case, run, data, tmp_path
):
    # Each batch is all of a UE's rows, so every step sees the same statistics of the positions.
    flags = {"rounds": 3, "batch_size": 9999, "max_share": 1} | QUICK | case
    result = fedbeam.train(data, bundle=run, out=tmp_path, **flags)

    _, federation = gather_federation(TrainSettings.parse({"data": data}))
    training = [ue.take(rows_of(ue, Part.TRAIN)) for ue in federation.ues.values()]
    places = [np.nan_to_num(rows.columns["position"][:, :2]) for rows in training]
    mean = np.concatenate(places).mean(0)
    variance = np.average([x.var(0, ddof=1) for x in places], 0, [*map(len, places)])
    left = 0.9 ** (3 * case.get("local_steps", 1) * case.get("edge_rounds", 1))
    state = result.state_dict()
    np.testing.assert_allclose(state["place.running_mean"], (1 - left) * mean, rtol=1e-4)
    np.testing.assert_allclose(state["place.running_var"], left + (1 - left) * variance, rtol=1e-4)


def test_a_batch_of_one_row_leaves_the_statistics_and_still_trains(run, data, tmp_path):
    result = fedbeam.train(data, init=run, rounds=2, batch_size=1, out=tmp_path, **QUICK)

    before, after = run.state_dict(), result.state_dict()
    assert torch.equal(after["hidden.1.running_var"], before["hidden.1.running_var"])
    assert not torch.equal(after["hidden.0.weight"], before["hidden.0.weight"])


def test_agents_train_the_same_model_and_the_commands_feed_it_positions(
    run, data, arrays, tmp_path
):
    repeat = "--data", data, "--bundle", run.folder, "--rounds", 100, "--no-report", *PATIENT

    deployed = fedbeam_json("train", *repeat, "--out", tmp_path)
    beams = fedbeam_json("predict", tmp_path, data)["beams"]
    scored = fedbeam_json("evaluate", tmp_path, data)

    assert deployed["parameters_sha256"] == run.summary["parameters_sha256"]
    assert beams == run.predictor.predict(arrays["h"], position=arrays["position"]).tolist()
    assert scored["test"]["gain"] == pytest.approx(run.test["gain"], abs=0.05)


def test_the_rows_of_a_test_file_keep_their_own_positions(data, arrays, tmp_path):
    channels, places = arrays["h"][:90] + 1, np.arange(180.0).reshape(90, 2)
    np.savez(tmp_path / "placed.npz", h=channels, position=places)
    np.savez(tmp_path / "unplaced.npz", h=channels)

    for name, expected in {"placed": places, "unplaced": np.nan * places}.items():
        settings = TrainSettings.parse({"data": data, "test": tmp_path / f"{name}.npz"})
        rows = gather_federation(settings)[1].rows
        test = rows.take(rows_of(rows, Part.TEST))
        np.testing.assert_array_equal(column_inputs(test.columns)["position"], expected)


def test_data_without_positions_is_refused_by_name(run, arrays, tmp_path):
    with pytest.raises(fedbeam.InputError, match="has no 'position'"):
        fedbeam.train(arrays["h"], bundle=run, out=tmp_path)
    with pytest.raises(fedbeam.InputError, match="the given test has no 'position'"):
        fedbeam.train(arrays, test=arrays["h"][:99] + 1, bundle=run, out=tmp_path)
    with pytest.raises(fedbeam.InputError, match="takes position, got nothing"):
        run.predictor.predict(arrays["h"])
    with pytest.raises(fedbeam.InputError, match="position should be 2 x 2"):
        run.predictor.predict(arrays["h"][:2], position=arrays["position"])

    assert not list(tmp_path.iterdir())
