import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.data.dataset import Dataset
from fedbeam.data.prepare import require_parts, split_for_agent, split_rows
from fedbeam.data.split import Part
from fedbeam.errors import InputError
from fedbeam.radio.channels import complex_normal
from fedbeam.settings.data import SplitSettings


def channels(num_rows, **columns):
    values = complex_normal((num_rows, 1, 4), np.random.default_rng(0))
    return Dataset(kind="channel", values=values, source="rows", columns=columns)


def by_fold(dataset, num_folds, **flags):
    """Return the parts, as [fold, row]."""
    each = [SplitSettings(folds=num_folds, fold=fold, **flags) for fold in range(num_folds)]
    return np.array([split_rows(dataset, settings).columns["split"] for settings in each])


@given(
    st.sampled_from(["group", "named", "position", "split"]), st.integers(2, 12), st.integers(0, 99)
)
def test_each_row_is_tested_once_whatever_other_rows_there_are(kind, num_folds, seed):
    rng = np.random.default_rng(seed)
    position = rng.uniform(0, 300, (200, 2))
    position[::7] = np.nan
    columns = {
        "group": {"group": rng.integers(30, size=200)},
        "named": {"group": rng.choice(["north", "south", "drive 1", "drive 2", "9" * 40], 200)},
        "position": {"position": position},
        "split": {"split": np.zeros(200, dtype=np.int64)},
    }
    dataset, kept = channels(200, **columns[kind]), rng.choice(200, 1 + seed)

    parts = by_fold(dataset, num_folds, split_seed=seed)
    own = split_for_agent(dataset.take(kept), SplitSettings(folds=num_folds, split_seed=seed))

    np.testing.assert_array_equal((parts == Part.TEST).sum(axis=0), 1)
    np.testing.assert_array_equal(own.columns["split"], parts[0, kept])


@pytest.mark.parametrize("num_folds", [2, 3, 5, 10])
def test_a_fold_is_tested_and_about_a_tenth_validates(num_folds):
    for parts in by_fold(channels(10_000), num_folds):
        shares = np.bincount(parts)[1:] / 10_000

        # Four standard errors of a binomial share, and with three folds a ninth validates.
        np.testing.assert_allclose(shares, [0.1, 1 / num_folds], atol=0.025)


@pytest.mark.parametrize("spelling", ["{}", "scenario6:{}", "drive_{:02}"])
@pytest.mark.parametrize("num_folds", [2, 3, 5])
def test_a_dozen_drives_fill_every_part_of_every_fold(spelling, num_folds):
    dataset = channels(12, group=np.array([spelling.format(n) for n in range(1, 13)]))
    splits = [by_fold(dataset, num_folds, split_seed=seed) for seed in range(10)]

    assert all(set(parts) == set(Part) for split in splits for parts in split)
    assert len({split.tobytes() for split in splits}) > 1


def test_rows_with_no_group_are_held_back_by_squares():
    rng = np.random.default_rng(2)
    squares = rng.integers(10, size=(3000, 2))
    dataset = channels(3000, position=20 * squares + rng.uniform(1, 19, (3000, 2)))

    assert len(np.unique(np.column_stack([squares, *by_fold(dataset, 5)]), axis=0)) == 100


def test_a_site_within_one_square_is_told_to_take_smaller_ones():
    dataset = channels(300, position=np.random.default_rng(2).uniform(1, 9, (300, 2)))
    settings = SplitSettings(folds=5)

    with pytest.raises(InputError, match=r"1 distinct area\..*--test-area-m below 20"):
        require_parts(dataset, split_rows(dataset, settings), set(Part), settings)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"fold": 0}, "needs --folds 2"),
        ({"fold": 5, "folds": 5}, "counted from 0"),
        ({"folds": 5, "test": "other.npz"}, "does not go with --test"),
    ],
)
def test_a_fold_that_does_not_exist_is_refused(flags, cause):
    with pytest.raises(InputError, match=cause):
        SplitSettings.parse(flags)
