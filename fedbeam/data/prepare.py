"""From a file to rows that are ready for training: none blocked, each in its part."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Dataset, DataShape
from fedbeam.data.fit import fitted
from fedbeam.data.reading import read_dataset
from fedbeam.data.split import Keys, Part, balanced_parts, hash_rows, row_keys
from fedbeam.errors import InputError
from fedbeam.ndarrays import IntArray
from fedbeam.settings.reading import ReadSettings
from fedbeam.settings.splitting import SplitSettings

_FOR_DEALING = ("ue", "group", "position")


def without_blocked(dataset: Dataset) -> Dataset:
    blocked = dataset.blocked()
    if blocked.all():
        raise InputError(f"{dataset.source} has no row with a signal.")
    return dataset.take(~blocked) if blocked.any() else dataset


def without_copies(rows: Dataset, held_back: Dataset) -> Dataset:
    is_copy = np.isin(hash_rows(rows.values), hash_rows(held_back.values))
    if is_copy.all():
        raise InputError(f"Every row of {rows.source} is also in {held_back.source}.")
    return rows.take(~is_copy) if is_copy.any() else rows


def read_part(path: Path, settings: ReadSettings, like: DataShape, part: Part) -> Dataset:
    """Read a file that is all validation or all test, in the training data's conventions."""
    # Files of positions and the like belong to the main file's rows.
    flags = ReadSettings.of(settings).given()
    own = ReadSettings.parse(
        {key: v for key, v in flags.items() if not (isinstance(v, Path) and v.is_file())}
    )
    rows = read_dataset(path, own, expect=like)
    rows = without_blocked(fitted(rows, like, "the training data"))
    return rows.with_column("split", np.full(len(rows), part))


def split_rows(
    dataset: Dataset,
    settings: SplitSettings,
    assign: Callable[[Keys], IntArray] = balanced_parts,
) -> Dataset:
    """Leave out blocked rows, add the `split` column unless it is there, and join `--test`."""
    rows = without_blocked(dataset)
    if "split" not in rows.columns or settings.test_area_m:
        rows = rows.with_column("split", assign(row_keys(rows, settings.test_area_m)))
    if settings.test is None:
        return rows
    return _with_test_file(rows, read_part(settings.test, settings, rows.shape, Part.TEST))


def _with_test_file(rows: Dataset, test: Dataset) -> Dataset:
    """The rows' own test part goes to training, and any copy of a test row is left out."""
    if test.values.shape[1:] != rows.values.shape[1:]:
        raise InputError(f"{test.source} and {rows.source} differ in their number of subcarriers.")
    split = rows.columns["split"]
    rows = rows.with_column("split", np.where(split == Part.TEST, Part.TRAIN, split))
    rows = without_copies(rows, test)
    # Some UE has to score each test row, so they borrow the ids and places of other rows.
    borrowed = rows.take(np.arange(len(test)) % len(rows)).columns
    theirs = {name: column for name, column in borrowed.items() if name in _FOR_DEALING} | {
        name: test.columns[name]
        for name in borrowed
        if name not in _FOR_DEALING and name in test.columns
    }
    columns = {name: np.concatenate([rows.columns[name], theirs[name]]) for name in theirs}
    return replace(rows, values=np.concatenate([rows.values, test.values]), columns=columns)
