"""The report that a run leaves, and `fedbeam report RUN`."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from pages import figures, numbers, words
from support import fedbeam, fedbeam_json
from version1 import FROZEN

from fedbeam import train as train_in_python
from fedbeam.errors import InputError
from fedbeam.learning.metrics import Metrics
from fedbeam.report.writing import make_report
from fedbeam.run.client_scores import ClientScoreLog, add_test_scores
from fedbeam.settings.results import ReportSettings
from fedbeam.tasks.metrics import MetricSums
from fedbeam_tools.tables import show_summary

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


def test_the_first_picture_has_every_method_and_the_table_counts_a_cells_probes(probe_run):
    summary, points = summary_of(probe_run), numbers(probe_run, "curves")
    test, table = summary["test"], {row["method"]: row for row in numbers(probe_run, "results")}

    drawn = [[float(value) for value in list(point.values())[1:]] for point in points]
    assert drawn[:2] == [[8, test["loss_db"]], [11, test["top3_loss_db"]]]
    assert {point["series"] for point in points} == table.keys()
    assert [table[name]["probes for 10 UEs"] for name in ("model", "tree of 4s")] == ["8", "84"]
    assert test["top1"] <= test["within_1db"] <= test["within_3db"]


def test_the_map_holds_squares_from_its_own_corner_and_agrees_with_the_score(probe_run):
    summary, squares = summary_of(probe_run), numbers(probe_run, "loss_map")
    stored = dict(np.load(probe_run / "loss_map.npz"))
    corners = np.array([[float(each[key]) for key in ("x_m", "y_m")] for each in squares])

    assert corners.min(axis=0).tolist() == [0, 0]
    assert not (corners % stored["side_m"]).any()
    assert stored["num_rows"].min() >= 5
    assert 0.75 * summary["test_rows"] <= stored["num_rows"].sum() <= summary["test_rows"]
    lost = stored["loss_db"][stored["methods"].tolist().index("strongest_probe")]
    # A row's loss deviates by about 12 dB, and up to a quarter of the 150 rows are left out.
    expected = summary["baselines"]["strongest_probe"]["loss_db"]
    assert np.average(lost, weights=stored["num_rows"]) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize("owner", ["group", "ue", "position"])
def test_no_square_rests_on_one_user_and_no_gps_fix_is_passed_on(small_cell, tmp_path, owner):
    """A crowd shares one street. 3 km away, one user has a third of all rows."""
    channels, rng = np.load(small_cell)["h"][:1800], np.random.default_rng(0)
    is_loner = np.arange(1800) % 3 == 0
    metres = rng.uniform(0, 40, (1800, 2))
    metres[is_loner] = 3000 + metres[is_loner] * (owner != "position")
    users = np.where(is_loner, 9, rng.integers(9, size=1800))
    rows = {owner: users} | {"h": channels, "position": metres / 111_320 + (33.42, -111.93)}
    rows["split"] = rng.integers(3, size=1800)

    train_in_python(rows, out=tmp_path, rounds=2, in_process=True)

    squares = numbers(tmp_path, "loss_map")
    assert 0 < max(float(each["y_m"]) + float(each["side_m"]) for each in squares) <= 100
    passed_on = (tmp_path / "figures/loss_map.csv").read_text() + words(tmp_path)
    assert not re.search(r"33\.4[24]\d{3}|111\.9\d{3}", passed_on)


def test_an_older_runs_map_of_single_rows_is_not_passed_on(tmp_path):
    run = shutil.copytree(FROZEN / "runs/own", tmp_path / "own")
    (run / "figures").mkdir()
    (run / "figures/loss_map.csv").write_text("x,y\n33.4,-111.9\n")

    remake(run)

    assert not list(run.glob("figures/*loss_map*"))
    assert "There is no map" in words(run)


def test_the_page_and_the_printed_result_lead_with_the_ues_that_they_leave_out(copy, capsys):
    summary = summary_of(copy) | {"missing_ues": ["ue1", "van <b>"], "num_missing_ues": 3}
    (copy / "summary.json").write_text(json.dumps(summary))

    remake(copy)
    show_summary(summary)

    told = "INCOMPLETE: the scores leave out 3 UEs: ue1, van <b>, 1 more."
    assert capsys.readouterr().out.startswith(told)
    assert 0 < words(copy).index(told) < words(copy).index("the model reaches")


def test_modelled_transmission_time_is_in_seconds(plain_run):
    units = {row["cost"]: row["unit"] for row in numbers(plain_run, "costs")}

    assert units["transmission time"] == "s"


def test_a_stopped_run_leaves_a_page(small_cell, tmp_path):
    def stop(line, _):
        if line["round"] == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_in_python(small_cell, out=tmp_path, in_process=True, on_round=stop)

    assert "This run is not finished" in words(tmp_path)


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
    assert figures(tmp_path) > OF_EVERY_RUN - {"baselines"} | {
        "curves",
        "loss_map",
        "probes",
        "tuning",
    }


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
    members = {f"ue{n}": Metrics({"model": MetricSums(1000, n, n, n + 1)}, 1) for n in range(1000)}
    member_log, last = ClientScoreLog(copy, 0, "gain"), 20_000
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
