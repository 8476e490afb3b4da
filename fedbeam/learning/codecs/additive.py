"""The codec of masked sums: integer codes whose sum over a team decodes to the sum of its values.

It follows Bonawitz and others (2019). A random rotation makes all values about equally large, so
one coarse grid suits them all. Codes wrap around and are not clipped, so only the sum must fit.
"""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fedbeam.learning.codecs.codec import NotFiniteError
from fedbeam.learning.codecs.dense import dither
from fedbeam.learning.codecs.packing import pack_scales, unpack_scales
from fedbeam.ndarrays import Array, FloatArray, IntArray
from fedbeam.settings.training import bits_per_value

# With fewer, the rounding noise of four UEs would fill the codes' whole range.
_MIN_BITS = 4
_MIN_SENT = 8
# A sample has this share of each layer, but at least so many of its values.
_SAMPLE_SHARE, _MIN_SAMPLED = 1 / 32, 48
_WORTH_A_REQUEST_BYTES = 2000
# Rotated values whose mean square is over this many squared steps round to the nearest without
# bias, and with half the noise of rounding at random.
_NEAREST_FROM = 0.3
_WIDE_STEP = 2.0**-16
# A vector that is longer than this is rotated in blocks of `_BLOCK` values.
_MAX_UNBLOCKED, _BLOCK = 1 << 14, 512
# Codes that have wrapped around at random have a root mean square of 0.29 of their range.
_OVERFLOW = 0.22
_SCALE_MEMORY, _MIN_SCALE_RATIO = 0.8, 1 / 30
_SIGNS = 1 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


class SumFormat(NamedTuple):
    """What a server tells a team so that its members' codes add up.

    Attributes:
        team_rows: the training rows of the whole team.
        scales: the expected size of each layer's values, as the upper halves of float32.
        is_wide: whether codes have 32 bits, whatever the run's setting.
        cycle: how many sums the team has given, which decides the places of a sparse one.
        is_sample: whether the sum holds only a few values, from which the server learns the scales.
    """

    team_rows: int
    scales: bytes
    is_wide: bool = False
    cycle: int = 0
    is_sample: bool = False


@dataclass(frozen=True)
class SumPlan:
    """What all the sums of a run have in common. `counts` has the values sent of each layer."""

    layer_sizes: tuple[int, ...]
    counts: tuple[int, ...]
    bits: int
    seed: int

    @classmethod
    def of(cls, layer_sizes: Sequence[int], bits: int, keep: float, seed: int) -> Self:
        """Spend about the bytes of a plain update, in which sparse values also need places."""
        budget = bits_per_value(bits, keep)
        bits = max(bits, _MIN_BITS)
        counts = (min(n, max(_MIN_SENT, math.ceil(n * budget / bits))) for n in layer_sizes)
        return cls(tuple(layer_sizes), tuple(counts), bits, seed)

    @property
    def is_sparse(self) -> bool:
        return self.counts != self.layer_sizes

    @property
    def sample(self) -> Self:
        """The plan of a sum that only measures how large each layer's values are."""
        counts = (min(n, max(_MIN_SAMPLED, int(n * _SAMPLE_SHARE))) for n in self.layer_sizes)
        return replace(self, counts=tuple(counts))

    @property
    def saves_by_sampling(self) -> bool:
        """Whether a wide sample and a narrow sum are much smaller than one wide sum."""
        saved_bits = (32 - self.bits) * sum(self.counts) - 32 * sum(self.sample.counts)
        return saved_bits > 8 * _WORTH_A_REQUEST_BYTES

    def attempts(self, mean_squares: FloatArray | None) -> Iterator[tuple[bytes, bool]]:
        """Yield the scales and widths with which to ask for a sum, until it does not overflow."""
        if mean_squares is not None:
            yield from ((self.scales(mean_squares * factor**2), False) for factor in (1, 3))
        at_least_1 = np.ones(len(self.counts)) if mean_squares is None else mean_squares.clip(1)
        yield from ((self.scales(at_least_1 * factor**2), True) for factor in (1, 2**14))

    def scales(self, mean_squares: FloatArray) -> bytes:
        """No layer's scale is far below the whole's, or one that wakes up would wreck the sum."""
        least = _MIN_SCALE_RATIO**2 * float(mean_squares @ self.counts) / sum(self.counts)
        return pack_scales(np.sqrt(np.clip(mean_squares, max(least, 1e-16), 1e50)))

    def places(self, cycle: int) -> IntArray:
        """Return each layer's next values, in an order that strides evenly through all of them."""
        counts, sizes, strides, starts, within = self._by_value
        return np.asarray(starts + (cycle * counts + within) % sizes * strides % sizes)

    @functools.cached_property
    def _by_value(self) -> list[IntArray]:
        strides = [
            next(s for s in itertools.count(int(0.618 * size)) if math.gcd(s, size) == 1)
            for size in self.layer_sizes
        ]
        by_layer = self.counts, self.layer_sizes, strides, np.cumsum((0, *self.layer_sizes[:-1]))
        within = np.concatenate([np.arange(count) for count in self.counts])
        return [*(np.repeat(each, self.counts) for each in by_layer), within]


