"""The grid of directions on which a search keeps its belief, whatever the codebook."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fedbeam.ndarrays import ComplexArray, FloatArray, IntArray
from fedbeam.radio.codebooks import beam_gain

_NEIGHBOUR_LOSS_DB, _FAR_LOSS_DB = 12.0, 30.0


@dataclass(frozen=True)
class DirectionGrid:
    """Directions as phase steps from element to element, which wrap around on each axis.

    The *anchors* are the centres of the DFT beams, one for each antenna. Each has `oversampling`
    directions along each axis. A probe is *turned* to an anchor by adding its phases, which shifts
    the probe's pattern and leaves its shape. Directions are numbered by their distance from
    anchor 0, so that in any turned frame the nearest come first.

    Attributes:
        shape: the array's `grid`.
    """

    shape: tuple[int, ...]
    oversampling: int

    @property
    def num_anchors(self) -> int:
        return math.prod(self.shape)

    @property
    def num_directions(self) -> int:
        return len(self.directions)

    @functools.cached_property
    def anchors(self) -> IntArray:
        """[num_anchors, num_axes], in beam widths. These are also the places of the elements."""
        return np.indices(self.shape).reshape(len(self.shape), -1).T

    @functools.cached_property
    def directions(self) -> FloatArray:
        """[num_directions, num_axes], in beam widths from anchor 0."""
        fine = np.indices([self.oversampling * size for size in self.shape])
        offsets = self.wrapped(
            (fine.reshape(len(self.shape), -1).T + 0.5) / self.oversampling - 0.5
        )
        return np.asarray(offsets[np.square(offsets).sum(axis=1).round(6).argsort(kind="stable")])

    def wrapped(self, offsets: FloatArray) -> FloatArray:
        """Return offsets [..., num_axes] as the shortest way around."""
        sizes = np.array(self.shape)
        return np.asarray((offsets + sizes / 2) % sizes - sizes / 2)

    def phases(self, directions: FloatArray | IntArray) -> FloatArray:
        """Return the phase of a path on each element, [..., num_antennas], from −π to π."""
        turns = directions / np.array(self.shape) @ self.anchors.T
        return np.asarray(2 * np.pi * (turns - turns.round()), dtype=np.float32)

    def turned(self) -> IntArray:
        """Return [num_anchors, num_directions]: the direction at each place of each frame."""

        def cells(directions: FloatArray) -> IntArray:
            fine = np.moveaxis(np.floor((directions + 0.5) * self.oversampling).astype(int), -1, 0)
            sizes = [self.oversampling * size for size in self.shape]
            return np.asarray(np.ravel_multi_index(tuple(fine), sizes, mode="wrap"))

        numbers = cells(self.directions).argsort()
        return np.asarray(numbers[cells(self.anchors[:, None] + self.directions)])

    def distances(self) -> FloatArray:
        """Return [num_directions, num_anchors], in beam widths."""
        offsets = self.wrapped(self.directions[:, None] - self.anchors)
        return np.asarray(np.linalg.norm(offsets, axis=2))

    def beam_tables(self, codebook: ComplexArray) -> dict[str, FloatArray]:
        """Return what a single path from each direction means for the beams of a codebook.

        beam_shares: [num_directions, num_beams], how likely each beam is to be the best.
        far_loss_db: [num_beams, num_directions], what a beam loses beyond a neighbour's loss.
        """
        gain = beam_gain(np.exp(1j * self.phases(self.directions)), codebook).astype(np.float64)
        gain = (gain + 1e-9) / (gain + 1e-9).max(axis=1, keepdims=True)
        shares = gain**8 * (gain > 0.3)
        loss_db = np.clip(-10 * np.log10(gain.T), _NEIGHBOUR_LOSS_DB, _FAR_LOSS_DB)
        return {
            "beam_shares": (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32),
            "far_loss_db": np.ascontiguousarray(loss_db - _NEIGHBOUR_LOSS_DB, dtype=np.float32),
        }
