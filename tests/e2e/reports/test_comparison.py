"""`fedbeam report RUN RUN...`."""

import json
import shutil

import pytest
from pages import figures, numbers, words
from support import fedbeam, fedbeam_json

from fedbeam.errors import InputError
from fedbeam.report.writing import make_report
from fedbeam.settings.results import ReportSettings


def compare(*runs, out):
    make_report(ReportSettings.parse({"runs": runs, "out": out}))
    return words(out)


def test_runs_are_overlaid_with_their_baselines_and_the_settings_that_differ(
    train, plain_run, tmp_path
):
    train(other := tmp_path / "faster", "--rate", 0.002, "--no-report")

    result = fedbeam_json("report", plain_run, other, cwd=tmp_path)

    out = (tmp_path / result["report"]).parent
    assert "On the same test rows" in words(out)
    settings = numbers(out, "settings")
    assert [row["rate"] for row in settings] == ["0.001", "0.002"]
    assert "bits" not in settings[0]
    assert "rate 0.002" in settings[1]["run"]
    assert {row["series"] for row in numbers(out, "by_round")} == {row["run"] for row in settings}
    row, summary = numbers(out, "results")[1], json.loads((other / "summary.json").read_text())
    assert float(row["gain"]) == summary["test"]["gain"]
    assert float(row["its score"]) == summary["baselines"]["matched_filter"]["gain"]


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ({"noise": "SNR 0 dB in every row"}, "their noise differs"),
        ({"missing_ues": ["ue0"], "num_missing_ues": 1}, "some leave out UEs"),
        ({"test_sha256": "other"}, "their test rows differ"),
        ({"test_sha256": None}, "nothing shows that their test rows are the same"),
    ],
)
def test_runs_that_were_scored_differently_are_not_ranked(plain_run, tmp_path, change, doubt):
    other = shutil.copytree(plain_run, tmp_path / "plain")
    summary = json.loads((other / "summary.json").read_text())
    (other / "summary.json").write_text(json.dumps(summary | change))

    text = compare(plain_run, other, out=tmp_path / "out")

    assert doubt in text
    assert "On the same test rows" not in text
    labels = [row["run"] for row in numbers(tmp_path / "out", "results")]
    assert labels == [str(plain_run), str(other)]


def test_runs_on_different_problems_share_no_table_or_figure(plain_run, probe_run, tmp_path):
    text = compare(plain_run, probe_run, out=tmp_path)

    assert "2 different problems" in text
    assert len(numbers(tmp_path, "1_results")) == len(numbers(tmp_path, "2_results")) == 1
    assert not figures(tmp_path)


def test_a_diverged_run_is_listed_with_no_score(plain_run, tmp_path):
    fedbeam("train", "--rate", 1000, "--in-process", "--out", tmp_path / "wild", status=1)

    compare(plain_run, tmp_path / "wild", out=tmp_path / "out")

    assert "This run is not finished" in words(tmp_path / "wild")
    row = numbers(tmp_path / "out", "2_results")[0]
    assert row == {"run": "wild", "rounds": "1", "remark": "unfinished"}


def test_a_comparison_overwrites_nothing(plain_run, probe_run):
    before = words(plain_run)

    with pytest.raises(InputError, match="not an empty folder"):
        compare(plain_run, probe_run, out=plain_run)
    assert words(plain_run) == before