class AdditiveCodec:
    """Encodes a member's part of one sum, and decodes that sum.

    Attributes:
        bits: codes count modulo 2^bits. They are held as uint8, or as uint32 if there are 32.
    """

    def __init__(
        self, plan: SumPlan, form: SumFormat, team_size: int, round_key: tuple[int, ...]
    ) -> None:
        self.is_sample = form.is_sample
        self._plan = plan = plan.sample if form.is_sample else plan
        self._places = plan.places(form.cycle) if plan.is_sparse else slice(None)
        self._num_sent = sum(plan.counts)
        self.bits, step = _grid(32 if form.is_wide else plan.bits, team_size)
        self.dtype = np.dtype("<u4" if self.bits == 32 else "u1")
        scales = unpack_scales(form.scales)
        if len(scales) != len(plan.counts) or not (np.isfinite(scales) & (scales > 0)).all():
            raise ValueError("its scales do not fit the model")
        # An odd number of blocks keeps each from falling on one column of a layer's matrix.
        self._num_blocks = (
            1 if self._num_sent <= _MAX_UNBLOCKED else -(-self._num_sent // _BLOCK) | 1
        )
        length = _BLOCK if self._num_blocks > 1 else -(-self._num_sent // 16) * 16
        self.num_codes = length * self._num_blocks
        key = " ".join(map(str, (plan.seed, *round_key))).encode()
        flips = np.frombuffer(hashlib.shake_128(key).digest(self.num_codes // 8), np.uint8)
        self._units = _SIGNS.take(flips, axis=0).ravel()[: self._num_sent]
        self._units *= (scales * np.float32(step)).repeat(plan.counts)

    @np.errstate(all="ignore")
    def rounded(self, values: FloatArray, weight: float, rng: np.random.Generator) -> Array:
        """Return `weight` × `values` in whole steps. Cast to `dtype`, these are their codes."""
        padded = np.zeros(self.num_codes, np.float32)
        np.divide(values[self._places], self._units, out=padded[: self._num_sent])
        padded *= weight
        steps = self._rotated(padded, np.fft.fft)
        # The low bits of so large a number are lost. Random codes tell the server to ask again.
        if not max(steps.max(), -steps.min()) < 2.0 ** (self.bits + 18):
            if not np.isfinite(values).all():
                raise NotFiniteError
            return np.frombuffer(rng.bytes(self.num_codes * self.dtype.itemsize), self.dtype)
        is_large = steps @ steps > _NEAREST_FROM * self.num_codes
        steps += 0.5 if is_large else dither(self.num_codes, rng)
        return np.floor(steps, out=steps).astype(np.int64 if self.bits == 32 else np.int32)

    def values_of(self, steps: Array) -> FloatArray:
        """Undo `rounded`, but for its weight. Places that this sum leaves out get zeros."""
        sent = self._rotated(steps.astype(np.float32), np.fft.ifft)[: self._num_sent]
        sent *= self._units
        return self._in_place(sent)

    def decode(self, codes: Array) -> FloatArray:
        return self.values_of(self._signed(codes))

    def has_overflowed(self, codes: Array) -> bool:
        """Return whether a sum was too large for its scales, so that its codes have wrapped."""
        steps = self._signed(codes)
        return math.sqrt(steps @ steps / len(steps)) > _OVERFLOW * 2.0**self.bits

    def mean_squares(self, values: FloatArray) -> FloatArray:
        """Return the mean square of the values that were sent, for each layer."""
        layers = np.split(values[self._places], np.cumsum(self._plan.counts[:-1]))
        return np.array([float(layer @ layer) / len(layer) for layer in layers])

    def _in_place(self, sent: FloatArray) -> FloatArray:
        if not self._plan.is_sparse:
            return sent
        values = np.zeros(sum(self._plan.layer_sizes), np.float32)
        values[self._places] = sent
        return values

    def _signed(self, codes: Array) -> FloatArray:
        if self.bits == 32:
            return codes.view("<i4").astype(np.float32)
        unused = 8 - self.bits
        return ((codes * np.uint8(1 << unused)).view(np.int8) >> unused).astype(np.float32)

    def _rotated(self, values: FloatArray, transform: Callable[..., Array]) -> FloatArray:
        """Rotate in place, by a Fourier transform that takes pairs of values as complex numbers.

        A block takes its values from all over the vector, so that all blocks are equally large.
        """
        blocks = values.view(np.complex64).reshape(-1, self._num_blocks)
        transform(blocks, axis=0, norm="ortho", out=blocks)
        return values


def _grid(bits: int, team_size: int) -> tuple[int, float]:
    """Return the bits of a code, and its step in units of the scale.

    Four bits cover ±4 scales. Further bits go half to the range and half to finer steps. A team
    that is four times as large has twice the rounding noise, and gets one more bit for that.
    """
    if bits == 32:
        return 32, _WIDE_STEP
    extra = min(8 - bits, (team_size > 7) + (team_size > 28))
    return bits + extra, 2.0 ** (-1 - extra - (bits - _MIN_BITS) / 2)


def followed(expected: FloatArray | None, measured: FloatArray, is_fresh: bool) -> FloatArray:
    """Return the mean squares to expect of a team's next sum, given those of its latest.

    If that sum had to be asked for again, the old ones are of no use. Even so, one wild gradient
    must not make the following sums too coarse to be of use.
    """
    if expected is None:
        return measured
    if is_fresh:
        return np.asarray(np.minimum(measured, 256 * max(expected.max(), 1e-16)))
    return _SCALE_MEMORY * expected + (1 - _SCALE_MEMORY) * measured
