"""Probes: the few beams whose power a handset measures, and the hardware that measures them."""

import functools
import math

import numpy as np

from fedbeam.ndarrays import ComplexArray, FloatArray, IntArray
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import draw_noise


def sectors(beam_grid: tuple[int, ...], num_sectors: int) -> IntArray:
    """Cut a line or plane of beams into equal blocks. Return each beam's block, [num_beams]."""
    grid, cuts = _fitting_cuts(beam_grid, num_sectors)
    blocks = [np.arange(size) * count // size for size, count in zip(grid, cuts, strict=True)]
    return np.asarray(np.ravel_multi_index(np.meshgrid(*blocks, indexing="ij"), cuts).ravel())


def spread_beams(beam_grid: tuple[int, ...], num_probes: int) -> IntArray:
    """Return the beam in the middle of each sector, or the lower of two such: [num_probes]."""
    grid, cuts = _fitting_cuts(beam_grid, num_probes)
    middles = [
        np.array([run[(len(run) - 1) // 2] for run in _runs(size, count)])
        for size, count in zip(grid, cuts, strict=True)
    ]
    return np.asarray(np.ravel_multi_index(np.meshgrid(*middles, indexing="ij"), grid).ravel())


def wide_beams(codebook: ComplexArray, sector: IntArray, array: AntennaArray) -> ComplexArray:
    """Return one flat-topped beam of norm 1 for each sector, [num_sectors, num_antennas].

    It is the sum of the sector's beams, each turned to phase 0 at the middle of the array, so its
    elements differ in amplitude.
    """
    middle = np.ravel_multi_index([size // 2 for size in array.grid], array.grid)
    aligned = codebook * np.exp(-1j * np.angle(codebook[:, middle, None]))
    beams = np.stack([aligned[sector == index].sum(axis=0) for index in range(sector.max() + 1)])
    return np.asarray(beams / np.linalg.norm(beams, axis=1, keepdims=True), dtype=np.complex64)


def chirp_phases(array: AntennaArray, num_probes: int) -> FloatArray:
    """Return the phases, [num_probes, num_antennas], of constant-modulus beams that tile space.

    Along an axis of N elements cut into C sectors, beam c has the phase
    2π·((c + ½)·m + (m − (N − 1)/2)²/N)/C at element m: it covers its sector and half of each
    neighbour, so that every direction is heard by two beams.
    """
    per_axis = []
    for size, count in zip(array.grid, _cuts(array.grid, num_probes), strict=True):
        m, c = np.arange(size), np.arange(count)[:, None]
        turns = ((c + 0.5) * m + (m - (size - 1) / 2) ** 2 / size) / count
        per_axis.append(np.exp(2j * np.pi * turns))
    return np.asarray(np.angle(functools.reduce(np.kron, per_axis)), dtype=np.float32)


def sector_centres(grid: tuple[int, ...], count: int) -> tuple[FloatArray, FloatArray]:
    """Return the centres [count, num_axes] and the widths of equal sectors, in beam widths."""
    cuts = _cuts(grid, count)
    widths = np.divide(grid, cuts)
    return (np.indices(cuts).reshape(len(grid), -1).T + 0.5) * widths, widths


def quantize_phases(beams: ComplexArray, bits: int | None) -> ComplexArray:
    """Round each element's phase to one of 2^bits equally spaced values, of which 0 is one."""
    if bits is None:
        return beams
    step = 2 * np.pi / 2**bits
    return np.asarray(np.abs(beams) * np.exp(1j * step * np.round(np.angle(beams) / step)))


def received_power(
    channels: ComplexArray, beams: ComplexArray, snr_db: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return |wᴴh + n|², averaged over the subcarriers, with fresh noise n on each beam.

    Args:
        channels: [num_rows, num_subcarriers, num_antennas], at mean |h_m|² = 1.
        beams: [num_beams, num_antennas] of norm 1; or [num_rows or 1, ...], each row's own.
        snr_db: [num_rows].

    Returns:
        [num_rows, num_beams], linear power.
    """
    shape = (channels.shape[1], beams.shape[-2])
    if beams.ndim == 3:
        signal = channels @ beams.conj().swapaxes(1, 2)
    else:
        signal = (channels.reshape(-1, channels.shape[2]) @ beams.conj().T).reshape(-1, *shape)
    received = signal + draw_noise(snr_db, shape, rng)
    return np.asarray((received.real**2 + received.imag**2).mean(axis=1))


def to_db(power: FloatArray) -> FloatArray:
    """Return 10·log₁₀ of linear powers; 0 becomes −inf."""
    with np.errstate(divide="ignore"):
        return np.asarray(10 * np.log10(power))


def relative_power(power_db: FloatArray) -> FloatArray:
    """Return [num_rows, any] linear powers over each row's strongest; 0 where not heard."""
    strongest_db = np.nan_to_num(power_db.max(axis=1, keepdims=True), neginf=0.0)
    return np.asarray(np.exp((power_db - strongest_db) * (math.log(10) / 10)))


def in_steps(power_db: FloatArray, step_db: float | None) -> FloatArray:
    """Round powers to whole steps, as a handset reports them, in float32."""
    reported = np.round(power_db / step_db) * step_db if step_db else power_db
    return np.asarray(reported, dtype=np.float32)


def _runs(size: int, count: int) -> list[IntArray]:
    return [np.flatnonzero(np.arange(size) * count // size == run) for run in range(count)]


def _cuts(grid: tuple[int, ...], count: int) -> tuple[int, ...]:
    """Factor a number of sectors over the axes, so that a sector is as square as can be."""
    if len(grid) == 1:
        return (count,)
    pairs = [(first, count // first) for first in range(count, 0, -1) if count % first == 0]
    return min(pairs, key=lambda pair: abs(math.log(grid[0] * pair[1] / (grid[1] * pair[0]))))


def _fitting_cuts(grid: tuple[int, ...], count: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where no factors fit, as with 11 sectors on 8×8 beams, treat the plane as one line."""
    cuts = _cuts(grid, count)
    fits = all(cut <= size for cut, size in zip(cuts, grid, strict=True))
    return (grid, cuts) if fits else ((math.prod(grid),), (count,))
