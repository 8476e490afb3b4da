"""The record of the rows that a model has seen, so that it is only ever scored on others."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Keys, Part, hash_rows
from fedbeam.errors import InputError
from fedbeam.files import SETTINGS_FILE, replacing
from fedbeam.ndarrays import IntArray
from fedbeam.settings.config import read_toml

# These files are kept out of the model, since the hashes tell anyone whether a row was trained on.
SEEN_FILE = "seen_rows.npz"
INHERITED_FILE = "inherited_rows.npz"
"""The rows that a run's model had seen before the run, in case the earlier runs are deleted."""


def _no_keys() -> Keys:
    return np.zeros(0, dtype=np.uint64)


@dataclass(frozen=True)
class SeenRows:
    """Hashes of rows' values.

    Attributes:
        train, validation: the rows that the model, or one that it started from, was trained or
            validated on.
        split_validation, split_test: the rows that the split held back from the training file.
            A run that continues the model holds them back too.
    """

    train: Keys = field(default_factory=_no_keys)
    validation: Keys = field(default_factory=_no_keys)
    split_validation: Keys = field(default_factory=_no_keys)
    split_test: Keys = field(default_factory=_no_keys)

    def __bool__(self) -> bool:
        return any(map(len, vars(self).values()))

    def __or__(self, other: Self) -> Self:
        return type(self)(*map(np.union1d, vars(self).values(), vars(other).values()))

    def parts(self, rows: Dataset) -> IntArray:
        """Return what each row was used for. One that the model never saw is fit for testing."""
        return SeenRows(self.train, self.validation).carry_over(rows, np.full(len(rows), Part.TEST))

    def carry_over(self, rows: Dataset, parts: IntArray) -> IntArray:
        """Return `parts`, with the rows that are on record put back into their earlier part."""
        if not self:
            return parts
        keys, parts = hash_rows(rows.values), parts.copy()
        parts[np.isin(keys, self.split_test)] = Part.TEST
        parts[np.isin(keys, self.split_validation)] = Part.VALIDATION
        parts[np.isin(keys, self.validation) & (parts == Part.TEST)] = Part.VALIDATION
        parts[np.isin(keys, self.train)] = Part.TRAIN
        return parts

    def save(self, path: Path, model: str = "") -> None:
        """Write the record. `model` is the hash of the parameters that it describes."""
        with replacing(path) as file:
            np.savez(file, format_version=2, model=model, **vars(self))


def read_seen_rows(path: Path, model: str | None = None) -> SeenRows:
    """Return the record in a file. It is empty if the file is absent, or describes another model.

    A file of format 1 lists only the run's own training and validation rows.
    """
    if not path.is_file():
        return SeenRows()
    try:
        with np.load(path) as stored:
            if model not in (None, stored["model"]):
                return SeenRows()
            names = vars(SeenRows()) if "format_version" in stored else ("train", "validation")
            return SeenRows(*(stored[name] for name in names))
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged. Delete it to use the default split.") from None


def lineage(run: Path) -> Iterator[Path]:
    """Yield a run's folder, and those of its ancestors whose rows it keeps no record of."""
    visited = set()
    while run.resolve() not in visited:
        yield run
        visited.add(run.resolve())
        stored: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            stored = read_toml(run / SETTINGS_FILE)
        if "init" not in stored or (run / INHERITED_FILE).is_file():
            return
        run = run / str(stored["init"])
