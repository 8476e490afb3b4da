"""Packs a gradient into few bits a value, without bias.

Each layer has its own grid of 2^bits levels, low + step·code. A value is rounded up with the
probability that makes its mean exact. A payload is every layer's (low, step) as float32, then the
codes. With 32 bits it is just the float32 values.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedbeam.ndarrays import FloatArray

Codes = NDArray[np.uint8]


class Codec:
    def __init__(self, layer_sizes: Sequence[int], bits: int) -> None:
        bounds = list(itertools.accumulate(layer_sizes, initial=0))
        self._layers = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self._starts = np.array(bounds[:-1])
        self._bits = bits
        self.num_values = bounds[-1]
        self._header_bytes = 8 * len(layer_sizes)
        self.payload_bytes = (
            4 * self.num_values
            if bits == 32
            else self._header_bytes + packed_size(self.num_values, bits)
        )

    def encode(self, values: FloatArray, rng: np.random.Generator) -> bytes:
        """Return the payload. Values that are not finite give one that `is_finite` refuses."""
        if self._bits == 32:
            return values.astype("<f4", copy=False).tobytes()
        with np.errstate(all="ignore"):
            grids = self._grids(values)
            position = rng.random(self.num_values, dtype=np.float32)
            for layer, (low, step) in zip(self._layers, grids, strict=True):
                if step > 0:
                    position[layer] += (values[layer] - low) / step
            codes = position.clip(0, 2**self._bits - 1, out=position).astype(np.uint8)
        return grids.tobytes() + pack(codes, self._bits)

    def decode(self, payload: bytes) -> FloatArray:
        if self._bits == 32:
            return np.frombuffer(payload, dtype="<f4")
        packed = np.frombuffer(payload, dtype=np.uint8, offset=self._header_bytes)
        values = unpack(packed, self.num_values, self._bits).astype(np.float32)
        for layer, (low, step) in zip(self._layers, self._stored_grids(payload), strict=True):
            part = values[layer]
            part *= step
            part += low
        return values

    def is_finite(self, payload: bytes) -> bool:
        """Tell whether a payload of the right length can only decode to finite values."""
        if self._bits == 32:
            return bool(np.isfinite(self.decode(payload)).all())
        low, step = self._stored_grids(payload).T
        with np.errstate(all="ignore"):
            return bool(np.isfinite(low + step * np.float32(2**self._bits - 1)).all())

    def _grids(self, values: FloatArray) -> FloatArray:
        """Return (low, step) for each layer.

        From 2 bits on, one level is spent on shifting the grid onto 0: most of a gradient lies
        near it, and so costs almost no variance.
        """
        low = np.minimum.reduceat(values, self._starts)
        span = np.maximum.reduceat(values, self._starts) - low
        step = span / np.float32(max(1, 2**self._bits - 2))
        if self._bits > 1:
            low = np.where(step > 0, np.floor(low / step) * step, low)
        return np.column_stack([low, step]).astype("<f4")

    def _stored_grids(self, payload: bytes) -> FloatArray:
        return np.frombuffer(payload, dtype="<f4", count=2 * len(self._layers)).reshape(-1, 2)


def _widths(bits: int) -> list[int]:
    """Split a code into fields that each divide a byte: 7 bits are 4 + 2 + 1."""
    return [width for width in (8, 4, 2, 1) if bits & width]


def packed_size(num_codes: int, bits: int) -> int:
    return sum(-(-num_codes * width // 8) for width in _widths(bits))


def pack(codes: Codes, bits: int) -> bytes:
    """Pack each field in planes: with 4 bits, byte i holds codes i and i + half the count.

    Every step is then one pass over contiguous bytes. Products stand for shifts, which numpy
    does not vectorize for bytes on all machines.
    """
    sections = []
    for width in _widths(bits):
        field = codes & np.uint8(2**width - 1)
        section = np.zeros(packed_size(len(codes), width), dtype=np.uint8)
        for index, start in enumerate(range(0, len(codes), len(section))):
            plane = field[start : start + len(section)]
            section[: len(plane)] |= plane * np.uint8(1 << (index * width))
        sections.append(section.tobytes())
        codes = codes >> np.uint8(width)
    return b"".join(sections)


def unpack(packed: Codes, num_codes: int, bits: int) -> Codes:
    codes, place = np.zeros(num_codes, dtype=np.uint8), 1
    for width in _widths(bits):
        size = packed_size(num_codes, width)
        section, packed = packed[:size], packed[size:]
        for index, start in enumerate(range(0, num_codes, size)):
            plane = codes[start : start + size]
            field = (section[: len(plane)] >> np.uint8(index * width)) & np.uint8(2**width - 1)
            plane |= field if place == 1 else field * np.uint8(place)
        place <<= width
    return codes
