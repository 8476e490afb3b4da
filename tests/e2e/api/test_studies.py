"""`fedbeam.evaluate`, `fedbeam.sweep` and `fedbeam.load`, and the worked notebook."""

import ast
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support import ROOT, fedbeam_json, only_in_ci

import fedbeam
from fedbeam.data.split import Part, rows_of
from fedbeam.data.store import write_dataset
from fedbeam.evaluation.evaluate import score_model
from fedbeam.run.federation import stored_federation

QUICK = {"rounds": 12, "report": False}


@pytest.fixture(scope="module")
def sites(channels):
    """Each site has half of the directions."""
    is_left = np.abs(np.fft.fft(channels)).argmax(axis=1) < 32
    return {"h": channels, "site": np.where(is_left, "north", "south_1")}


@pytest.fixture(scope="module")
def run(small_cell, tmp_path_factory):
    return fedbeam.train(small_cell, out=tmp_path_factory.mktemp("run"), in_process=True, **QUICK)


def test_evaluating_arrays_gives_the_commands_scores_as_a_table(run, small_cell, tmp_path):
    result = fedbeam.evaluate(run, dict(np.load(small_cell)), snr_db=0)

    printed = fedbeam_json("evaluate", run.folder, small_cell, "--snr-db", 0)
    methods = {"model": printed["test"]} | printed["baselines"]
    assert result.table["gain"].to_dict() == {name: methods[name]["gain"] for name in methods}
    assert f"{printed['test']['gain']:.3f}" in result.to_latex()
    result.figures["baselines"].save(tmp_path / "gains.pdf")
    assert (tmp_path / "gains.pdf").read_bytes().startswith(b"%PDF")


def test_a_loaded_run_has_its_history_and_the_reports_figures(run):
    loaded = fedbeam.load(run.folder)

    assert loaded.table.loc["model", "gain"] == run.test["gain"]
    assert loaded.history["loss"].to_dict() == {line["round"]: line["loss"] for line in run.rounds}
    assert (
        loaded.history["validation_gain"].dropna().iloc[-1] == run.rounds[-1]["validation"]["gain"]
    )
    assert "Training loss" in loaded.figures["training_loss"]._repr_svg_()


def test_evaluating_needs_none_of_the_extras(run, small_cell):
    code = """
import sys
for name in "pandas tabulate matplotlib jinja2 torch zmq prometheus_client".split():
    sys.modules[name] = None
import fedbeam
print(fedbeam.evaluate(*sys.argv[1:]).test["rows"], fedbeam.load(sys.argv[1]).test["rows"])
fedbeam.load(sys.argv[1]).table
"""
    done = subprocess.run(
        [sys.executable, "-c", code, run.folder, small_cell], capture_output=True, text=True
    )

    assert done.stdout.split() == [str(run.test["rows"])] * 2, done.stderr
    assert "A DataFrame needs the [tables] extra" in done.stderr


def test_each_sites_model_is_tested_at_every_site(sites, tmp_path):
    out = tmp_path / "sweep"

    result = fedbeam.sweep(
        sites, cross_sites=True, folds=2, seeds=1, workers=1, probes=8, ues=4, out=out, **QUICK
    )

    models = result.scores.query("method == 'model'").dropna(subset="site")
    own, other = (result.runs.query("fold == 1")["folder"].iloc[n] for n in (0, 1))
    north = stored_federation(out / own)[1].rows
    write_dataset(north.take(rows_of(north, Part.TEST)), tmp_path / "north.npz")
    expected = score_model(out / other, tmp_path / "north.npz")["test"]["gain"]
    cell = models.query("fold == 1 and set_train_site == 'south_1' and site == 'north'")
    assert cell["gain"].item() == expected
    # Over the folds, each model is tested on every row of each site once.
    counts = np.unique(sites["site"], return_counts=True)[1]
    assert [*models.groupby(["set_train_site", "site"])["rows"].sum()] == [*counts, *counts]
    assert result.to_latex("cross_sites") == (out / "cross_sites.tex").read_text("utf-8")
    assert result.to_latex("cross_sites").count(r"south\_1") == 2
    shutil.rmtree(out / "given_arrays")
    moved = fedbeam.load(out.rename(tmp_path / "moved"))
    pd.testing.assert_frame_equal(moved.sites, pd.read_csv(moved.folder / "sites.csv"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cross_sites": True}, "two or more sites"),
        ({"vary": {"bits": 4}}, "a list of values for 'bits'"),
        ({"vary": {"bits": [4, 9]}}, "from 1 to 8"),
        ({"strategy": fedbeam.Strategy}, "FILE.py:NAME"),
        ({"resume": True}, "resume needs out"),
    ],
)
def test_a_wrong_sweep_is_refused(small_cell, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(fedbeam.InputError, match=cause):
        fedbeam.sweep(small_cell, **arguments)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "neither a run nor a sweep"),
        (["run.toml"], "has not ended"),
        (["sweep.toml"], "has not ended"),
        (["sweep.toml", "runs.csv"], "damaged"),
        (["summary.json", "rounds.jsonl"], "damaged"),
    ],
)
def test_a_folder_with_no_results_is_refused(files, cause, tmp_path):
    for name in files:
        (tmp_path / name).touch()

    with pytest.raises(fedbeam.InputError, match=cause):
        fedbeam.load(tmp_path)


@only_in_ci
def test_the_notebook_runs_and_shows_tables_and_figures(sample, tmp_path, monkeypatch):
    """As Jupyter does, run the cells in turn, and show each last value. Only the sizes shrink."""
    cells = json.loads((ROOT / "examples" / "study.ipynb").read_bytes())["cells"]
    np.savez(tmp_path / sample.name, **{name: rows[:800] for name, rows in np.load(sample).items()})
    monkeypatch.chdir(tmp_path)
    names, shown = {}, []

    for cell in (each for each in cells if each["cell_type"] == "code"):
        statements = ast.parse("".join(cell["source"])).body
        last = statements.pop().value if isinstance(statements[-1], ast.Expr) else None
        exec(compile(ast.Module(statements, []), "cell", "exec"), names)
        shown.append(last and eval(compile(ast.Expression(last), "cell", "eval"), names))
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= {"rounds": 10, "folds": 2, "seeds": 1}

    tables = [each._repr_html_() for each in shown if hasattr(each, "_repr_html_")]
    figures = [ElementTree.fromstring(x._repr_svg_()) for x in shown if hasattr(x, "_repr_svg_")]
    assert len(tables) >= 4
    assert all("<table" in each for each in tables)
    assert len(figures) >= 3
    assert set(names["study"].runs["status"]) == {"done"}
