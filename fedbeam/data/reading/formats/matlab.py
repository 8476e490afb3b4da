"""MATLAB's .mat files. Those of v7.3 are HDF5.

In v5 to v7, a plain numeric array is streamed into its place, since scipy would hold it three
times over. scipy loads cells and structs. It trusts a file: it allocates whatever a header
declares, and some damage crashes the process. So their tags are checked first.
"""

import functools
import io
import itertools
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from fedbeam.data.reading.formats.nested import EMPTY, SPARSE, Cell, Node, flatten
from fedbeam.data.reading.variable import (
    ALWAYS_ALLOWED_BYTES,
    MAX_BYTES,
    MAX_EXPANSION,
    MAX_NESTING,
    Variable,
    fill_from_stream,
    read_exactly,
)
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED, _TEXT_TYPES = 14, 15, (16, 17, 18)
_NUMBER_TYPES = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
_NUMERIC_CLASSES = dict(enumerate("dfbBhHiIqQ", start=6))
_CELL, _STRUCT, _OBJECT, _SPARSE, _FUNCTION, _OPAQUE, _COMPLEX_FLAG = 1, 2, 3, 5, 16, 17, 0x800
_BYTES_PER_ARRAY = 200  # What an array costs in memory besides its values.
_NOT_NUMERIC = "is MATLAB text or an object. Save a numeric array."
_TOO_LARGE = (
    f"declares too many values. The limits are {MAX_BYTES >> 30} GiB and {MAX_EXPANSION} times the "
    "file's size."
)


def variables(path: Path) -> Iterator[Variable]:
    with path.open("rb") as file:
        version = file.read(_HEADER_BYTES)[-4:]
    if version == b"\x00\x02IM":
        from fedbeam.data.reading.formats import hdf5

        return hdf5.variables(path)
    if version != b"\x00\x01IM":
        raise ValueError("it has no header of MATLAB v5 to v7.3. Save it with -v7.")
    found = _list_variables(path)
    if nested := [name for name, node in found.items() if node is None]:
        from scipy.io import loadmat

        found |= {k: v for k, v in loadmat(str(path), variable_names=nested).items() if k in nested}
    return flatten(path, {name: functools.partial(_node, path, found[name]) for name in found})


def _node(path: Path, value: Any) -> Node:
    """Describe what scipy has loaded."""
    if isinstance(value, str | Variable):
        return value
    if hasattr(value, "toarray"):
        return SPARSE
    if type(value) is not np.ndarray or value.dtype.kind in "SU":
        return _NOT_NUMERIC if np.size(value) else EMPTY
    if value.size == 0:
        return EMPTY
    if value.dtype.kind in "biufc":
        fill = functools.partial(np.copyto, src=value, casting="unsafe")
        shape, dtype = value.shape, value.dtype
        return Variable(path=path, name="", shape=shape, dtype=dtype, fill=fill, is_matlab=True)

    def element(index: int) -> Node:
        held = value.flat[index]
        if fields := value.dtype.names:
            return {field: functools.partial(_node, path, held[field]) for field in fields}
        return _node(path, held)

    if value.dtype.names and value.size == 1:
        return element(0)
    return Cell(value.shape, [functools.partial(element, index) for index in range(value.size)])


def _list_variables(path: Path) -> dict[str, Variable | str | None]:
    """Return by name each plain array, the reason why one is not read, or None if scipy may."""
    found: dict[str, Variable | str | None] = {}
    file_bytes, start = path.stat().st_size, _HEADER_BYTES
    allowed = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * file_bytes))
    with path.open("rb") as file:
        while start < file_bytes:
            stream, end = _open_variable(file, start)
            if end > file_bytes:
                raise EOFError(f"its last {end - file_bytes:,} bytes are missing")
            length = struct.unpack("<II", read_exactly(stream, 8))[1]
            body = stream.read(min(length, 512))
            flags, sizes, label = (
                item for _, item in itertools.islice(_items(memoryview(body)), 3)
            )
            name = bytes(sizes if flags[0] == _OPAQUE else label).decode("latin1")
            node: Variable | str | None = _NOT_NUMERIC
            if length > allowed:
                node = _TOO_LARGE
            elif flags[0] in _NUMERIC_CLASSES:
                node = _plain_array(path, start, tuple(sizes.cast("I")), *flags[:4].cast("I"))
            elif flags[0] not in (_OBJECT, _FUNCTION, _OPAQUE):
                body += read_exactly(stream, length - len(body))
                stream.read(1)  # At the end, zlib compares its checksum.
                cost = length + _BYTES_PER_ARRAY * _count_arrays(path, memoryview(body), depth=0)
                node = _TOO_LARGE if cost > allowed else None
                allowed -= length if node else cost
            # MATLAB keeps the contents of objects in a variable with no name. Of two variables
            # with one name, scipy would load the first.
            if name:
                found.setdefault(name, node)
            start = end
    return found


