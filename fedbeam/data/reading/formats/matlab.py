"""MATLAB's level 5 files (`save -v6` and `-v7`): numeric arrays, also as fields of a struct.

scipy.io.loadmat holds a complex array twice while it joins the parts, cannot tell that a variable
is complex without loading it, and would add 140 MB to a device's install.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fedbeam.data.reading.formats import deepmimo
from fedbeam.data.reading.formats.matlab_stream import Element
from fedbeam.data.reading.variable import (
    MAX_NESTING,
    Variable,
    fill_from_stream,
    read_exactly,
    unreadable,
)
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

_HEADER_BYTES = 128
_CELL, _STRUCT, _OPAQUE, _COMPLEX_FLAG = 1, 2, 17, 0x800
_USERS = ".user{}"
_STORED_AS = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
_NUMERIC_CLASSES = dict(enumerate("dfbBhHiIqQ", start=6))
_OTHER_CLASSES = {1: "cell array", 2: "struct array", 4: "char array", 5: "sparse matrix"}


def variables(path: Path) -> Iterator[Variable]:
    with path.open("rb") as file:
        version = file.read(_HEADER_BYTES)[-4:]
        if version == b"\x00\x02IM":
            from fedbeam.data.reading.formats import matlab_hdf5

            yield from matlab_hdf5.variables(path)
            return
        if version != b"\x00\x01IM":
            raise ValueError("it has no header of MATLAB v5 to v7.3. Save it with -v7.")
        start, end = _HEADER_BYTES, path.stat().st_size
        while start < end:
            file.seek(start)
            length = 8 + struct.unpack("<II", read_exactly(file, 8))[1]
            if start + length > end:
                raise EOFError(f"its last {start + length - end:,} bytes are missing")
            yield from _or_deepmimo(list(_matrix(Element(path, start, file), parents=())))
            start += length


def _or_deepmimo(listed: list[Variable]) -> Iterable[Variable]:
    """Return what one variable holds: as it is listed, unless it has cells of users."""
    for each in listed:
        if each.name.endswith(_USERS):
            path, name = each.path, each.name.removesuffix(_USERS)
            return deepmimo.variables(path, name, deepmimo.load_stations(path, name))
    return listed


def _matrix(element: Element, parents: tuple[str, ...]) -> Iterator[Variable]:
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
    elif kind in (_CELL, _STRUCT) and math.prod(shape) and (users := _users(element, names, kind)):
        element.skip_to(end)  # scipy, which is to load it, would expand it without limit.
        yield users
    else:
        reason = f"is a MATLAB {_OTHER_CLASSES.get(kind, 'object')}. Save a numeric array."
        yield unreadable(element.path, ".".join(names), reason)
    if parents:
        element.skip_to(end)


def _users(element: Element, names: tuple[str, ...], kind: int) -> Variable | None:
    """Look into the first struct of an array for DeepMIMO's users, or for a user's channel."""
    if names[1:] not in ((), ("user",)) or element.num_peeks > 1:
        return None
    element.num_peeks += 1
    first = (_matrix if kind == _CELL else _fields)(element, names)
    signs = (names[0] + _USERS, f"{names[0]}.user.channel")
    if any(each.name in signs for each in first):
        return unreadable(element.path, signs[0], "holds DeepMIMO's users.")
    return None


def _fields(element: Element, names: tuple[str, ...]) -> Iterator[Variable]:
    if len(names) > MAX_NESTING:
        raise InputError(f"{element.path} nests structs deeper than the limit of {MAX_NESTING}.")
    width = int.from_bytes(element.label(), "little")
    for field in np.frombuffer(element.label(), f"S{width}"):
        yield from _matrix(element, (*names, field.decode()))


def _numeric(element: Element, name: str, shape: tuple[int, ...], flags: int) -> Variable:
    path, start, offset = element.path, element.start, element.offset
    dtype = np.dtype(_NUMERIC_CLASSES[flags & 0xFF])
    is_complex = bool(flags & _COMPLEX_FLAG)

    def fill(target: Array) -> None:
        with path.open("rb") as file:
            again = Element(path, start, file)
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
