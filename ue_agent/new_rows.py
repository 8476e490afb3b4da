"""Tells a UE's new rows from those that a job has trained on, or has had scores of.

A row is scored in one check at most, and only in the team that the UE had in the job's last run.
So no two of a job's checks overlap, and their difference cannot tell of one UE.
"""

import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Keys, hash_rows
from fedbeam.files import replacing

MIN_NEW_ROWS = 10
"""With fewer rows, a member would do little to hide its teammates' scores."""
USED_ROWS_FILE = "used_rows.npz"


@dataclass(frozen=True)
class UsedRows:
    """The hashes of the rows that a job has used, newest first, and the team that it reports in."""

    keys: Keys
    team: tuple[str, ...]

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return None if there is no intact record. The UE then reports nothing until a new run."""
        damage = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
        with suppress(*damage), np.load(folder / USED_ROWS_FILE) as stored:
            return cls(stored["keys"], tuple(map(str, stored["team"])))
        return None

    def new_rows(self, rows: Dataset) -> Dataset:
        return rows.take(~np.isin(hash_rows(rows.values), self.keys))

    def has_enough(self, rows: Dataset) -> bool:
        """Only rows with all beams measured count, such as the audits in the log of a search."""
        return int((~self.new_rows(rows).partial()).sum()) >= MIN_NEW_ROWS


def mark_used(folder: Path, rows: Dataset, team: tuple[str, ...]) -> None:
    """Record all these rows as used.

    Rows that have gone may come back, as when a file was skipped while it grew. They stay on record
    as far as it has room, which is twice the most rows that the UE has ever held.
    """
    keys = np.unique(hash_rows(rows.values))
    if earlier := UsedRows.read(folder):
        gone = earlier.keys[~np.isin(earlier.keys, keys)]
        keys = np.concatenate([keys, gone])[: max(2 * len(keys), len(earlier.keys))]
    with replacing(folder / USED_ROWS_FILE) as file:
        np.savez(file, format_version=1, keys=keys, team=np.array(team))
