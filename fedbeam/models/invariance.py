"""Removes a channel's scale and common phase, which say nothing of its best beam.

Channels are [batch, num_antennas, 2]: real and imaginary parts.
"""

from torch import Tensor


def unit_peak(channel: Tensor) -> Tensor:
    """Scale each row so that its largest part is 1. Unlike a norm, this cannot underflow."""
    return channel / channel.abs().amax(dim=(1, 2), keepdim=True)


def canonical(channel: Tensor) -> tuple[Tensor, Tensor]:
    """Scale each row to mean |h_m|² = 1, and turn it so that its first live element is real.

    Returns:
        The real and the imaginary parts, each [batch, num_antennas].
    """
    real, imag = unit_peak(channel).unbind(2)
    power = real * real + imag * imag
    mean_power = power.mean(1, keepdim=True)
    first_live = (power > 1e-4 * mean_power).float().argmax(1, keepdim=True)
    norm = (power.gather(1, first_live) * mean_power).sqrt()
    cos, sin = real.gather(1, first_live) / norm, imag.gather(1, first_live) / norm
    return real * cos + imag * sin, imag * cos - real * sin
