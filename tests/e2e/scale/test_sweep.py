"""`fedbeam sweep` on local processes."""

import csv
import hashlib
import shutil
import signal
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
from services import is_alive, logged_rounds, until
from support import TRAIN, fedbeam, fedbeam_json

from fedbeam.errors import DivergedError, InputError
from fedbeam.run.sweep.folder import place_runs
from fedbeam.run.sweep.runs import run_all
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import StudySettings
from fedbeam_tools.reproduce.study import run_study


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_grid_gives_the_means_of_single_runs_and_shows_what_diverged(small_cell, tmp_path):
    out, common = tmp_path / "sweep", ("--data", small_cell, "--rounds", 12, "--central")

    done = fedbeam(
        "sweep", *common, "--vary", "rate=0.001,1e30", "--seeds", 2, "--workers", 1, "--out", out
    )

    single = fedbeam_json(
        *TRAIN, *common, "--in-process", "--rate", 0.001, "--seed", 1, "--out", tmp_path / "one"
    )
    runs, (good, bad) = read_csv(out / "runs.csv"), read_csv(out / "table.csv")
    assert [run["status"] for run in runs] == ["done", "done", "diverged", "diverged"]
    # The worker had carried out another run before this one.
    assert runs[1]["parameters_sha256"] == single["parameters_sha256"]
    assert float(good["gain"]) == pytest.approx(np.mean([float(run["gain"]) for run in runs[:2]]))
    assert (out / runs[0]["folder"] / "report.html").exists()
    assert good["baseline"] == "matched_filter"
    scored = {row["method"]: row for row in read_csv(out / "scores.csv") if row["seed"] == "1"}
    for method, scores in ({"model": single["test"]} | single["baselines"]).items():
        assert float(scored[method]["loss_db"]) == scores["loss_db"]
    assert "central model" in done.stdout
    assert "central model" in (out / "table.tex").read_text()
    assert (bad["set_rate"], bad["done"], bad["diverged"], bad["gain"]) == ("1e30", "0", "2", "")
    assert "2 diverged" in done.stdout
    assert "4/4, 0:00:00 left" in done.stderr
    assert "2 diverged" in "".join(ElementTree.parse(out / "plot.svg").getroot().itertext())
    assert "add --resume" in fedbeam("sweep", *common, "--out", out, status=2).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process(start, small_cell, tmp_path, stop):
    sweep = start(
        "sweep",
        "--data",
        small_cell,
        "--rounds",
        10**6,
        "--seeds",
        1,
        "--no-report",
        "--out",
        tmp_path,
    )
    until(lambda: any(logged_rounds(run) for run in tmp_path.glob("runs/*")))
    workers = sweep.process.children(recursive=True)

    sweep.process.send_signal(stop)

    sweep.result(status=130 if stop == signal.SIGINT else -stop)
    assert workers
    until(lambda: not any(map(is_alive, workers)))


def test_a_killed_run_harms_no_other_and_resumes(start, hold, small_cell, tmp_path):
    hold.after_round(5)
    sweep = start(
        *("sweep", "--data", small_cell, "--vary", "rounds=20,2"),
        *("--seeds", 1, "--workers", 1, "--no-report", "--out", tmp_path),
        env=hold.env(),
    )
    until(lambda: any(logged_rounds(run) for run in tmp_path.glob("runs/*")))
    sweep.process.children()[0].kill()
    first = sweep.result()["runs"]

    second = fedbeam_json("sweep", "--out", tmp_path, "--resume")["runs"]

    assert [run["status"] for run in first] == ["failed", "done"]
    assert "killed by signal 9" in first[0]["error"]
    assert [run["rounds"] for run in second] == [20, 2]
    assert second[1] == first[1]  # To the microsecond of its train_seconds: it was not run again.


def test_a_worker_takes_further_runs_unless_it_has_run_a_users_code(small_cell, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text("")
    flags = {"data": small_cell, "rounds": 1, "report": False}
    runs = [TrainSettings.parse(flags | more) for more in ({}, {"seed": 1}, {"plugins": [plugin]})]
    before, seen = set(psutil.Process().children()), []

    def note(*_):
        seen.append(set(psutil.Process().children()) - before)

    run_all(runs, tmp_path / "runs", num_workers=1, on_progress=note)

    assert [len(workers) for workers in seen] == [0, 1, 1, 0]
    assert seen[1] == seen[2]


def test_changed_data_is_not_taken_for_a_finished_run(small_cell, tmp_path):
    (data := tmp_path / "cell.npz").write_bytes(small_cell.read_bytes())
    runs = [TrainSettings.parse({"data": data, "rounds": 1, "report": False})]
    assert run_all(runs, tmp_path / "runs")[0].status == "done"

    data.write_bytes(b"no longer data")

    assert isinstance(run_all(runs, tmp_path / "runs")[0].error, InputError)


def test_moved_data_repeats_no_run_and_lets_a_stopped_one_go_on(small_cell, tmp_path):
    def runs(data):
        return [TrainSettings.parse({"data": data, "rounds": n, "report": False}) for n in (1, 3)]

    data = tmp_path / "cell.npz"
    shutil.copy(small_cell, data)
    first = run_all(runs(data), tmp_path / "runs")
    (first[1].folder / "summary.json").unlink()  # As if it was stopped after its last round.

    second = run_all(runs(data.rename(tmp_path / "moved.npz")), tmp_path / "runs")

    assert [(each.folder, each.error) for each in second] == [(each.folder, None) for each in first]
    for old, new in zip(first, second, strict=True):
        assert new.summary["train_seconds"] == old.summary["train_seconds"]


def test_a_run_that_diverges_on_a_ray_node_brings_its_log_home(small_cell, tmp_path):
    """The reproductions read that log. The node's half and the driver's run here in one process."""
    from fedbeam.run.sweep.ray_workers import _keep, _train_on_node, plan, prepare_bundle

    (run,) = place_runs([TrainSettings.parse({"data": small_cell, "rate": 1e3})], tmp_path)
    settings, federation = plan(run.settings)
    bundle = prepare_bundle(settings, federation.rows.shape)

    ending = _keep(settings, *_train_on_node("run", settings, federation, bundle))

    assert isinstance(ending, DivergedError)
    assert logged_rounds(run.folder)[0]["round"] == 1
    assert not (run.folder / "summary.json").exists()


def test_a_reproduction_reads_each_input_file_once(small_cell, tmp_path, monkeypatch):
    hashed, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *a: hashed.append(1) or file_digest(*a))
    runs = {
        n: TrainSettings.parse({"data": small_cell, "rounds": 1, "seed": n, "report": False})
        for n in (0, 1)
    }

    outcomes = run_study(StudySettings.parse({"out": tmp_path}), runs)

    assert [each.status for each in outcomes.values()] == ["done", "done"]
    assert len(hashed) == 1
