"""A sweep's grid, its folders and its table."""

import csv

import pytest
from scipy import stats

from fedbeam.errors import InputError
from fedbeam.report.spreadsheet import write_csv
from fedbeam.run.sweep.folder import place_runs
from fedbeam.run.sweep.grid import make_grid
from fedbeam.run.sweep.table import Estimate
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import SweepSettings


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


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
    assert folders({"group_from": "drive"}) != folders({"group_from": "trip"})  # These are columns.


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


def test_a_grid_holds_every_fold_unless_one_is_named():
    def draws(**flags):
        grid = make_grid(SweepSettings.parse({"out": "unused", "seeds": 2} | flags))
        return [[(run.fold, run.seed) for run in cell.runs] for cell in grid]

    every = [(fold, seed) for fold in range(3) for seed in range(2)]

    assert draws(folds=3) == [every]
    assert draws(folds=3, fold=1) == [[(1, 0), (1, 1)]]
    assert draws(vary=["folds=3,default"]) == [every, [(None, 0), (None, 1)]]
    with pytest.raises(InputError, match="100,000 at most"):
        draws(folds=100, seeds=10_000)
    with pytest.raises(InputError, match="bits=3 is no value of a --vary"):
        draws(vary=["bits=2,4"], baseline="bits=3")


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
