import shutil

import numpy as np
import pytest
from support import fedbeam

from fedbeam import BeamPredictor
from fedbeam.errors import InputError
from fedbeam.evaluation import evaluate as evaluation
from fedbeam.evaluation import pooled
from fedbeam.evaluation.evaluate import evaluate, score_model
from fedbeam.settings.results import EvaluateSettings


def scored(model, data, **flags):
    return evaluate(EvaluateSettings.parse({"model": model, "data": data, **flags}))


def test_the_training_file_is_scored_on_the_runs_own_test_rows(measured):
    out, summary, data = measured

    result = scored(out, data, power_unit="db")

    assert result["test"]["rows"] == summary["test_rows"]
    assert result["test"]["loss_db"] == pytest.approx(summary["test"]["loss_db"], rel=1e-5)
    assert result["reference_rows"] == summary["train_rows"]


def test_training_rows_are_found_among_new_ones(measured, powers_db, tmp_path):
    out, summary, _ = measured
    np.savez(tmp_path / "more.npz", power=np.concatenate([powers_db[::-1], powers_db[:40] + 1]))

    result = scored(out, tmp_path / "more.npz", power_unit="db")

    assert result["test"]["rows"] == summary["test_rows"] + 40
    assert "INCLUDING" in scored(out, tmp_path / "more.npz", power_unit="db", rows="all")["split"]


def test_scores_on_a_new_file_are_those_of_its_predictions(measured, powers_db, tmp_path):
    rows = powers_db + np.random.default_rng(0).normal(0, 1, powers_db.shape).astype(np.float32)
    np.savez(tmp_path / "new.npz", power=rows)

    result = scored(measured[0], tmp_path / "new.npz", power_unit="db")

    ranked = np.argsort(-BeamPredictor(measured[0]).scores(rows))[:, :3]
    lost_db = rows.max(axis=1, keepdims=True) - np.take_along_axis(rows, ranked, axis=1)
    expected = {
        "rows": len(rows),
        "top1": (lost_db[:, 0] == 0).mean(),
        "gain": (10 ** (-lost_db[:, 0] / 10)).mean(),
        "loss_db": lost_db[:, 0].mean(),
        "top3_loss_db": lost_db.min(axis=1).mean(),
    }
    assert {key: result["test"][key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert "nearest_neighbours" not in result["baselines"]


def test_neighbours_are_never_fitted_on_the_scored_rows(measured):
    out, _, data = measured

    result = scored(out, data, power_unit="db", rows="all", reference=data)

    assert result["reference_rows"] == 0


def test_neighbours_take_a_bounded_sample(measured, monkeypatch):
    monkeypatch.setattr(pooled, "MAX_SCORED_ROWS", 20)
    monkeypatch.setattr(pooled, "MAX_REFERENCE_ROWS", 3)

    result = scored(measured[0], measured[2], power_unit="db")

    assert result["baselines"]["nearest_neighbours"]["rows"] == 20 < result["test"]["rows"]
    assert result["baselines"]["nearest_neighbours"]["gain"] < 0.5


def test_the_table_by_snr_takes_a_bounded_sample(learned, sample, monkeypatch):
    whole = scored(learned[0], sample)
    monkeypatch.setattr(evaluation, "MAX_ROWS_BY_SNR", 500)

    result = scored(learned[0], sample)

    assert result["test"]["rows"] == whole["test"]["rows"] > 500
    assert result["baselines"].keys() == whole["baselines"].keys()
    for band, table in whole["by_snr"].items():
        assert result["by_snr"][band]["test"]["rows"] == 500
        # Four standard errors of a share, at most, over 500 rows.
        assert result["by_snr"][band]["test"]["gain"] == pytest.approx(
            table["test"]["gain"], abs=0.09
        )


def test_a_model_away_from_its_run_says_which_rows_it_took(learned, measured, sample, tmp_path):
    model = shutil.copy(learned[0] / "model.onnx", tmp_path)

    result = score_model(model, sample)

    assert result["test"] == score_model(learned[0], sample)["test"]
    assert "nothing lists the rows" in result["split"]
    with pytest.raises(InputError, match="belongs to another model"):
        scored(model, sample, run=measured[0])


def test_coarser_hardware_costs_gain(learned, sample):
    usual, *coarser = (
        scored(learned[0], sample, report_snr_db=(), **flags)["test"]["gain"]
        for flags in ({}, {"phase_bits": 1}, {"power_step_db": 6}, {"noise_floor_db": -105})
    )

    assert max(coarser) < usual - 0.03


def test_the_central_model_is_the_same_in_train_and_evaluate(quick_run, powers_db):
    out, summary, data = quick_run({"power": powers_db}, power_unit="db", central=True)

    central = scored(out, data, power_unit="db", central=True)["baselines"]["central_model"]

    assert central == summary["baselines"]["central_model"]
    assert central["gain"] > summary["baselines"]["strongest_probe"]["gain"]


def test_a_whole_channel_model_stands_beside_the_matched_filter(quick_run, channels):
    out, _, data = quick_run({"h": channels}, rounds=20)

    printed = fedbeam("evaluate", out, data, "--snr-db", 5).stdout

    for words in ("matched filter", "nearest neighbours", "SNR 5 dB", "By SNR", "Sum rate"):
        assert words in printed


def test_what_cannot_be_scored_is_refused(quick_run, measured, powers_db, tmp_path):
    np.savez(tmp_path / "test.npz", power=powers_db[:50] + 1)
    np.savez(tmp_path / "probes.npz", power=powers_db[:, :8])
    flags = {"power_unit": "db", "rounds": 1, "test": tmp_path / "test.npz"}
    out, _, all_trained_on = quick_run({"power": powers_db}, **flags)

    with pytest.raises(InputError, match="no row that was held back"):
        scored(out, all_trained_on, power_unit="db")
    with pytest.raises(InputError, match="only the probes' powers"):
        scored(measured[0], tmp_path / "probes.npz", power_unit="db")
