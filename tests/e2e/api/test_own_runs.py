"""A user's file through the commands: train, compile, --bundle, --init and --resume."""

import json
import os
import shutil

import numpy as np
import pytest
from support import PATIENT, ROOT, SERVER, TRAIN, fedbeam, fedbeam_json

from fedbeam import BeamPredictor
from fedbeam.run.bundles import read_bundle

QUICK = "--in-process", "--rounds", 3


@pytest.fixture(scope="module")
def run(small_cell, tmp_path_factory):
    """The example on learned probes, from a config beside it. Its file is gone afterwards."""
    folder = tmp_path_factory.mktemp("own")
    shutil.copy(ROOT / "examples" / "own_model.py", folder)
    (folder / "job.toml").write_text('model = "own_model.py:build"\nprobes = 6\nrounds = 150\n')
    fedbeam(
        *TRAIN,
        "--config",
        folder / "job.toml",
        "--data",
        small_cell,
        "--in-process",
        "--out",
        folder / "run",
    )
    (folder / "own_model.py").unlink()
    return folder / "run"


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def test_the_example_learns_and_is_exported(run, small_cell):
    summary, predictor = summary_of(run), BeamPredictor(run)

    assert summary["model"] == predictor.spec.model == "custom"
    assert summary["test"]["gain"] > summary["baselines"]["strongest_probe"]["gain"] + 0.2
    beams = predictor.predict([[-np.inf] * 6, [np.nan, *range(-85, -80)], range(-86, -80)])
    assert (beams == -1).tolist() == [True, False, False]


def test_a_run_resumes_without_the_users_file(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints")
    (copy / "summary.json").unlink()

    resumed = fedbeam_json(*TRAIN, "--out", copy, "--resume", "--in-process")

    assert resumed["parameters_sha256"] == summary_of(run)["parameters_sha256"]


def test_a_server_with_no_torch_trains_the_same_model_from_the_bundle(
    run, small_cell, start, tmp_path
):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    bundle = tmp_path / "own.bundle"
    fedbeam("compile", "--bundle", run, "--out", bundle, env=env)
    flags = "--bundle", bundle, "--ues", 4, "--rounds", 150, "--out", tmp_path / "served"
    server = start(*SERVER, *PATIENT, *flags, env=env)
    for path in small_cell.parent.glob("ues/*.npz"):
        start("agent", "--server", server.address, "--data", path, env=env)

    assert server.result()["parameters_sha256"] == summary_of(run)["parameters_sha256"]


def test_the_example_loss_trains_a_built_in_model(small_cell, tmp_path):
    loss = f"{ROOT}/examples/own_loss.py:loss"
    flags = "--data", small_cell, "--in-process", "--out"

    own = fedbeam_json(*TRAIN, "--loss", loss, *flags, tmp_path / "own")
    usual = fedbeam_json(*TRAIN, *flags, tmp_path / "usual")

    assert (own["model"], own["untrained"]) == ("beamspace", usual["untrained"])
    assert own["parameters_sha256"] != usual["parameters_sha256"]
    assert own["test"]["gain"] > 0.97 * own["baselines"]["matched_filter"]["gain"]
    assert read_bundle(tmp_path / "own").manifest.columns == set()


def test_init_starts_where_the_run_ended(run, small_cell, tmp_path):
    summary = fedbeam_json(*TRAIN, "--data", small_cell, "--init", run, "--out", tmp_path, *QUICK)

    assert summary["untrained"] == summary_of(run)["validation"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--init", "RUN", "--array", 32], "channels of 32 antennas, but the model of"),
        (["--init", "RUN", "--data", "CELL", "--probes", 4], "--probes is 4, but"),
        (["--init", "RUN", "--data", "CELL", "--model", "probe"], "has --model custom"),
        (["--bundle", "RUN", "--data", "CELL", "--beams", 64], "--beams is 64, but"),
        (["--bundle", "RUN", "--data", "CELL", "--device", "cpu"], "only the built-in models"),
        (["--bundle", "CELL"], "bundle cannot be read"),
        (["--model", "absent.py:build"], "absent.py does not exist"),
        (["--model", "custom"], "FILE.py:FUNCTION"),
        (["--loss", "mse"], "your own loss, as FILE.py:FUNCTION"),
        (["--bundle", "RUN", "--data", "CELL", "--loss", "mine.py"], "has the cross-entropy"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(flags, message, run, small_cell, tmp_path):
    flags = [{"RUN": run, "CELL": small_cell}.get(flag, flag) for flag in flags]

    assert message in fedbeam(*TRAIN, *flags, "--out", tmp_path, status=2).stderr
    assert not any(tmp_path.iterdir())


def test_compile_shows_the_users_line_and_writes_nothing(tmp_path):
    (tmp_path / "helper.py").write_text("def width(shape):\n    return shape[3]\n")
    (tmp_path / "mine.py").write_text(
        "import helper\ndef make(shape, n):\n    helper.width(shape)\n"
    )
    flags = "--model", f"{tmp_path}/mine.py:make", "--array", "4x8", "--out", tmp_path / "out"

    said = fedbeam("compile", *flags, status=2, env=os.environ).stderr

    assert "rows of (2, 4, 8) and 32 classes fails: IndexError" in said
    assert "helper.py, line 2: return shape[3]" in said
    assert not (tmp_path / "out").exists()
