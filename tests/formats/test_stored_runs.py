"""Run folders, models and bundles of version 1 open, and stopped runs go on as they would have."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import fedbeam_json
from version1 import EXPECTED, assert_same_model, assert_same_run, assert_same_scores, rows_of

import fedbeam

pytestmark = pytest.mark.usefixtures("v1")
RUNS = EXPECTED["runs"]


def count_unseen(run, expected):
    """Return how many of the release's test rows the run has neither trained nor validated on."""
    rows = rows_of(expected["data"])[expected["test_rows"]]
    if expected["data"].endswith(".csv"):
        header = Path(expected["data"]).read_text().splitlines()[0]
        np.savetxt(file := "test.csv", rows, "%.1f", ",", header=header, comments="")
    else:
        np.savez(file := "test.npz", h=rows)
    return fedbeam_json("evaluate", run, file, "--rows", "unseen")["test"]["rows"]


@pytest.mark.parametrize("name", ["groups", "sparse", "tuned", "powers"])
def test_a_stopped_run_ends_with_the_model_and_the_test_rows_that_the_release_gave(name):
    folder, expected = Path("runs", name), RUNS[name]
    earlier = (folder / "rounds.jsonl").read_text()
    trained = []

    fedbeam.train(
        out=folder,
        resume=True,
        report=False,
        on_round=lambda line, _: trained.append(line["round"]),
    )

    assert trained == [5, 6, 7, 8]
    assert (folder / "rounds.jsonl").read_text().startswith(earlier)
    assert_same_run(folder, expected)
    assert count_unseen(folder, expected) == len(expected["test_rows"])


@pytest.mark.parametrize("name", ["channels", "measured", "own"])
def test_resuming_a_finished_run_leaves_its_model_alone(name):
    folder = Path("runs", name)
    model = (folder / "model.onnx").read_bytes()

    result = fedbeam.train(out=folder, resume=True, report=False)

    assert result.summary["parameters_sha256"] == RUNS[name]["summary"]["parameters_sha256"]
    assert (folder / "model.onnx").read_bytes() == model
    assert_same_run(folder, RUNS[name])


@pytest.mark.parametrize("name", ["channels", "measured"])
def test_a_stored_model_predicts_the_same_beams(name):
    """Also where the file numbers its beams from 1: this model has always numbered them from 0."""
    beams = fedbeam_json("predict", f"runs/{name}", RUNS[name]["data"])["beams"]

    assert np.mean(np.array(beams) == RUNS[name]["beams"]) > 0.99  # But for a near tie.


@pytest.mark.parametrize("name", ["channels", "measured"])
def test_a_stored_model_is_evaluated_on_the_rows_that_its_run_held_back(name):
    scores = fedbeam_json("evaluate", f"runs/{name}", RUNS[name]["data"])["test"]

    assert_same_scores(scores, RUNS[name]["evaluated"])


def test_a_snapshot_opens():
    assert_same_model("runs/channels/snapshots/8.onnx", RUNS["channels"])


def test_a_stored_model_is_exported_and_scored_on_its_runs_test_rows():
    result = fedbeam_json("export", "runs/own", "--batch-size", 8, "--out", "fixed.onnx")

    assert_same_scores(result["accuracy"]["original"], RUNS["own"]["evaluated"])
    assert_same_model("fixed.onnx", RUNS["own"])


def test_a_finished_run_gets_its_report():
    fedbeam_json("report", "runs/own", "--out", "page")

    page = Path("page/report.html").read_text()
    assert f"{RUNS['own']['summary']['test']['gain']:.3f}" in page


def test_finished_and_stopped_runs_are_compared():
    names = ["measured", "powers", "tuned", "served"]

    fedbeam_json("report", *(f"runs/{name}" for name in names), "--out", "page")

    page = Path("page/report.html").read_text()
    assert all(name in page for name in names)
    assert f"{RUNS['measured']['summary']['test']['gain']:.3f}" in page


@pytest.mark.parametrize("name", ["channels", "measured", "own"])
def test_init_starts_from_the_stored_model_and_tests_on_no_row_that_it_has_seen(name):
    expected = RUNS[name]
    unmoved = {"rounds": 1, "rate": 1e-9, "ues": 2, "in_process": True, "report": False}

    result = fedbeam.train(expected["data"], init=f"runs/{name}", out="child", **unmoved)

    assert_same_model("child", expected)
    assert 0 < result.test["rows"] <= len(expected["test_rows"])


@pytest.mark.parametrize("name", ["beamspace", "own"])
def test_a_stored_bundle_trains(name):
    flags = {"rounds": 30, "ues": 2, "in_process": True, "report": False}

    fedbeam.train("data/streets.npz", bundle=f"bundles/{name}.bundle", out="new", **flags)

    losses = [
        json.loads(line)["loss"] for line in Path("new/rounds.jsonl").read_text().splitlines()
    ]
    assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:10])


def test_a_stored_run_toml_repeats_its_run_on_the_same_split():
    fedbeam.train(config="runs/own/run.toml", out="again", report=False)

    assert_same_run("again", RUNS["own"])


def test_a_sweep_that_has_moved_goes_on_with_its_runs_and_its_split():
    old_folders = {path.name for path in Path("sweep/runs").iterdir()}

    runs = fedbeam_json("sweep", "--resume", "--out", "sweep", "--no-report")["runs"]

    assert [run["status"] for run in runs] == ["done"] * 4
    assert {Path(run["folder"]).name for run in runs[:3]} == old_folders
    for run, old in zip(runs[:2], EXPECTED["sweep"], strict=False):
        assert (run["folder"], run["train_seconds"]) == (old["folder"], old["train_seconds"])
    # The sweep has the data of the run `channels`. The last run is new, and must be comparable.
    expected = RUNS["channels"]
    for run in runs[2:]:
        folder = Path("sweep", run["folder"])
        summary = json.loads((folder / "summary.json").read_text())
        assert summary["test_rows"] == count_unseen(folder, expected) == len(expected["test_rows"])
