"""The channel model of Elbir and Coleri, and noise on channel estimates."""

import numpy as np

from fedbeam.ndarrays import ComplexArray, FloatArray
from fedbeam.radio.arrays import AntennaArray

NUM_PATHS = 5
PATH_SPREAD_RAD = np.deg2rad(3.0)


def complex_normal(shape: tuple[int, ...], rng: np.random.Generator) -> ComplexArray:
    """Draw from CN(0, 1), as complex64."""
    parts = rng.standard_normal((*shape, 2), dtype=np.float32) * np.float32(np.sqrt(0.5))
    return parts.view(np.complex64)[..., 0]


def draw_directions(
    num_rows: int, rng: np.random.Generator, sector: int = 0, num_sectors: int = 1
) -> FloatArray:
    """Draw azimuths uniformly from one of the equal sectors between −π/2 and π/2.

    In scenario 1 all users share a single sector. In scenario 2 each has its own.
    """
    return (sector + rng.random(num_rows)) * np.pi / num_sectors - np.pi / 2


def draw_channels(
    array: AntennaArray, direction_rad: FloatArray, rng: np.random.Generator
) -> ComplexArray:
    """Draw h = Σ α_l·a(φ_l), scaled to ‖h‖² = N: [num_rows, num_antennas], complex64.

    α_l ~ CN(0, 1), and φ_l is the row's direction plus a normal offset, clipped to ±π/2.
    """
    channels = np.zeros((len(direction_rad), array.num_antennas), dtype=np.complex64)
    for _ in range(NUM_PATHS):
        azimuth = np.clip(rng.normal(direction_rad, PATH_SPREAD_RAD), -np.pi / 2, np.pi / 2)
        channels += complex_normal((len(channels), 1), rng) * array.steering(azimuth)
    return unit_power(channels[:, None])[0][:, 0]


def unit_power(channels: ComplexArray) -> tuple[ComplexArray, FloatArray]:
    """Scale each non-zero row of [num_rows, num_subcarriers, num_antennas] to mean |h_m|² = 1.

    Returns:
        The scaled rows as complex64, and the mean power that each had, in dB.
    """
    # In float32 the square of a weak channel would underflow.
    power = np.square(np.abs(channels), dtype=np.float64).sum(axis=(1, 2))
    power /= channels.shape[1] * channels.shape[2]
    scaled = channels / np.sqrt(power).astype(np.float32)[:, None, None]
    return scaled.astype(np.complex64, copy=False), 10 * np.log10(power)


def draw_noise(
    snr_db: FloatArray, row_shape: tuple[int, ...], rng: np.random.Generator
) -> ComplexArray:
    """Draw n ~ CN(0, σ²) with SNR = 10·log₁₀(1/σ²), for rows of unit power.

    Args:
        snr_db: [num_rows].

    Returns:
        [num_rows, *row_shape], complex64.
    """
    deviation = (10 ** (-snr_db / 20)).astype(np.float32).reshape(-1, *(1,) * len(row_shape))
    return np.asarray(complex_normal((len(snr_db), *row_shape), rng) * deviation)
