"""`fedbeam sweep` on local processes."""

import csv
import hashlib
import shutil
import signal
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from services import is_alive, logged_rounds, until
from support import fedbeam, fedbeam_json

from fedbeam.errors import DivergedError, InputError
from fedbeam.report.spreadsheet import write_csv
from fedbeam.run.sweep.folder import place_runs
from fedbeam.run.sweep.runs import run_all
from fedbeam.run.sweep.sweep import make_grid
from fedbeam.run.sweep.table import Estimate
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import StudySettings, SweepSettings
from fedbeam_tools.reproduce.study import run_study


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_grid_gives_the_means_of_single_runs_and_shows_what_diverged(small_cell, tmp_path):
    out, common = tmp_path / "sweep", ("--data", small_cell, "--rounds", 12)

    done = fedbeam("sweep", *common, "--vary", "rate=0.001,1e30", "--seeds", 2, "--out", out)

    single = fedbeam_json(
        "train", *common, "--in-process", "--rate", 0.001, "--seed", 1, "--out", tmp_path / "one"
    )
    runs, (good, bad) = read_csv(out / "runs.csv"), read_csv(out / "table.csv")
    assert [run["status"] for run in runs] == ["done", "done", "diverged", "diverged"]
    assert runs[1]["parameters_sha256"] == single["parameters_sha256"]
    assert float(good["gain"]) == pytest.approx(np.mean([float(run["gain"]) for run in runs[:2]]))
    assert (out / runs[0]["folder"] / "report.html").exists()
    assert good["baseline"] == "matched_filter"
    assert (bad["set_rate"], bad["done"], bad["diverged"], bad["gain"]) == ("1e30", "0", "2", "")
    assert "2 diverged" in done.stdout
    assert "4/4, 0:00:00 left" in done.stderr
    assert "2 diverged" in "".join(ElementTree.parse(out / "plot.svg").getroot().itertext())
    assert "add --resume" in fedbeam("sweep", *common, "--out", out, status=2).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process(start, small_cell, tmp_path, stop):
    sweep = start("sweep", "--data", small_cell, "--rounds", 10**6, "--seeds", 1, "--out", tmp_path)
    until(lambda: any(logged_rounds(run) for run in tmp_path.glob("runs/*")))
    workers = sweep.process.children(recursive=True)

    sweep.process.send_signal(stop)

    sweep.result(status=130 if stop == signal.SIGINT else -stop)
    assert workers
    until(lambda: not any(map(is_alive, workers)))


def test_a_killed_run_harms_no_other_and_resumes(start, small_cell, tmp_path):
    sweep = start(
        *("sweep", "--data", small_cell, "--vary", "rounds=400,2"),
        *("--seeds", 1, "--workers", 1, "--out", tmp_path),
    )
    until(lambda: any(logged_rounds(run) for run in tmp_path.glob("runs/*")))
    sweep.process.children()[0].kill()
    first = sweep.result()["runs"]

    second = fedbeam_json("sweep", "--out", tmp_path, "--resume")["runs"]

    assert [run["status"] for run in first] == ["failed", "done"]
    assert "killed by signal 9" in first[0]["error"]
    assert [run["rounds"] for run in second] == [400, 2]
    assert second[1] == first[1]  # To the microsecond of its train_seconds: it was not run again.


def test_changed_data_is_not_taken_for_a_finished_run(small_cell, tmp_path):
    (data := tmp_path / "cell.npz").write_bytes(small_cell.read_bytes())
    runs = [TrainSettings.parse({"data": data, "rounds": 1})]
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


def test_a_runs_folder_follows_its_settings_and_the_content_of_its_files(tmp_path):
    def folders(*runs):
        return [each.folder for each in place_runs([*map(TrainSettings.parse, runs)], tmp_path)]

    for name, content in {"a": "same", "b": "same", "c": "other"}.items():
        (tmp_path / f"{name}.py").write_text(content)
    a, b, c = ({"model": f"{tmp_path / name}.py:build"} for name in "abc")

    assert folders(a) == folders(b) != folders(c)
    assert folders(a) != folders({"model": f"{tmp_path}/a.py:other"})
    assert folders(a) != folders(a | {"seed": 1})
    # Side by side, two copies are told apart: each may import other files.
    assert len(set(folders(a, b))) == 2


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
    runs = {n: TrainSettings.parse({"data": small_cell, "rounds": 1, "seed": n}) for n in (0, 1)}

    outcomes = run_study(StudySettings.parse({"out": tmp_path}), runs)

    assert [each.status for each in outcomes.values()] == ["done", "done"]
    assert len(hashed) == 1


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (["bitz=2,4"], "Did you mean 'bits'"),
        (["bits"], "a setting and values"),
        (["bits=2,9"], "from 1 to 8"),
        (["bits=2", "bits=4"], "twice"),
        (["seed=1,2"], "--seeds"),
    ],
)
def test_a_wrong_grid_is_refused_by_name(vary, message):
    with pytest.raises(InputError, match=message):
        make_grid(SweepSettings.parse({"out": "unused", "vary": vary}))


def test_a_grid_holds_every_combination_with_every_seed():
    vary = ["train-snr-db=0,10;20", "bits=2,4,8"]

    grid = make_grid(SweepSettings.parse({"out": "unused", "vary": vary, "seed": 5, "seeds": 2}))

    assert [(run.train_snr_db, run.bits, run.seed) for cell in grid for run in cell.runs] == [
        (snr, bits, seed) for snr in ((0, 10), (20,)) for bits in (2, 4, 8) for seed in (5, 6)
    ]


def test_the_interval_is_students():
    values = [0.91, 0.94, 0.92]

    estimate = Estimate.of(values)

    low, high = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert (estimate.mean, estimate.half_width) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(
        tmp_path / "t.csv", [{"a": "=1+1", "b": "-5", "c": "-5+A1", "d": "x,\n@y", "e": -1.5}]
    )

    assert [*read_csv(tmp_path / "t.csv")[0].values()] == [
        "'=1+1",
        "-5",
        "'-5+A1",
        "x,\n@y",
        "-1.5",
    ]
