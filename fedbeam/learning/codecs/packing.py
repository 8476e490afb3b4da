"""Packs codes of 0 to 8 bits in planes: with 4 bits, byte i holds codes i and i + half the count.

Every step is then one pass over contiguous bytes. A code is first split into fields that each
divide a byte, so 7 bits are 4 + 2 + 1.
"""

import numpy as np
from numpy.typing import NDArray

from fedbeam.ndarrays import Array, FloatArray

Codes = NDArray[np.uint8]


def packed_size(num_codes: int, bits: int) -> int:
    return sum(-(-num_codes * width // 8) for width in _widths(bits))


def pack(codes: Codes, bits: int) -> bytes:
    """Products stand for left shifts, which numpy does not vectorize for bytes everywhere."""
    sections, shift = [], 0
    for width in _widths(bits):
        field = codes if width == bits else (codes >> shift) & (2**width - 1)
        size = packed_size(len(codes), width)
        section = field[:size].copy()
        for index, start in enumerate(range(size, len(codes), size), start=1):
            plane = field[start : start + size]
            section[: len(plane)] |= plane * np.uint8(1 << (index * width))
        sections.append(section.data)
        shift += width
    return b"".join(sections)


def unpack(packed: bytes | memoryview, num_codes: int, bits: int) -> Codes:
    codes, rest, shift = np.zeros(num_codes, dtype=np.uint8), np.frombuffer(packed, np.uint8), 0
    for width in _widths(bits):
        size = packed_size(num_codes, width)
        section, rest = rest[:size], rest[size:]
        for index, start in enumerate(range(0, num_codes, size)):
            plane = codes[start : start + size]
            field = (section[: len(plane)] >> (index * width)) & (2**width - 1)
            plane |= field * np.uint8(1 << shift) if shift else field
        shift += width
    return codes


def pack_scales(scales: Array) -> bytes:
    """Write each scale as a bfloat16, the upper two bytes of its float32."""
    return (scales.astype(np.float32).view(np.uint32) >> 16).astype("<u2").tobytes()


def unpack_scales(packed: bytes) -> FloatArray:
    return (np.frombuffer(packed, "<u2").astype(np.uint32) << 16).view(np.float32)


def _widths(bits: int) -> list[int]:
    return [width for width in (8, 4, 2, 1) if bits & width]
