"""Codebooks: [num_beams, num_antennas], one beam of norm 1 in each row."""

import functools

import numpy as np

from fedbeam.ndarrays import ComplexArray, FloatArray, IntArray
from fedbeam.radio.arrays import AntennaArray


def dft_codebook(array: AntennaArray, beam_grid: tuple[int, ...]) -> ComplexArray:
    """Return the beams w_q[m] = exp(+j·2π·m·q/Q)/√N, or their product over two axes.

    The best beam is then `abs(fftn(h.reshape(array.grid), beam_grid)).argmax()`, given at least
    as many beams as antennas.
    """
    per_axis = [
        np.exp(2j * np.pi * np.outer(np.arange(num_beams), np.arange(num_elements)) / num_beams)
        for num_beams, num_elements in zip(beam_grid, array.grid, strict=True)
    ]
    return np.asarray(functools.reduce(np.kron, per_axis) / np.sqrt(array.num_antennas))


def angle_codebook(array: AntennaArray, beam_grid: tuple[int, ...]) -> ComplexArray:
    """Return beams at the centres of equal angles from −π/2 to π/2, on one or two axes."""
    centres = [(np.arange(count) + 0.5) * np.pi / count - np.pi / 2 for count in beam_grid]
    angles = [angle.ravel() for angle in np.meshgrid(*centres, indexing="ij")]
    azimuth_first = angles if array.vertical_first else angles[::-1]
    return np.asarray(array.steering(*azimuth_first) / np.sqrt(array.num_antennas))


CODEBOOK_FAMILIES = {"dft": dft_codebook, "angle": angle_codebook}


def angle_index(direction_rad: FloatArray, num_beams: int) -> IntArray:
    """Return which of the equal angles from −π/2 to π/2 holds each direction."""
    index = np.floor((direction_rad / np.pi + 0.5) * num_beams).astype(np.int64)
    return np.asarray(np.clip(index, 0, num_beams - 1))


def beam_gain(channel: ComplexArray, codebook: ComplexArray) -> FloatArray:
    """Return the power gain |wᴴh|² of each beam w on the channel h.

    Args:
        channel: [..., num_antennas], linear amplitude.
        codebook: [num_beams, num_antennas].

    Returns:
        [..., num_beams], linear power (not dB).
    """
    amplitude = channel.reshape(-1, channel.shape[-1]).conj() @ codebook.T
    power = amplitude.real**2 + amplitude.imag**2
    return np.asarray(power.reshape(*channel.shape[:-1], len(codebook)))
