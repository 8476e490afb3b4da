"""Sampling and noise for differential privacy. They come from the operating system, not a seed."""

import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray

from fedbeam.ndarrays import Array, IntArray

_STEPS_PER_DEVIATION = 16
# Few enough for their arrays to stay in the cache.
_VALUES_PER_CHUNK = 1 << 14


class _RandomBits:
    """ChaCha20 under a fresh key from the operating system, whose own bits come too slowly."""

    def __init__(self) -> None:
        self._stream = Cipher(algorithms.ChaCha20(os.urandom(32), bytes(16)), None).encryptor()

    def integers(self, count: int, dtype: type[np.integer]) -> Array:
        return np.frombuffer(self._stream.update(bytes(count * np.dtype(dtype).itemsize)), dtype)

    def normal(self, count: int) -> Array:
        """Use the method of Box and Muller. With 63 bits, radii reach out to 9.4 deviations."""
        num_pairs = (count + 1) // 2
        shares = np.abs(self.integers(num_pairs, np.int64).astype(np.float32) + 0.5) * 2.0**-63
        radii = np.sqrt(-2 * np.log(shares))
        angles = self.integers(num_pairs, np.int32).astype(np.float32) * (np.pi * 2.0**-31)
        return np.concatenate([radii * np.cos(angles), radii * np.sin(angles)])[:count]


def poisson_sample(rows: IntArray, chance: float) -> IntArray:
    """Take each row with this chance, whatever becomes of the others, in a random order."""
    draws = _RandomBits().integers(len(rows), np.uint64) * 2.0**-64
    taken = np.flatnonzero(draws <= chance)
    return rows[taken[np.argsort(draws[taken])]]


def with_noise(values: NDArray[np.float64], deviation: float) -> NDArray[np.float64]:
    """Add Gaussian noise, and round to a grid.

    The last bits of a sum of floats can betray its terms (Mironov, 2012). The grid is over 10⁴
    times coarser than the rounding of the noise, so no such bit is left.
    """
    bits, steps = _RandomBits(), values * (_STEPS_PER_DEVIATION / deviation)
    for start in range(0, len(steps), _VALUES_PER_CHUNK):
        chunk = steps[start : start + _VALUES_PER_CHUNK]
        chunk += _STEPS_PER_DEVIATION * bits.normal(len(chunk))
        # Adding 0 takes the sign off a zero, which would tell on which side of it the sum lay.
        chunk[:] = (np.rint(chunk) + 0.0) * (deviation / _STEPS_PER_DEVIATION)
    return steps
