"""A sweep's means and paired differences, and its tables as Markdown and LaTeX."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from fedbeam.report.figures import Table
from fedbeam.report.markup import as_latex, as_markdown
from fedbeam.report.spreadsheet import read_csv, write_csv
from fedbeam.run.sweep.sweep import make_report
from fedbeam.run.sweep.table import Trial, estimates
from fedbeam.run.sweep.views import sweep_figures, sweep_tables
from fedbeam.settings.sweep import SweepSettings

SIGNS = st.text("ab1 |\\`*_[]<>&~$@:%#{}^-±'=!()", min_size=1, max_size=8).filter(str.strip)


def results(gain, **baselines):
    def scores(value):
        return {"gain": value, "top1": value, "loss_db": 1 - value, "within_1db": value / 2}

    return {"test": scores(gain), "baselines": {k: scores(v) for k, v in baselines.items()}}


def trial(found, fold=None, seed=0, **values):
    spent = dict.fromkeys(("rounds", "uplink_bytes", "downlink_bytes", "train_seconds"), 1)
    costs = dict.fromkeys(("comp_time", "trans_time", "comp_load", "trans_load"), 1)
    more = spent | {"costs": costs, "reached_target": None, "parameters_sha256": "0"}
    status = "done" if found else "diverged"
    summary = found and found | more
    return Trial(
        values=values, fold=fold, seed=seed, status=status, folder="", error=None, summary=summary
    )


def report(trials, **flags):
    return make_report(SweepSettings.parse({"out": "unused"} | flags), trials)


def interval(test):
    low, high = test.confidence_interval(0.95)
    return pytest.approx(((low + high) / 2, (high - low) / 2))


def test_differences_are_paired_over_folds_after_averaging_their_seeds():
    rng = np.random.default_rng(0)
    tree = rng.uniform(0.4, 0.8, (4, 1)) + rng.normal(0, 0.01, (4, 3))
    model = tree + rng.normal(0.05, 0.01, (4, 3))
    trials = [
        trial(results(model[at], tree=tree[at], central_model=0.9), *at) for at in np.ndindex(4, 3)
    ]

    found = report(trials)

    (row,), methods = found["table"], {row["method"]: row for row in found["methods"]}
    paired = interval(stats.ttest_rel(model.mean(axis=1), tree.mean(axis=1)))
    assert (row["baseline"], row["central_model_gain"]) == ("tree", pytest.approx(0.9))
    assert (row["gain"], row["gain_ci95"]) == interval(stats.ttest_1samp(model.mean(axis=1), 0))
    assert (row["gain_diff"], row["gain_diff_ci95"]) == paired
    assert (methods["tree"]["gain_diff"], methods["tree"]["gain_diff_ci95"]) == paired
    assert methods["central_model"]["within_1db_diff"] == pytest.approx(model.mean() / 2 - 0.45)


def test_intervals_cover_the_truth_when_seeds_share_their_folds_luck():
    rng = np.random.default_rng(0)
    studies = rng.normal(size=(1000, 5, 1)) + 0.2 * rng.normal(size=(1000, 5, 3))

    rows = [estimates({at: {"x": x} for at, x in np.ndenumerate(each)}) for each in studies]

    # Four standard errors. Taking the 15 runs for independent would cover about 70%.
    covered = np.mean([abs(row["x"]) < row["x_ci95"] for row in rows])
    assert covered == pytest.approx(0.95, abs=0.028)


def test_the_seeds_of_the_only_fold_that_finished_give_no_interval():
    trials = [trial(results(0.5 + seed / 10), 0, seed) for seed in range(3)] + [trial(None, 1)]

    (row,) = report(trials)["table"]

    assert (row["gain"], row["gain_ci95"], row["diverged"]) == (pytest.approx(0.6), None, 1)


def test_a_varied_value_as_the_baseline_pairs_the_runs_that_both_have():
    gains = {"8": [0.5, 0.7, None], "2": [0.4, 0.5, 0.9]}
    trials = [
        trial(gain and results(gain), seed=seed, bits=bits)
        for bits in gains
        for seed, gain in enumerate(gains[bits])
    ]

    _, row = report(trials, vary=["bits=8,2"], baseline="bits=8")["table"]

    assert row["baseline"] == "bits=8"
    assert (row["gain_diff"], row["gain_diff_ci95"]) == interval(
        stats.ttest_rel([0.4, 0.5], [0.5, 0.7])
    )


def test_a_baseline_that_no_run_has_is_told(caplog):
    trials = [trial(results(0.5, tree=0.4, central_model=0.6))]

    assert report(trials, baseline="central_model")["table"][0]["gain_diff"] == pytest.approx(-0.1)
    assert not caplog.text
    assert report(trials, baseline="central")["table"][0]["baseline"] == "tree"
    assert "Did you mean 'central_model'" in caplog.text


def test_sites_come_worst_first_beside_training_alone():
    sites = {
        "easy": results(0.9, site_alone=0.8, ue_alone=0.7, tree=0.85),
        "hard": results(0.6, site_alone=0.3, ue_alone=0.2, tree=0.5),
    }
    summary = results(0.8, tree=0.7, site_alone=0.6, ue_alone=0.5) | {"sites": sites}

    found = report([trial(summary, seed=seed) for seed in range(2)], plot="loss_db")

    shown = {table.stem: table.rows for table in sweep_tables(found)}
    assert [(row["site"], row["model - site alone"]) for row in shown["sites"]] == [
        ("hard", "-0.300 ± 0.000"),
        ("easy", "-0.100 ± 0.000"),
    ]
    assert [row["no learning"] for row in shown["sites"]] == ["0.500 ± 0.000", "0.150 ± 0.000"]
    assert [row["ue_alone_gain"] for row in (*found["table"], *found["sites"])] == [0.5, 0.2, 0.7]
    assert [row["site"] for row in found["methods"]] == [None] * 4 + ["hard"] * 4 + ["easy"] * 4
    assert sweep_figures(found)[1].series[0].x == ["hard", "easy"]


def test_a_site_with_no_test_rows_in_one_fold_is_scored_on_the_others():
    folds = [results(0.6, tree=0.5), {"test": None, "baselines": {}}, results(0.8, tree=0.5)]
    summaries = [results(0.8, tree=0.7) | {"sites": {"small": each}} for each in folds]

    (row,) = report([trial(each, fold) for fold, each in enumerate(summaries)])["sites"]

    assert (row["gain"], row["gain_diff"]) == pytest.approx((0.7, 0.2))


@given(SIGNS)
def test_a_name_stays_text_in_markdown(name):
    markdown = as_markdown(Table(stem="", title="title", rows=[{name: name}]))

    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)

    inline = [[(each.type, each.content) for each in t.children] for t in tokens if t.children]
    assert inline[1:] == [[("text", name.strip())]] * 2


@given(SIGNS)
def test_a_name_starts_nothing_in_latex(name):
    lines = as_latex(Table(stem="", title="a\nb", rows=[{name: name}])).splitlines()

    known = r"\\[&%$#_{}]|\\(\^|textbar|textasciitilde|textbackslash)\{\}|\\ensuremath\{[<>]\}"
    for line in (lines[3], lines[5]):
        rest = re.sub(rf"{known}|\$(-|\\pm)\$|^ \{{\}}", "x", line.removesuffix("\\\\"))
        assert not set(rest) & set("\\&%$#_{}^~<>|")
        assert not rest.lstrip().startswith(("[", "*"))


def test_a_sweeps_values_read_back_from_a_spreadsheet(tmp_path):
    rows = [{"set_a": "-5,0", "set_b": "'quoted'", "error": "", "seed": "-1"}]
    write_csv(tmp_path / "runs.csv", rows)

    assert read_csv(tmp_path / "runs.csv") == rows
