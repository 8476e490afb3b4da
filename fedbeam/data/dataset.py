"""Rows of data, with what is known of each."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from fedbeam.ndarrays import Array, BoolArray, FloatArray, IntArray
from fedbeam.settings.data import ArraySettings

Kind = Literal["channel", "power", "image"]
Column = Literal[
    "position",
    "group",
    "ue",
    "site",
    "direction",
    "time",
    "label",
    "split",
    "rule_1_split",
    "dealt_position",
    "step",
    "training_label",
]
NOT_MEASURED_DB = float(np.finfo(np.float32).min)
"""Stands in a row of powers for a beam that was not measured, and so may have any power."""
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,14}[1-9])?")


def are_degrees(position: FloatArray) -> bool:
    """Tell latitude and longitude from metres: no site is under a metre across."""
    return bool(np.ptp(position[:, :2], axis=0).max() < 1 and np.abs(position[:, 0]).max() <= 90)


@dataclass(frozen=True, kw_only=True)
class DataShape:
    """All that a server learns of an agent's data when it joins."""

    kind: Kind
    row_shape: tuple[int, ...]
    conventions: ArraySettings
    has_direction: bool
    beam_names: tuple[str, ...] | None = None
    in_degrees: bool = field(default=False, compare=False)
    """Whether it has positions that are latitudes and longitudes."""


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The rows of a file, in the file's order.

    Attributes:
        values: C-contiguous, with no NaN. By kind:
            channel: complex64 [num_rows, num_subcarriers, num_antennas], linear amplitude;
            power: float32 [num_rows, num_beams], in dB, −inf for a beam not heard, and in
                partial logs `NOT_MEASURED_DB` for a beam not measured;
            image: uint8 [num_rows, num_planes, height, width].
        columns: what else is known, one entry for each row:
            position: float64 [num_rows, 2 or 3], NaN in a row that has no fix;
            time: float64, in seconds from any origin (1970 for dates), NaN if not known;
            group: int64 or str; rows of one group stay together in a split;
            ue: int64 or str, the UE that holds the row;
            site: int64 or str, the base station that the row belongs to;
            direction: float64, the user's azimuth in radians;
            label: int64, an image's class;
            split: int64, a `Part` that was decided beforehand;
            rule_1_split: int64, an agent's parts if its server's run has `split_rule` 1.
            dealt_position: as `position`, but a row of a test file has that of another row.
            step: int64, the row's place in its drive, as `drives.with_steps` numbers it.
            training_label: int64, the beam to learn, once `Task.with_labels` has found it.
        conventions: of the antenna array, as far as the file or the user states them.
        beam_names: the file's own name for each beam of powers, if it has any.
        omits_unheard: the file names only the beams that were heard, so there may be more.
        source: where the rows came from, for messages.
    """

    kind: Kind
    values: Array
    source: str
    columns: dict[Column, Array] = field(default_factory=dict)
    conventions: ArraySettings = field(default_factory=lambda: ArraySettings.parse({}))
    beam_names: tuple[str, ...] | None = None
    omits_unheard: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> DataShape:
        position = self.columns.get("position", np.empty((0, 2)))[:, :2]
        if len(position) and (site := self.columns.get("site")) is not None:
            position = position[site == site[0]]  # Sites may lie many degrees apart.
        fixes = position[np.isfinite(position).all(axis=1)]
        return DataShape(
            kind=self.kind,
            row_shape=self.values.shape[1:],
            conventions=self.conventions,
            has_direction="direction" in self.columns,
            beam_names=self.beam_names,
            in_degrees=len(fixes) > 0 and are_degrees(fixes),
        )

    def blocked(self) -> BoolArray:
        """Mark the rows with no signal, which have no best beam."""
        if self.kind == "channel":
            return np.asarray(~self.values.any(axis=(1, 2)))
        if self.kind == "power":
            return np.asarray(self.values.max(axis=1) <= NOT_MEASURED_DB)
        return np.zeros(len(self), dtype=np.bool_)

    def partial(self) -> BoolArray:
        """Mark the rows in which some beam was not measured, so that the best one is unknown."""
        if self.kind == "power":
            return np.asarray((self.values == NOT_MEASURED_DB).any(axis=1))
        return np.zeros(len(self), dtype=np.bool_)

    def take(self, rows: IntArray | BoolArray | slice) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, values=self.values[rows], columns=columns)

    def as_dealt(self) -> Self:
        """Return the rows at the positions by which they are shared out among UEs."""
        dealt = self.columns.get("dealt_position")
        return self if dealt is None else self.with_column("position", dealt)

    def with_column(self, name: Column, column: Array) -> Self:
        return replace(self, columns=self.columns | {name: column})


def beam_labels(beam_names: Sequence[str]) -> list[int | float | str]:
    """Return names as they are shown and written in JSON: those that are numbers, as numbers."""
    return [json.loads(name) if _NUMBER.fullmatch(name) else name for name in beam_names]
