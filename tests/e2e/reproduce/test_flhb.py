"""The reproduction of Elbir and Coleri, at a size that shows only its bookkeeping."""

import csv
import json
import shutil
import tomllib

import numpy as np
import pytest
from support import fedbeam, only_in_ci

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import DivergedError
from fedbeam.radio import precoding
from fedbeam.radio.codebooks import angle_index
from fedbeam.run.sweep.runs import Outcome
from fedbeam_tools.commands.studies import _show_flhb
from fedbeam_tools.reproduce.flhb import plan
from fedbeam_tools.reproduce.flhb.experiment import reproduce
from fedbeam_tools.reproduce.flhb.plan import Case, Size, all_cases, channels_of, run_of
from fedbeam_tools.reproduce.flhb.report import numbers_sent, write_report
from fedbeam_tools.reproduce.flhb.scores import Findings, score_run
from fedbeam_tools.reproduce.settings import FlhbSettings

TINY = Size(
    num_antennas=21,
    num_beams=16,
    rows_per_ue=2,
    rounds=2,
    batch_size=8,
    bit_widths=(2,),
    array_sizes=(21,),
    num_scored=32,
)

pytestmark = only_in_ci


def run_tiny(out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_QUICK", TINY)
        return reproduce(FlhbSettings.parse({"out": out, "quick": True}))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    out = tmp_path_factory.mktemp("flhb")
    results = run_tiny(out)
    runs = {Case(*(run[key] for key in Case._fields)): run for run in results["runs"]}
    return out, results, runs


def test_the_default_is_the_papers_size_and_rule(tmp_path):
    size = plan.size_of(FlhbSettings.parse({"out": tmp_path}))
    run = run_of(Case("federated"), size, 0, tmp_path)
    rows = channels_of(Case("federated"), size, 0)

    assert size.shrunk() == []
    assert rows.take(rows_of(rows, Part.TRAIN)).values.shape == (8 * 500, 1, 100)
    assert (run.model, run.label, run.beams, run.batch_size) == ("flhb", "direction", "360", 16)
    assert (run.server_optimizer, run.rate, run.momentum) == ("momentum", 0.001, 0.9)
    assert (run.bits, run.keep, run.train_snr_db) == (32, 1, (15, 20, 25))
    assert len(set(all_cases(size))) == len(all_cases(size))


def test_it_says_what_it_shrank(tiny, capsys):
    out, results, _ = tiny

    _show_flhb(results)

    for place in (capsys.readouterr().out, (out / "report.html").read_text()):
        assert "rounds 2 in place of 37,500" in place
    assert not any("learning rate" in line for line in results["shrunk"])


def test_every_figure_is_saved_with_its_numbers(tiny):
    out, _, runs = tiny
    stems = {path.stem for path in (out / "figures").glob("*.svg")}

    with (out / "figures/figure2-scenario1-new.csv").open() as file:
        drawn = [row for row in csv.DictReader(file) if row["series"] == "FLHB, K = 4"]

    assert {stem.split("-")[0] for stem in stems} == {*(f"figure{n}" for n in "23456"), "timing"}
    assert all((out / "figures" / f"{stem}.csv").exists() for stem in stems)
    curve = runs[Case("federated", 1, 4)]["new"]["curve"]
    assert [(int(row["round"]), float(row["accuracy"])) for row in drawn] == [
        (point["round"], point["top1"]) for point in curve
    ]
    assert len(curve) == 2


def test_central_training_has_the_federations_rows_and_batch(tiny):
    out, _, runs = tiny
    central, federated = (
        tomllib.loads((out / runs[Case(method)]["folder"] / "run.toml").read_text())
        for method in ("central", "federated")
    )

    assert central["data"] == federated["data"]
    assert (central["ues"], central["batch_size"]) == (1, 8 * federated["batch_size"])


def test_the_papers_split_scores_the_training_channels(tiny):
    out, _, runs = tiny
    rows, run = channels_of(Case("mlp"), TINY, 0), runs[Case("mlp")]
    predictor = BeamPredictor(out / run["folder"])

    for split, part in (("copies", Part.TRAIN), ("new", Part.TEST)):
        own = rows.take(rows_of(rows, part))
        labels = angle_index(own.columns["direction"], 16)
        clean = np.mean(predictor.predict(own.values[:, 0]) == labels)
        # Noise at 20 dB changes the choice for a few of the 32 rows at most.
        assert run[split]["by_snr"]["20"]["test"]["top1"] == pytest.approx(clean, abs=0.1)
    top1 = {split: run[split]["by_snr"]["20"]["test"]["top1"] for split in ("copies", "new")}
    assert top1["copies"] > top1["new"] + 0.3


def test_beams_are_chosen_once_for_all_link_snrs(tiny, tmp_path, monkeypatch):
    out, _, runs = tiny
    run, calls, somp_beams = runs[Case("default")], [], precoding.somp_beams
    folder = shutil.copytree(out / run["folder"], tmp_path / "run")
    (folder / "paper_scores.json").unlink()
    monkeypatch.setattr(precoding, "somp_beams", lambda *a: calls.append(1) or somp_beams(*a))
    outcome = Outcome(folder, json.loads((folder / "summary.json").read_text()))

    scores = score_run(outcome, channels_of(Case("default"), TINY, 0), 0)

    assert len(calls) == 2  # One for each split.
    rates = [each["somp"] for each in scores["new"]["sum_rate"].values()]
    assert len(rates) == 7
    assert np.all(np.diff(rates) > 0)


def test_the_same_command_trains_nothing_again_after_the_folder_has_moved(tiny, tmp_path):
    out, results = shutil.copytree(tiny[0], tmp_path / "moved"), tiny[1]
    written = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/model.onnx")}

    again = run_tiny(out)

    assert again["runs"] == results["runs"]
    assert {path: path.stat().st_mtime_ns for path in out.glob("runs/*/model.onnx")} == written
    assert json.loads((out / "summary.json").read_text())["format_version"] == 1


def test_another_size_does_not_replace_the_results(tiny):
    done = fedbeam("reproduce", "flhb", "--out", tiny[0], status=2)

    assert "other settings" in done.stderr


def test_a_run_that_diverged_is_shown_as_such(tiny, tmp_path):
    _, results, runs = tiny
    lost = Outcome(tmp_path, error=DivergedError("overflow"))
    scores = score_run(lost, channels_of(Case("federated"), TINY, 0), 0)
    cases = Case("federated"), Case("federated", quantized="weights", bits=2)
    findings = Findings(TINY, runs | dict.fromkeys(cases, scores), results["choice_times_s"])

    write_report(tmp_path, findings)

    assert '"CNN, weights",2,,diverged' in (tmp_path / "figures/figure6-gain-new.csv").read_text()


def test_the_papers_count_gives_its_ratios():
    models, *data = numbers_sent(Findings(Size(array_sizes=(100,)), {}, {})).series

    assert models.y == [18_109_440]
    # The printed ratios are 1% higher: they count a label with each channel.
    ratios = [series.y[0] / models.y[0] for series in data]
    assert ratios == pytest.approx([6.7, 13.4, 20.1], rel=0.015)
