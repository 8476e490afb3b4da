"""Line and planar antenna arrays with elements half a wavelength apart."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedbeam.ndarrays import ComplexArray, IntArray


@dataclass(frozen=True, kw_only=True)
class AntennaArray:
    """An array, and the conventions in which a channel vector lists its elements.

    Attributes:
        vertical_first: elements go down each column from the top, as in Sionna. Otherwise they
            go along each row, bottom row first, as in DeepMIMO.
        sign: of the phase step from one element to the next, +1 or −1.
    """

    num_columns: int
    num_rows: int = 1
    vertical_first: bool = False
    sign: int = 1

    def __str__(self) -> str:
        return f"{self.num_rows}x{self.num_columns}" if self.num_rows > 1 else f"{self.num_columns}"

    @property
    def num_antennas(self) -> int:
        return self.num_rows * self.num_columns

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape that a channel vector has when laid out on the array: one or two axes."""
        return self.in_stored_order(self.num_rows, self.num_columns)

    def in_stored_order(self, vertical: int, horizontal: int) -> tuple[int, ...]:
        """Order a pair of sizes as the axes of `grid` are."""
        if self.num_rows == 1:
            return (horizontal,)
        return (horizontal, vertical) if self.vertical_first else (vertical, horizontal)

    def steering(self, azimuth_rad: ArrayLike, elevation_rad: ArrayLike = 0.0) -> ComplexArray:
        """Return a[n] = exp(sign·jπ·(x_n·sin φ·cos θ + z_n·sin θ)), [..., num_antennas].

        φ is the azimuth from broadside and θ the elevation. Element n stands in column x_n,
        z_n rows above the bottom.
        """
        azimuth, elevation = (
            np.asarray(azimuth_rad)[..., None],
            np.asarray(elevation_rad)[..., None],
        )
        x, z = self._places()
        phase = x * np.sin(azimuth) * np.cos(elevation) + z * np.sin(elevation)
        return np.asarray(np.exp(1j * np.pi * self.sign * phase))

    def convert(self, channels: ComplexArray, target: "AntennaArray") -> ComplexArray:
        """Rewrite channels [..., num_antennas] in the conventions of an array of the same size."""
        if self.grid != target.grid or self.vertical_first != target.vertical_first:
            element_at = np.empty((self.num_columns, self.num_rows), dtype=np.intp)
            element_at[self._places()] = np.arange(self.num_antennas)
            channels = channels[..., element_at[target._places()]]
        return channels if self.sign == target.sign else channels.conj()

    def _places(self) -> tuple[IntArray, IntArray]:
        element = np.arange(self.num_antennas)
        if self.vertical_first:
            return element // self.num_rows, self.num_rows - 1 - element % self.num_rows
        return element % self.num_columns, element // self.num_columns
