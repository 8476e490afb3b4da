"""Rows of data, with what is known of each."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from fedbeam.ndarrays import Array, BoolArray, IntArray
from fedbeam.settings.antennas import ArraySettings

Kind = Literal["channel", "power", "image"]
Column = Literal["position", "group", "ue", "direction", "label", "split", "rule_1_split"]


@dataclass(frozen=True, kw_only=True)
class DataShape:
    """All that a server learns of an agent's data when it joins."""

    kind: Kind
    row_shape: tuple[int, ...]
    conventions: ArraySettings
    has_direction: bool


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The rows of a file, in the file's order.

    Attributes:
        values: C-contiguous, with no NaN. By kind:
            channel: complex64 [num_rows, num_subcarriers, num_antennas], linear amplitude;
            power: float32 [num_rows, num_beams], in dB, −inf for a beam not heard;
            image: uint8 [num_rows, num_planes, height, width].
        columns: what else is known, one entry for each row:
            position: float64 [num_rows, 2 or 3];
            group: int64 or str; rows of one group stay together in a split;
            ue: int64 or str, the UE that holds the row;
            direction: float64, the user's azimuth in radians;
            label: int64, an image's class;
            split: int64, a `Part` that was decided beforehand;
            rule_1_split: int64, an agent's parts if its server's run has `split_rule` 1.
        conventions: of the antenna array, as far as the file or the user states them.
        source: where the rows came from, for messages.
    """

    kind: Kind
    values: Array
    source: str
    columns: dict[Column, Array] = field(default_factory=dict)
    conventions: ArraySettings = field(default_factory=lambda: ArraySettings.parse({}))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> DataShape:
        return DataShape(
            kind=self.kind,
            row_shape=self.values.shape[1:],
            conventions=self.conventions,
            has_direction="direction" in self.columns,
        )

    def blocked(self) -> BoolArray:
        """Mark the rows with no signal, which have no best beam."""
        if self.kind == "channel":
            return np.asarray(~self.values.any(axis=(1, 2)))
        if self.kind == "power":
            return np.asarray(np.isneginf(self.values.max(axis=1)))
        return np.zeros(len(self), dtype=np.bool_)

    def take(self, rows: IntArray | BoolArray | slice) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, values=self.values[rows], columns=columns)

    def with_column(self, name: Column, column: Array) -> Self:
        return replace(self, columns=self.columns | {name: column})
