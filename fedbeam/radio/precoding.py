"""Hybrid precoding for K single-antenna users, and its sum rate.

Channels, beams and precoders are all [..., num_users, num_antennas], one vector for each user.
"""

import numpy as np

from fedbeam.ndarrays import ComplexArray, FloatArray, IntArray

# Two users on one beam make the effective channel singular, up to the rounding of complex64.
_SINGULAR_BELOW = 1e-6


def digital_precoder(channels: ComplexArray) -> ComplexArray:
    """Return fully digital zero forcing, F = pinv(H), where H has the rows h_kᴴ."""
    return _unit_rows(np.linalg.pinv(channels.conj(), rcond=_SINGULAR_BELOW).mT)


def hybrid_precoder(channels: ComplexArray, beams: ComplexArray) -> ComplexArray:
    """Return F = F_RF·pinv(H·F_RF): the analog beams, then zero forcing in baseband."""
    baseband = np.linalg.pinv(channels.conj() @ beams.mT, rcond=_SINGULAR_BELOW)
    return _unit_rows(baseband.mT @ beams)


def sum_rate(channels: ComplexArray, precoder: ComplexArray, link_snr_db: float) -> FloatArray:
    """Return Σ_k log₂(1 + g[k, k] / (Σ_{n≠k} g[k, n] + σ²)) in bit/s/Hz, shaped [...].

    g[k, n] = |h_kᴴ·f_n|² / K, and the link SNR is 1/σ².
    """
    gain = np.abs(channels.conj() @ precoder.mT) ** 2 / channels.shape[-2]
    signal = np.diagonal(gain, axis1=-2, axis2=-1)
    interference = gain.sum(axis=-1) - signal
    return np.asarray(np.log2(1 + signal / (interference + 10 ** (-link_snr_db / 10))).sum(axis=-1))


def phase_only_beams(channels: ComplexArray) -> ComplexArray:
    """Return exp(j·angle(h_k)): the best that unquantized phase shifters can do for one user."""
    return np.asarray(np.exp(1j * np.angle(channels)))


def somp_beams(estimates: ComplexArray, codebook: ComplexArray) -> IntArray:
    """Choose K beams by simultaneous orthogonal matching pursuit (Ayach et al.).

    The target T is the digital precoder of the estimates. K times: add the beam w with the
    largest ‖wᴴR‖², then let R be T minus its least-squares fit on the beams so far.

    Returns:
        [..., num_users], rows of the codebook in the order chosen.
    """
    target = residual = digital_precoder(estimates)
    chosen = np.empty((*estimates.shape[:-2], 0), dtype=np.int64)
    for _ in range(estimates.shape[-2]):
        match = (np.abs(residual @ codebook.conj().T) ** 2).sum(axis=-2)
        chosen = np.concatenate([chosen, match.argmax(axis=-1, keepdims=True)], axis=-1)
        beams = codebook[chosen]
        residual = target - target @ np.linalg.pinv(beams, rcond=_SINGULAR_BELOW) @ beams
    return chosen


def _unit_rows(vectors: ComplexArray) -> ComplexArray:
    norm = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(norm > 0, norm, 1))
