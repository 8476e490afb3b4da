"""A table's own names for its beams, from training to prediction."""

import json

import numpy as np
import pandas as pd
import pytest
from support import ROOT, fedbeam, fedbeam_json

import fedbeam as library
from fedbeam.data.fit import check_fit
from fedbeam.data.reading import read_dataset
from fedbeam.data.store import write_dataset
from fedbeam.errors import InputError
from fedbeam.run.federation import gather_federation
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.data import ReadSettings
from fedbeam.wire.serialization import read_shape, shape_message

CASES = ROOT / "tests/unit/data/reading/cases"
NAMES = [*range(1, 14), 61, 62, 63]
OPTIONS = {"ues": 2, "rounds": 40, "in_process": True, "report": False}


@pytest.fixture(scope="module")
def frame():
    table = pd.read_csv(CASES / "probe-columns-by-name/train.csv")
    return table.set_axis([f"sector_{name}" for name in NAMES], axis=1)


@pytest.fixture(scope="module")
def run(frame, tmp_path_factory):
    extras = {"serving_rsrp": -20.0, "speed": 3.0, "label": frame.to_numpy().argmax(axis=1)}
    return library.train(frame.assign(**extras), out=tmp_path_factory.mktemp("named"), **OPTIONS)


def test_the_model_has_the_tables_beams_and_no_other_column(run, frame):
    predictor = run.predictor

    assert json.loads(predictor.metadata["beam_names"]) == NAMES
    indices = predictor.predict(frame.to_numpy())
    assert predictor.predict_names(frame.iloc[:, ::-1]) == [NAMES[index] for index in indices]
    assert library.train(frame, out=run.folder.with_name("next"), init=run, **OPTIONS).summary


def test_probes_are_found_by_name_in_wide_and_long_tables(run, frame, tmp_path):
    predictor = run.predictor
    probes, expected = frame.iloc[:16, predictor.probe_beams], predictor.predict_names(frame[:16])
    probes.iloc[:, ::-1].assign(lat="no fix", lon=None, ue=["", "a"] * 8).to_csv(tmp_path / "a.csv")

    done = fedbeam("predict", run.folder, tmp_path / "a.csv")

    assert done.stdout.split() == list(map(str, expected))
    assert "16 rows: powers of 8 beams (1, 3, 5" in done.stderr
    assert predictor.predict_names(probes.assign(time=range(16)).melt("time")) == expected
    assert predictor.predict_names(probes.set_axis(range(8), axis=1)) == expected
    for other in (frame.iloc[:, :8], frame.set_axis([f"b{k}" for k in range(16)], axis=1)):
        with pytest.raises(InputError, match=r"the given table has the beams .* needs 1, 3, 5"):
            predictor.predict(other)


def test_the_predictor_takes_the_unit_and_the_markers_as_training_does(run, frame):
    predictor, power_db = run.predictor, frame.to_numpy()
    beams, is_missed = predictor.predict(power_db), power_db < -115

    np.testing.assert_array_equal(predictor.predict(10 ** ((power_db + 60) / 10)), beams)
    np.testing.assert_array_equal(predictor.predict(power_db + 125, unit="db"), beams)
    with pytest.raises(InputError, match='unit="linear" or unit="db"'):
        predictor.predict(power_db + 125)
    missed = [predictor.scores(np.where(is_missed, x, power_db)) for x in (-np.inf, np.nan, 255)]
    np.testing.assert_array_equal(missed[1:], [missed[0]] * 2)


def test_a_model_of_unnamed_beams_takes_its_probes_by_their_indices(frame, tmp_path):
    folder = library.train(frame.to_numpy(), out=tmp_path, **OPTIONS).folder
    tables = CASES / "probe-columns-by-name"

    by_name = fedbeam_json("predict", folder, tables / "right_probes.csv")

    assert by_name == fedbeam_json("predict", folder, CASES / "predict-needs-gps-fix/in.csv")
    assert len(by_name["beams"]) == 3
    refusal = fedbeam("predict", folder, tables / "wrong_probes.csv", status=2).stderr
    assert "has the beams 0 to 7" in " ".join(refusal.split())


def test_no_probe_falls_on_a_sector_that_is_never_heard():
    settings = TrainSettings.parse({"data": CASES / "sector-ids-with-gap/padded.csv", "ues": 2})

    rows = gather_federation(settings)[1].rows

    assert rows.beam_names == tuple(map(str, [*range(1, 32), 61, 62, 63]))
    assert np.isfinite(rows.values).all()


def test_names_reach_a_server_through_an_agents_file(tmp_path):
    plain = ReadSettings.parse({})
    rows = read_dataset(CASES / "beams-numbered-from-1/in.csv", plain)
    write_dataset(rows, tmp_path / "ue.npz")

    shape = read_shape(shape_message(read_dataset(tmp_path / "ue.npz", plain).shape))

    assert shape.beam_names == tuple(map(str, range(1, 17)))
    from_0 = read_dataset(CASES / "label-column-joins-beams/in.csv", plain).shape
    with pytest.raises(InputError, match="ue has the beams 0 to 15, but this run has 1 to 16"):
        check_fit(from_0, shape, "ue", "this run")
