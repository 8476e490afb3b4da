"""Sampling and noise for differential privacy. They come from the operating system, not a seed."""

import os

import numpy as np
from numpy.typing import NDArray

from fedbeam.ndarrays import IntArray

_STEPS_PER_DEVIATION = 1024


def poisson_sample(rows: IntArray, chance: float) -> IntArray:
    """Take each row with this chance, whatever becomes of the others, in a random order."""
    draws = _uniform(len(rows))
    taken = np.flatnonzero(draws <= chance)
    return rows[taken[np.argsort(draws[taken])]]


def with_noise(values: NDArray[np.float64], deviation: float) -> NDArray[np.float64]:
    """Add Gaussian noise, by the method of Box and Muller, and round to a grid.

    The last bits of a sum of floats can betray its terms (Mironov, 2012). The grid is some 2⁴⁰
    times coarser than the noise's own steps, so no such bit is left.
    """
    radii, angles = _uniform(len(values) + len(values) % 2).reshape(2, -1)
    radii, angles = np.sqrt(-2 * np.log(radii)), 2 * np.pi * angles
    noise = np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])[: len(values)]
    steps = np.rint((values / deviation + noise) * _STEPS_PER_DEVIATION) + 0.0  # No sign on a zero.
    return np.asarray(steps * (deviation / _STEPS_PER_DEVIATION))


def _uniform(count: int) -> NDArray[np.float64]:
    """Return multiples of 2⁻⁵³ that are above 0 and up to 1."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(11)) + 1.0) * 2.0**-53
