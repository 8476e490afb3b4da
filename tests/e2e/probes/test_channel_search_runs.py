"""A search with position, trained by real agents on the Munich sample, and used as in a handset."""

import json

import numpy as np
import pytest
from support import PATIENT, TRAIN, fedbeam, fedbeam_json

from fedbeam import BeamPredictor, InputError

# The manual's page has the same model, which is then compiled only once.
MODEL = "--search", "--use", "position", "--simulation-steps", 200


@pytest.fixture(scope="module")
def run(sample, tmp_path_factory):
    out = tmp_path_factory.mktemp("search")
    brief = "--ues", 4, "--rounds", 40, "--eval-every", 40, "--report-snr-db", 10, *PATIENT
    return out, fedbeam_json(*TRAIN, "--data", sample, *MODEL, *brief, "--out", out)


@pytest.fixture(scope="module")
def users(sample):
    with np.load(sample) as file:
        is_heard = file["h"].any(axis=1)
        return file["h"][is_heard][:60].astype(complex), file["position"][is_heard][:60]


def measuring(channel, offset_db=0):
    return lambda probes: 20 * np.log10(np.abs(probes.conj() @ channel)) + offset_db


def test_the_ues_data_saves_measurements(run):
    _, summary = run
    test, simulated = summary["test"], summary["baselines"]["simulated_model"]
    curve = summary["curves"]["model"]

    assert test["gain"] > 0.9
    assert test["measurements"] < simulated["measurements"] - 1
    assert curve[0]["accept_db"] > curve[-1]["accept_db"]
    assert curve[0]["loss_db"] > curve[-1]["loss_db"]


def test_a_handset_finds_the_beams_that_predict_does_at_any_offset(run, users):
    predictor, (channels, positions) = BeamPredictor(run[0]), users

    found = [predictor.search(measuring(h, 37), x) for h, x in zip(*users, strict=True)]

    beams = np.array([each.beam for each in found])
    assert (beams == predictor.predict(channels, position=positions)).mean() > 0.9
    true_db = 20 * np.log10(np.abs((predictor.codebook[beams].conj() * channels).sum(axis=1))) + 37
    assert np.median(np.abs([each.power_db for each in found] - true_db)) < 2


@pytest.mark.parametrize("shift_m", [np.nan, 5000])
def test_with_a_missing_or_wrong_position_it_measures_more_and_still_finds_beams(
    run, users, shift_m
):
    predictor, (channels, positions) = BeamPredictor(run[0]), users
    power = np.abs(np.fft.fft(channels)) ** 2

    right, wrong = (predictor.outputs(channels, position=positions + x) for x in (0, shift_m))

    assert wrong["num_measurements"].mean() > right["num_measurements"].mean() + 1
    assert (power[np.arange(len(power)), wrong["beam"]] / power.max(axis=1)).mean() > 0.8


def test_a_handset_that_hears_no_probe_falls_back_to_the_sweep(run):
    predictor = BeamPredictor(run[0])

    def only_beam_9(probes):
        return np.where(np.abs(probes.conj() @ predictor.codebook[9]) > 0.999, -120, -np.inf)

    found, nothing = map(predictor.search, (only_beam_9, lambda probes: [-np.inf] * len(probes)))

    assert (found.beam, found.power_db, found.num_stages) == (9, -120, 2)
    assert found.num_measurements > 64
    assert nothing.beam == -1


def test_the_commands_take_the_model(run, sample, tmp_path):
    out, summary = run
    quick = "--report-snr-db", 20, "--accept-db", 4

    hasty = fedbeam_json("evaluate", out, sample, *quick)["test"]
    exported = fedbeam_json("export", out, "--batch-size", 8, "--out", tmp_path / "m.onnx")
    beams = np.array(fedbeam_json("predict", tmp_path / "m.onnx", sample)["beams"])

    assert hasty["measurements"] < summary["test"]["measurements"]
    assert abs(exported["accuracy"]["change"]["gain"]) < 0.02
    assert np.array_equal(beams < 0, ~np.load(sample)["h"].any(axis=1))
    assert json.loads((out / "model.json").read_text()) == BeamPredictor(out).metadata
    refused = fedbeam(
        *TRAIN, "--data", sample, "--init", out, "--probes", 8, status=2, cwd=tmp_path
    )
    assert "--probes is 8" in refused.stderr


@pytest.mark.parametrize("wrong", [{"position": [1]}, {"accept_db": -1}, {"accept_db": "1"}])
def test_wrong_arguments_are_refused_by_name(run, users, wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        BeamPredictor(run[0]).search(measuring(users[0][0]), **wrong)


def test_a_model_of_fixed_probes_answers_in_one_stage(learned, users):
    predictor, channel = BeamPredictor(learned[0]), users[0][0]

    found = predictor.search(measuring(channel))

    assert (found.num_measurements, found.num_stages) == (8, 1)
    assert found.beam == predictor.predict(channel)[0]
