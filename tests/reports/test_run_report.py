"""The report that a run leaves, and `fedbeam report RUN`."""

import json
import os
import shutil

import numpy as np
import pytest
from pages import figures, numbers, words
from support import fedbeam, fedbeam_json

from fedbeam.errors import InputError
from fedbeam.learning.work import Scores
from fedbeam.report.runs.writing import make_report
from fedbeam.run.members import MemberLog, add_test_scores
from fedbeam.settings.report import ReportSettings
from fedbeam.tasks.tally import Tally

OF_EVERY_RUN = {"baselines", "by_snr", "each_member", "validation", "training_loss", "bytes"}


def remake(run):
    return make_report(ReportSettings.parse({"runs": [run]}))


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture
def copy(plain_run, tmp_path):
    return shutil.copytree(plain_run, tmp_path / "plain")


def test_the_page_opens_with_the_result_its_baseline_the_split_and_the_noise(plain_run):
    summary, opening = summary_of(plain_run), words(plain_run).partition("Result")[0]

    assert f"reaches {summary['test']['gain']:.1%} of the best" in opening
    assert f"filter, reaches {summary['baselines']['matched_filter']['gain']:.1%}" in opening
    assert summary["split"] in opening
    assert summary["noise"] in opening
    assert figures(plain_run) == OF_EVERY_RUN | {"sum_rate"}
    drawn = [float(row["gain"]) for row in numbers(plain_run, "by_snr") if row["series"] == "model"]
    assert drawn == [band["test"]["gain"] for band in summary["by_snr"].values()]


@pytest.mark.parametrize(("name", "num_ues"), [("plain_run", 4), ("probe_run", 8)])
def test_the_ues_scores_add_up_to_the_runs_even_behind_edges(request, name, num_ues):
    run = request.getfixturevalue(name)
    ues = numbers(run, "members")

    assert sorted(ue["UE"] for ue in ues) == [f"ue{n}" for n in range(num_ues)]
    mean = np.average([float(ue["gain"]) for ue in ues], weights=[int(ue["rows"]) for ue in ues])
    assert mean == pytest.approx(summary_of(run)["test"]["gain"], abs=1e-6)  # Of float32.


def test_the_map_holds_the_test_rows_and_agrees_with_their_score(probe_run):
    summary, dots = summary_of(probe_run), numbers(probe_run, "baseline_loss_map")
    losses = np.array([float(dot["dB lost"]) for dot in dots])

    assert len(dots) == summary["test_rows"]
    # Only the noise is drawn anew, which at 20 dB seldom changes the strongest probe.
    assert losses.mean() == pytest.approx(summary["baselines"]["strongest_probe"]["loss_db"], abs=1)


def test_a_probe_that_is_steered_to_an_angle_is_drawn_there(probe_run, tmp_path):
    run = shutil.copytree(probe_run, tmp_path / "run")
    np.save(run / "probes.npy", np.exp(1j * np.pi * np.arange(64) * np.sin(np.pi / 6))[None] / 8)

    remake(run)

    peak = max(numbers(run, "probes"), key=lambda row: float(row["gain_0"]))
    assert (float(peak["azimuth_deg"]), float(peak["gain_0"])) == pytest.approx((30, 64))


def test_the_folder_alone_gives_the_same_report_again(probe_run, tmp_path):
    result = fedbeam_json("report", probe_run, "--out", tmp_path)

    assert result["runs"] == [{"folder": str(probe_run), "finished": True, "rounds": 12}]
    assert (tmp_path / "report.html").read_bytes() == (probe_run / "report.html").read_bytes()
    assert figures(tmp_path) > OF_EVERY_RUN | {"loss_map", "probes", "tuning"}


def test_a_run_stands_if_its_report_cannot_be_drawn_and_resuming_draws_it(train, tmp_path):
    done = train(tmp_path, env=os.environ | {"MPLBACKEND": "no such backend"})

    assert "The run is finished, but has no report" in done.stderr
    assert summary_of(tmp_path)["rounds"] == 20
    train(tmp_path, "--resume", "--no-report")
    assert not (tmp_path / "report.html").exists()
    (tmp_path / "file").touch()  # Nothing can be made below it, as under a read-only home.
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(tmp_path / "file"))
    train(tmp_path, "--resume", env=os.environ | homes)
    assert "the model reaches" in words(tmp_path)


def test_an_unfinished_run_says_so_until_it_is_finished(train, copy, plain_run):
    (copy / "summary.json").unlink()
    max((copy / "checkpoints").iterdir()).unlink()
    with (copy / "rounds.jsonl").open("a") as log:
        log.write('{"round": 21, "lo')

    remake(copy)
    assert "not finished: its log ends at round 20" in words(copy)
    train(copy, "--resume")

    assert "not finished" not in words(copy)
    assert (copy / "members.jsonl").read_text() == (plain_run / "members.jsonl").read_text()


def test_a_long_run_with_many_ues_gets_a_small_page(copy):
    line = json.loads((copy / "rounds.jsonl").read_text().splitlines()[-1])
    members = {f"ue{n}": Scores({"model": Tally(1000, n, n, n + 1)}, 1) for n in range(1000)}
    member_log, last = MemberLog(copy, 0, "gain"), 20_000
    with (copy / "rounds.jsonl").open("w") as log:
        for number in range(1, last + 1):
            print(json.dumps(line | {"round": number}), file=log)
            member_log.add_validation(number, members, number == last)
    add_test_scores(copy, members, are_edges=False)

    remake(copy)

    assert len((copy / "members.jsonl").read_text().splitlines()) < 100
    assert (copy / "report.html").stat().st_size < 400_000
    assert len(numbers(copy, "members")) == 1000
    total = float(numbers(copy, "costs")[0]["total"])
    assert total == pytest.approx(last * line["costs"]["comp_time"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.toml", "bits = "),
        ("run.toml", "format_version = 2"),
        ("summary.json", '{"format_version": 1, "test": {"gain": "high"}}'),
        ("rounds.jsonl", '{"round": 1}\n'),
        ("rounds.jsonl", ""),
        ("members.jsonl", "[]\n"),
        ("loss_map.npz", "no archive"),
        ("probes.npy", ""),
        ("model.bundle", ""),
    ],
)
def test_a_damaged_file_is_named_and_the_old_report_stays(probe_run, tmp_path, name, content):
    run = shutil.copytree(probe_run, tmp_path / "run")
    (run / name).write_text(content)

    with pytest.raises(InputError, match=name):
        remake(run)
    assert words(run) == words(probe_run)


def test_a_folder_of_runs_is_no_run(plain_run):
    refusal = fedbeam("report", plain_run.parent, status=2).stderr

    assert f"For the runs in it, give {plain_run.parent}/*." in refusal


def test_a_server_names_its_ues_and_has_no_map(start, small_cell, tmp_path):
    flags = "--listen", "127.0.0.1:0", "--ues", 2, "--rounds", 3, "--out", tmp_path
    server = start("server", *flags)
    for number, name in enumerate(["car 1", "bus@2"]):
        data = small_cell.parent / f"ues/ue{number}.npz"
        start("agent", "--server", server.address, "--data", data, "--name", name)
    server.result()

    assert {row["UE"] for row in numbers(tmp_path, "members")} == {"car 1", "bus@2"}
    assert figures(tmp_path) == OF_EVERY_RUN
