"""MATLAB's level 5 files (`save -v6` and `-v7`): numeric arrays, also as fields of a struct.

scipy.io.loadmat holds a complex array twice while it joins the parts, cannot tell that a variable
is complex without loading it, and would add 140 MB to a device's install.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from fedbeam.data.reading.variable import (
    ALWAYS_ALLOWED_BYTES,
    MAX_EXPANSION,
    MAX_NESTING,
    Variable,
    fill_from_stream,
    read_exactly,
    unreadable,
)
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

_HEADER_BYTES = 128
_MAX_LABEL_BYTES = 1 << 20
_COMPRESSED, _STRUCT, _OPAQUE, _COMPLEX_FLAG = 15, 2, 17, 0x800
_STORED_AS = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
_NUMERIC_CLASSES = dict(enumerate("dfbBhHiIqQ", start=6))
_OTHER_CLASSES = {1: "cell array", 2: "struct array", 4: "char array", 5: "sparse matrix"}


def variables(path: Path) -> Iterator[Variable]:
    with path.open("rb") as file:
        version = file.read(_HEADER_BYTES)[-4:]
        if version == b"\x00\x02IM":
            from fedbeam.data.reading.formats import hdf5

            yield from hdf5.variables(path)
            return
        if version != b"\x00\x01IM":
            raise ValueError("it has no header of MATLAB v5 to v7.3. Save it with -v7.")
        start, end = _HEADER_BYTES, path.stat().st_size
        while start < end:
            file.seek(start)
            length = 8 + struct.unpack("<II", read_exactly(file, 8))[1]
            if start + length > end:
                raise EOFError(f"its last {start + length - end:,} bytes are missing")
            yield from _matrix(_Element(path, start, file), parents=())
            start += length


class _Inflater(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._zlib = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        plain = b""
        while not plain and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._file.read(1 << 16)
            plain = self._zlib.decompress(packed, len(buffer))
            if not packed:
                break
        buffer[: len(plain)] = plain
        return len(plain)


@dataclass
class _Element:
    """Reads forward through the top-level variable at `start`, compressed or not."""

    path: Path
    start: int
    stream: IO[bytes]
    offset: int = 0

    def __post_init__(self) -> None:
        self.stream.seek(self.start)
        kind, length = struct.unpack("<II", read_exactly(self.stream, 8))
        self._max_offset = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * length)
        if kind == _COMPRESSED:
            self.stream = io.BufferedReader(_Inflater(self.stream))
        else:
            self.stream.seek(self.start)

    def read(self, num_bytes: int) -> bytes:
        self.offset += num_bytes
        return read_exactly(self.stream, num_bytes)

    def skip_to(self, offset: int) -> None:
        if offset > self._max_offset:
            raise InputError(f"{self.path} expands past {MAX_EXPANSION} times its size, the limit.")
        while self.offset < offset:
            self.read(min(offset - self.offset, 1 << 20))

    def tag(self) -> tuple[int, int]:
        """Return the next item's type and length. Up to 4 bytes share 8 with a short tag."""
        self.skip_to(self.offset + -self.offset % 8)
        kind, length = struct.unpack("<HH", self.read(4))
        return kind, length or struct.unpack("<I", self.read(4))[0]

    def label(self) -> bytes:
        if (length := self.tag()[1]) > _MAX_LABEL_BYTES:
            raise ValueError(f"a variable's header declares {length:,} bytes")
        return self.read(length)


def _matrix(element: _Element, parents: tuple[str, ...]) -> Iterator[Variable]:
    """Yield the array that comes next, or each field if it is a single struct."""
    end = element.tag()[1] + element.offset
    if end == element.offset:
        return
    flags = int.from_bytes(element.label()[:4], "little")
    kind = flags & 0xFF
    shape = () if kind == _OPAQUE else tuple(np.frombuffer(element.label(), "<u4").tolist())
    own_name = element.label().decode()
    names = parents or (own_name,)
    if kind in _NUMERIC_CLASSES:
        yield _numeric(element, ".".join(names), shape, flags)
    elif kind == _STRUCT and math.prod(shape) == 1:
        yield from _fields(element, names)
    else:
        reason = f"is a MATLAB {_OTHER_CLASSES.get(kind, 'object')}. Save a numeric array."
        yield unreadable(element.path, ".".join(names), reason)
    if parents:
        element.skip_to(end)


def _fields(element: _Element, names: tuple[str, ...]) -> Iterator[Variable]:
    if len(names) > MAX_NESTING:
        raise InputError(f"{element.path} nests structs deeper than the limit of {MAX_NESTING}.")
    width = int.from_bytes(element.label(), "little")
    for field in np.frombuffer(element.label(), f"S{width}"):
        yield from _matrix(element, (*names, field.decode()))


def _numeric(element: _Element, name: str, shape: tuple[int, ...], flags: int) -> Variable:
    path, start, offset = element.path, element.start, element.offset
    dtype = np.dtype(_NUMERIC_CLASSES[flags & 0xFF])
    is_complex = bool(flags & _COMPLEX_FLAG)

    def fill(target: Array) -> None:
        with path.open("rb") as file:
            again = _Element(path, start, file)
            again.skip_to(offset)
            for part in (target.real, target.imag) if is_complex else (target,):
                kind, length = again.tag()
                # MATLAB stores whole numbers in the smallest type that holds them.
                stored = np.dtype("<" + _STORED_AS[kind])
                if length != part.size * stored.itemsize:
                    raise ValueError(f"'{name}' has {length:,} bytes for {part.size:,} values")
                fill_from_stream(part.T, again.stream, stored)
                again.offset += length
            again.stream.read(8)  # Past the padding, zlib compares its checksum.

    dtype = np.result_type(dtype, np.complex64) if is_complex else dtype
    return Variable(path=path, name=name, shape=shape, dtype=dtype, fill=fill)
