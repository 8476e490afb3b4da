"""Codecs that send every value."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedbeam.learning.codecs.codec import FixedLengthCodec
from fedbeam.learning.codecs.packing import pack, packed_size, unpack
from fedbeam.ndarrays import FloatArray

# Work on this many values at a time, so that each pass finds them in the cache.
_BLOCK = 1 << 16
_DITHER_STEPS = 1 << 16


class Float32(FixedLengthCodec):
    """The values as they are, little-endian."""

    def __init__(self, layer_sizes: Sequence[int]) -> None:
        super().__init__(layer_sizes)
        self.payload_bytes = 4 * self.num_values

    def encode(self, values: FloatArray, rng: np.random.Generator | None) -> bytes:
        return values.astype("<f4", copy=False).tobytes()

    def decode(self, payload: bytes) -> FloatArray:
        return np.frombuffer(payload, dtype="<f4")


class Quantized(FixedLengthCodec):
    """Each layer has its own grid of 2^bits levels, low + step·code.

    A payload is every layer's (low, step) as float32, then the packed codes.
    """

    def __init__(self, layer_sizes: Sequence[int], bits: int) -> None:
        super().__init__(layer_sizes)
        self._bits, self._top = bits, 2**bits - 1
        self._sizes = np.array(layer_sizes)
        self._header_bytes = 8 * len(layer_sizes)
        self.payload_bytes = self._header_bytes + packed_size(self.num_values, bits)

    def encode(self, values: FloatArray, rng: np.random.Generator | None) -> bytes:
        codes = np.empty(self.num_values, dtype=np.uint8)
        with np.errstate(all="ignore"):
            low, step = self._grids(values)
            per_step = np.where(np.isfinite(1 / step), 1 / step, 0)
            for block, (block_low, block_per_step) in self._blocks(low, per_step):
                position = values[block] - block_low
                position *= block_per_step
                position += 0.5 if rng is None else dither(len(position), rng)
                codes[block] = position
        if codes.max() > self._top:  # Rare, by rounding; and clipping bytes is slow.
            np.minimum(codes, self._top, out=codes)
        return np.column_stack([low, step]).astype("<f4").tobytes() + pack(codes, self._bits)

    def decode(self, payload: bytes) -> FloatArray:
        codes = unpack(memoryview(payload)[self._header_bytes :], self.num_values, self._bits)
        values = np.empty(self.num_values, dtype=np.float32)
        for block, (low, step) in self._blocks(*self._stored_grids(payload)):
            part = values[block]
            part[:] = codes[block]
            part *= step
            part += low
        return values

    def _extremes(self, payload: bytes) -> FloatArray:
        low, step = self._stored_grids(payload)
        return np.asarray(low + step * self._top)

    def _grids(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each layer's low and step.

        From 2 bits on, one level is spent on shifting the grid onto 0: most of a gradient lies
        near it, and so costs almost no variance. At 8 bits a second one is spent, so that no
        rounding can carry a code past 255.
        """
        low = np.minimum.reduceat(values, self.starts)
        span = np.maximum.reduceat(values, self.starts) - low
        step = span / np.float32(min(max(1, self._top - 1), 253))
        if self._bits > 1:
            low = np.where(step > 0, np.floor(low / step) * step, low)
        return low, step

    def _stored_grids(self, payload: bytes) -> FloatArray:
        return np.frombuffer(payload, dtype="<f4", count=2 * len(self.layers)).reshape(-1, 2).T

    def _blocks(self, *by_layer: FloatArray) -> Iterator[tuple[slice, list[FloatArray]]]:
        """Yield runs of values, with what `by_layer` holds for them. A small model is one run."""
        if self.num_values <= _BLOCK // 8:
            yield slice(None), [each.repeat(self._sizes) for each in by_layer]
            return
        for layer, *own in zip(self.layers, *by_layer, strict=True):
            for start in range(layer.start, layer.stop, _BLOCK):
                yield slice(start, min(start + _BLOCK, layer.stop)), own


def dither(count: int, rng: np.random.Generator) -> FloatArray:
    """Draw from [0, 1) in steps of 2^-16, which is several times faster than `rng.random`."""
    draws = rng.bit_generator.random_raw(-(-count // 4)).view(np.uint16)[:count].astype(np.float32)
    draws *= np.float32(1 / _DITHER_STEPS)
    return draws
