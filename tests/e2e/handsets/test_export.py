"""`fedbeam export`: what it writes, what it reports and what it refuses."""

import json
import shutil

import numpy as np
import onnx
import pytest
from support import TRAIN, fedbeam, fedbeam_json

from fedbeam import BeamPredictor
from fedbeam.bundle.predictor import as_pairs
from fedbeam.bundle.runtime import open_session
from fedbeam.bundle.variants import round_to_8_bits
from fedbeam.errors import InputError
from fedbeam.run.export import export
from fedbeam.settings.results import ExportSettings

MODELS = ("beamspace", "probe", "measured", "mlp", "flhb")


def exported(model, out, **flags):
    return export(ExportSettings.parse({"model": model, "out": out, **flags}))


@pytest.mark.parametrize("name", MODELS)
def test_8_bits_give_a_smaller_portable_file_that_loses_little(run_of, tmp_path, name):
    plain = exported(run_of(name), tmp_path / "plain.onnx")
    result = exported(run_of(name), tmp_path / "small.onnx", weights="int8", batch_size=1)

    content = (tmp_path / "small.onnx").read_bytes()
    model = onnx.load_from_string(content)
    # This probe model is so small that most of its file is not weights.
    most_share = 0.95 if name == "probe" else 0.85
    assert result["exported_bytes"] == len(content) < most_share * plain["exported_bytes"]
    assert [(s.domain, s.version) for s in model.opset_import] == [("", 18)]
    assert model.ir_version == 8
    assert not any(part in content for part in (b"/tmp", b".onnx", b".py", b"site-packages"))
    assert BeamPredictor(tmp_path / "small.onnx").metadata == BeamPredictor(
        run_of(name)
    ).metadata | {"variant": '{"weights": "int8", "batch_size": 1}'}
    summary = json.loads((run_of(name) / "summary.json").read_text())
    assert result["accuracy"]["exported"]["rows"] == summary["test_rows"]
    assert abs(result["accuracy"]["change"]["gain"]) < 0.02
    assert list(result["mobile_usability"]) == ["NNAPI", "CoreML NeuralNetwork", "CoreML MLProgram"]


@pytest.mark.parametrize("name", MODELS)
def test_a_fixed_batch_changes_no_beam(run_of, rows_for, for_python, tmp_path, name):
    exported(run_of(name), tmp_path / "m.onnx", batch_size=7)
    original, fixed = BeamPredictor(run_of(name)), BeamPredictor(tmp_path / "m.onnx")
    rows = rows_for(original)
    session = open_session((tmp_path / "m.onnx").read_bytes())
    (port,) = session.get_inputs()

    beams = fixed.predict(for_python(rows))
    (own,) = session.run(
        ["beam"], {port.name: rows[:7] if fixed.spec.probes else as_pairs(rows[:7])}
    )

    assert [value.shape[0] for value in (port, *session.get_outputs())] == [7, 7, 7]
    assert beams.tolist() == original.predict(for_python(rows)).tolist()
    assert np.flatnonzero(beams < 0).tolist() == [0, 1, 2]
    assert own.tolist() == beams[:7].tolist()
    assert fixed.predict(rows[:0]).shape == (0,)


def test_rounding_errs_by_half_a_step_of_each_row_at_most():
    weights = np.random.default_rng(0).standard_normal((4, 3, 50)).astype(np.float32)
    weights *= np.float32([1e-6, 0, 1, 1e6])[:, None, None]

    codes, scale = round_to_8_bits(weights)

    half_step = np.abs(weights).max(axis=(1, 2), keepdims=True) / 254
    assert (np.abs(codes * scale - weights) <= 1.001 * half_step).all()


def test_the_report_is_what_evaluate_says_of_both_files(run_of, small_cell, tmp_path):
    run = shutil.copytree(run_of("probe"), tmp_path / "run")
    noise = "--snr-db", 10, "--seed", 3

    result = fedbeam_json(
        "export", run, "--weights", "int8", "--batch-size", 3, "--data", small_cell, *noise
    )

    assert result["out"] == str(run / "model-int8-batch3.onnx")
    before, after = (
        fedbeam_json("evaluate", model, small_cell, *noise)["test"]
        for model in (run, result["out"])
    )
    assert (result["accuracy"]["original"], result["accuracy"]["exported"]) == (before, after)
    assert len(fedbeam_json("predict", result["out"], small_cell)["beams"]) == 2000


def test_a_form_that_loses_accuracy_shows_it(run_of, tmp_path, monkeypatch):
    def round_to_signs(values):
        return -np.sign(values).astype(np.int8), round_to_8_bits(values)[1]

    monkeypatch.setattr("fedbeam.bundle.variants.round_to_8_bits", round_to_signs)

    accuracy = exported(run_of("mlp"), tmp_path / "m.onnx", weights="int8")["accuracy"]

    assert accuracy["change"]["gain"] < -0.3
    assert accuracy["change"]["loss_db"] > 1


def test_a_run_on_synthetic_channels_is_scored_on_its_own_test_rows(tmp_path):
    flags = "--ues", 2, "--rounds", 5, "--in-process"
    summary = fedbeam_json(*TRAIN, *flags, "--out", tmp_path / "run")

    shown = fedbeam("export", tmp_path / "run").stdout

    assert f"On {summary['test_rows']} test rows: held back by the model's own run" in shown


def test_a_model_away_from_its_run_is_exported_and_said_to_be_unmeasured(run_of, tmp_path):
    alone = shutil.copy(run_of("beamspace") / "model.onnx", tmp_path)

    shown = fedbeam("export", alone, "--weights", "int8").stdout
    with_run = exported(alone, tmp_path / "m.onnx", run=run_of("beamspace"))

    assert "Accuracy was NOT measured. Give --data" in shown
    assert (tmp_path / "model-int8.onnx").exists()
    assert with_run["accuracy"]["original"]["gain"] > 0.9


@pytest.mark.parametrize("out", ["model.onnx", "link.onnx", "new/../model.onnx", "."])
def test_no_file_is_overwritten(run_of, tmp_path, out):
    model = tmp_path / "model.onnx"
    model.write_bytes(content := (run_of("beamspace") / "model.onnx").read_bytes())
    (tmp_path / "link.onnx").symlink_to(model)

    with pytest.raises(InputError, match="already exists"):
        exported(model, tmp_path / out, weights="int8")

    assert model.read_bytes() == content


def test_mistakes_are_named_and_leave_no_file(run_of, tmp_path):
    run, out = run_of("beamspace"), tmp_path / "out.onnx"
    exported(run, tmp_path / "small.onnx", weights="int8")
    np.save(tmp_path / "wide.npy", np.ones((40, 32), complex))

    for cause, model, flags in [
        ("itself an export", tmp_path / "small.onnx", {}),
        ("not an ONNX model", tmp_path / "wide.npy", {}),
        ("32", run, {"data": tmp_path / "wide.npy"}),
        ("--batch-size", run, {"batch_size": 0}),
        ("need --data", run, {"rows": "all"}),
    ]:
        with pytest.raises(InputError, match=cause):
            exported(model, out, **flags)
        assert not out.exists()