def _open_variable(file: IO[bytes], start: int) -> tuple[IO[bytes], int]:
    """Return a stream of the variable at `start`, from its tag on, and its end in the file."""
    file.seek(start)
    kind, length = struct.unpack("<II", read_exactly(file, 8))
    if kind == _COMPRESSED:
        return io.BufferedReader(_Inflated(file)), start + 8 + length
    file.seek(start)
    return file, start + 8 + length


class _Inflated(io.RawIOBase):
    """The content of a zlib stream, for which the standard library has no file object."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._zlib = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        plain = b""
        while not plain and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._file.read(1 << 16)
            if not (plain := self._zlib.decompress(packed, len(buffer))) and not packed:
                break
        buffer[: len(plain)] = plain
        return len(plain)


def _plain_array(path: Path, start: int, shape: tuple[int, ...], flags: int) -> Variable | str:
    def fill(target: Array) -> None:
        with path.open("rb") as file:
            stream = _open_variable(file, start)[0]
            read_exactly(stream, 8)
            parts = (target.real, target.imag) if flags & _COMPLEX_FLAG else (target,)
            for part in (None, None, None, *parts):  # The flags, shape and name come first.
                kind, short = struct.unpack("<HH", read_exactly(stream, 4))
                length = short or int.from_bytes(read_exactly(stream, 4), "little")
                if part is None:
                    read_exactly(stream, length)
                # MATLAB stores whole numbers in the smallest type that holds them.
                elif length == part.size * (stored := np.dtype(_NUMBER_TYPES[kind])).itemsize:
                    fill_from_stream(part.T, stream, stored)
                else:
                    raise ValueError("a variable does not hold what its header declares")
                stream.read(4 - short if short else -length % 8)
            stream.read(1)  # At the end, zlib compares its checksum.

    dtype = np.dtype(_NUMERIC_CLASSES[flags & 0xFF])
    dtype = np.result_type(dtype, np.complex64) if flags & _COMPLEX_FLAG else dtype
    array = Variable(path=path, name="", shape=shape, dtype=dtype, fill=fill, is_matlab=True)
    return array if array.size else EMPTY


def _items(body: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the type and the bytes of each item. Up to 4 bytes share their 8 with a short tag."""
    at = 0
    while at < len(body):
        kind, short, length = struct.unpack_from("<HHI", body, at)
        if short > 4 or (not short and at + 8 + length > len(body)):
            raise ValueError("an item is longer than the variable that holds it")
        yield kind, body[at + 4 : at + 4 + short] if short else body[at + 8 : at + 8 + length]
        at += 8 if short else 8 + length + -length % 8


def _count_arrays(path: Path, body: memoryview, depth: int) -> int:
    """Check that an array holds just what its class and shape declare, and so do those in it."""
    if depth > MAX_NESTING:
        raise InputError(f"{path} nests its variables deeper than the limit of {MAX_NESTING}.")
    if not body:
        return 1
    own: list[memoryview] = []
    num_inner = num_arrays = 0
    for kind, item in _items(body):
        if kind == _MATRIX:
            num_inner, num_arrays = num_inner + 1, num_arrays + _count_arrays(path, item, depth + 1)
        elif kind in (*_NUMBER_TYPES, *_TEXT_TYPES) and not num_inner and len(own) < 7:
            own.append(item)
        else:
            raise ValueError(f"it has an item of type {kind} out of place")
    flags = struct.unpack("<II", own[0])[0]
    kind, num_parts = flags & 0xFF, 2 if flags & _COMPLEX_FLAG else 1
    size = 1 if kind in (_SPARSE, _OPAQUE) else math.prod(own[1][:128].cast("I"))
    is_unknown = kind != _OPAQUE and not (0 < kind < _OPAQUE and len(own[1]) >= 8)
    if kind in (_STRUCT, _OBJECT):
        num_fields = len(own[-1]) // max(1, int.from_bytes(own[-2], "little"))
        declared = (5 if kind == _STRUCT else 6, size * num_fields)
    else:
        special = {
            _CELL: (3, size),
            _SPARSE: (5 + num_parts, 0),
            _FUNCTION: (3, 1),
            _OPAQUE: (4, 1),
        }
        declared = special.get(kind, (3 + num_parts, 0))
    if (len(own), num_inner) != declared or size > len(body) or is_unknown:
        raise ValueError("a variable does not hold what its header declares")
    return 1 + num_arrays
