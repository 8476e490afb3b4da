"""MATLAB's .mat files. Those of v5 to v7 are loaded by scipy; those of v7.3 are HDF5.

scipy trusts a file: it allocates whatever a header declares, and some damage crashes the process.
So each variable's tags are checked against the format and the limits before scipy is given it.
"""

import functools
import itertools
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.data.reading.formats.nested import EMPTY, SPARSE, Cell, Node, flatten
from fedbeam.data.reading.variable import (
    ALWAYS_ALLOWED_BYTES,
    MAX_BYTES,
    MAX_EXPANSION,
    MAX_NESTING,
    Variable,
    read_exactly,
)
from fedbeam.errors import InputError

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED, _VALUE_TYPES = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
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
    from scipy.io import loadmat

    faults = _check_variables(path)
    sound = [name for name, fault in faults.items() if not fault]
    loaded = loadmat(str(path), variable_names=sound) if sound else {}
    return flatten(
        path,
        {name: functools.partial(_node, path, faults[name] or loaded[name]) for name in faults},
    )


def _node(path: Path, value: Any) -> Node:
    """Describe what scipy has loaded. A string is the reason why it has not."""
    if isinstance(value, str):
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


def _check_variables(path: Path) -> dict[str, str]:
    """Return each variable's name, with the reason why it must not be loaded, if there is one."""
    faults: dict[str, str] = {}
    file_bytes = path.stat().st_size
    allowed = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * file_bytes))
    with path.open("rb") as file:
        file.seek(_HEADER_BYTES)
        while file.tell() < file_bytes:
            kind, length = struct.unpack("<II", tag := read_exactly(file, 8))
            if (missing := file.tell() + length - file_bytes) > 0:
                raise EOFError(f"its last {missing:,} bytes are missing")
            stored = file.read(length) if kind == _COMPRESSED else tag + file.read(length)
            name, fault, cost = _check_variable(path, stored, kind == _COMPRESSED, allowed)
            allowed -= cost
            if name:  # MATLAB keeps the contents of objects in a variable with no name.
                faults[name] = faults.get(name) or fault
    return faults


def _check_variable(
    path: Path, stored: bytes, is_packed: bool, allowed: int
) -> tuple[str, str, int]:
    """Return a variable's name, its fault if any, and its bytes as the limit counts them."""

    def first_bytes(count: int) -> memoryview:
        return memoryview(zlib.decompressobj().decompress(stored, count) if is_packed else stored)

    head = first_bytes(512)
    flags, second, third = (item for _, item in itertools.islice(_items(head[8:]), 3))
    name = bytes(second if flags[0] == _OPAQUE else third).decode("latin1")
    if flags[0] in (_OBJECT, _FUNCTION, _OPAQUE):
        return name, _NOT_NUMERIC, 0
    if (length := int.from_bytes(head[4:8], "little")) > allowed:
        return name, _TOO_LARGE, 0
    # Asking for more than is there makes zlib compare its checksum.
    cost = length + _BYTES_PER_ARRAY * _count_arrays(path, first_bytes(length + 16)[8:], depth=0)
    return (name, _TOO_LARGE, length) if cost > allowed else (name, "", cost)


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
        elif kind in _VALUE_TYPES and not num_inner and len(own) < 7:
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
