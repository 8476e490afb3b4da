"""Wrong input is named, and costs nothing."""

import json
import re

import pytest
from support import TRAIN, fedbeam, fedbeam_json


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["trian"], "Did you mean 'train'?"),
        (["train", "--round", "5"], "--rounds"),
        (["train", "--model", "beamspase"], "Did you mean 'beamspace'?"),
        (["train", "--bits", "9"], "--bits: should be from 1 to 8, or 32"),
        (["train", "--rate", "nan"], "--rate: should be a finite number"),
        (["train", "--target", "gian=0.9"], "'gain'"),
        (["train", "--participants", "9"], "--participants 9 is more than the 8 UEs"),
        (["train", "--data", "cel.npz"], "cel.npz does not exist. Did you mean 'cell.npz'?"),
        (["train", "--data", "cell.npz", "--array", "8x8"], "but --array says 64"),
        (["train", "--data", "cell.npz", "--model", "cnn"], "cannot learn from channels"),
        (["train", "--data", "cell.npz", "--label", "direction"], "--codebook angle"),
        (["train", "--config", "typo.toml"], "'ronds' in typo.toml is not a setting"),
        (["train", "--config", "typo.toml"], "Did you mean 'rounds'?"),
        (["train", "cell.npz"], "A data file goes after --data"),
        (["evaluate", "cell.npz"], "DATA is required"),
        (["evaluate", "run", "--data", "cell.npz"], "Give DATA with no flag"),
        (["job", "submit", "--central"], "--central does not apply to a job"),
        (["agent", "--data", "cell.npz"], "--server is required"),
        (["predict", "cell.npz", "cell.npz"], "cell.npz is not an ONNX model. Give a model.onnx"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_folder_usable(small_cell, tmp_path, arguments, expected):
    (tmp_path / "cell.npz").symlink_to(small_cell)
    (tmp_path / "typo.toml").write_text("ronds = 3\n")

    assert expected in fedbeam(*arguments, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize("flag", ["--ronds", "--rounds"])
def test_a_usage_error_is_json_too(flag):
    assert flag in json.loads(fedbeam(*TRAIN, "--json", flag, status=2).stdout)["error"]


def test_the_help_of_submit_lists_only_what_a_job_takes():
    listed = set(re.findall(r"^  (--[\w-]+)", fedbeam("job", "submit", "--help").stdout, re.M))

    assert {"--data", "--target", "--prefer", "--repeat", "--bundle"} <= listed
    assert not listed & {"--out", "--test", "--central", "--metrics", "--in-process", "--optimizer"}


def test_one_of_anything_is_singular(small_cell, tmp_path):
    flags = "--data", small_cell.parent / "ues/ue0.npz", "--rounds", 1, "--in-process", "--ues", 1

    done = fedbeam(*TRAIN, *flags, "--out", tmp_path)

    assert "1 round in" in done.stdout
    assert not re.search(r"\b1 (rounds|UEs)", done.stdout + done.stderr)


def test_no_run_overwrites_a_folder(small_cell, tmp_path):
    quick = *TRAIN, "--data", small_cell, "--in-process", "--rounds", 2
    first, second = (fedbeam_json(*quick, cwd=tmp_path)["out"] for _ in range(2))
    before = (tmp_path / first / "summary.json").read_bytes()

    assert first != second
    assert "already holds a run" in fedbeam(*quick, "--out", tmp_path / first, status=2).stderr
    assert "is not empty" in fedbeam(*quick, "--out", tmp_path, status=2).stderr
    assert (tmp_path / first / "summary.json").read_bytes() == before


@pytest.mark.parametrize(
    ("rate", "how"),
    [
        (1e3, []),
        (1e38, ["--edges", 2]),
        (1e30, ["--in-process"]),
        (1e3, ["--edges", 2, "--in-process"]),
    ],
)
def test_a_run_that_diverges_says_so_and_exports_nothing(small_cell, tmp_path, how, rate):
    done = fedbeam(*TRAIN, "--data", small_cell, "--rate", rate, "--out", tmp_path, *how, status=1)

    assert "Training diverged" in done.stderr
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    ("rate", "how"),
    [(1e3, ["--in-process"]), (1e30, ["--in-process"]), (1e3, ["--edges", 2, "--in-process"])],
)
def test_so_does_a_run_that_diverges_in_its_last_step(small_cell, tmp_path, how, rate):
    flags = "--data", small_cell, "--model", "mlp", "--rate", rate, "--rounds", 1, *how

    assert "Training diverged" in fedbeam(*TRAIN, *flags, "--out", tmp_path, status=1).stderr
    assert not (tmp_path / "model.onnx").exists()
    assert "Training diverged" in fedbeam(*TRAIN, "--resume", "--out", tmp_path, status=1).stderr


def test_a_refused_resume_names_the_command_or_the_flag(small_cell, tmp_path):
    resume = "--resume", "--out", tmp_path
    fedbeam(*TRAIN, "--data", small_cell, "--rounds", 1, "--in-process", *resume)

    def refusal(*words):
        return fedbeam(*words, *resume, status=2).stderr

    assert "use `fedbeam train --resume`" in refusal("server", "--listen", "127.0.0.1:0")
    assert "was run with no --probes, not --probes 8" in refusal("train", "--probes", 8)
    assert "with no --asynchronous, not --asynchronous." in refusal("train", "--asynchronous")


def test_the_validation_rows_of_a_summary_are_those_that_were_scored(small_cell, tmp_path):
    fedbeam("data", "generate", "--array", 16, "--seed", 5, "--out", held := tmp_path / "held.npz")
    flags = "--data", small_cell, "--validation", held, "--rounds", 1, "--in-process"

    summary = fedbeam_json(*TRAIN, *flags, "--out", tmp_path / "run")

    assert summary["validation_rows"] == summary["validation"]["rows"] > 1000
