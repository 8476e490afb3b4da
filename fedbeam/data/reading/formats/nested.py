"""Lists the arrays in MATLAB's structs and cells, and in HDF5's groups, as variables.

A struct's fields get dotted names. A cell of arrays becomes one array with a row for each element,
and so does each field of a struct array. DeepMIMO's `dataset{1}.user{i}.channel` and `.loc` become
`dataset.bs1.h` and `dataset.bs1.position`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedbeam.data.reading.variable import MAX_NESTING, Variable, unreadable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

SPARSE = "is a sparse matrix. Save it as a dense one: full(x) in MATLAB, x.toarray() in Python."
EMPTY = "is empty."

Opener = Callable[[], "Node"]
"""Parts are opened on demand, since a file can hold millions that nobody needs."""
Struct = Mapping[str, Opener]


@dataclass(frozen=True)
class Cell:
    """A cell array or a struct array, with its elements in C order."""

    shape: tuple[int, ...]
    elements: Sequence[Opener]


Node = Variable | Struct | Cell | str
"""A string says why a part cannot be read, in words that follow its name."""


def flatten(path: Path, node: Node, names: tuple[str, ...] = ()) -> Iterator[Variable]:
    name = ".".join(names)
    if len(names) > MAX_NESTING + 1:
        raise InputError(f"{path} nests its variables deeper than the limit of {MAX_NESTING}.")
    if isinstance(node, Variable):
        yield replace(node, name=name)
    elif isinstance(node, str):
        yield unreadable(path, name, node)
    elif stations := _deepmimo_stations(node):
        yield from _deepmimo_variables(path, name, stations)
    elif isinstance(node, Cell):
        yield from _cell_variables(path, name, node)
    elif is_scipy_sparse(node):
        yield unreadable(path, name or path.stem, SPARSE)
    elif not node and names:
        yield unreadable(path, name, EMPTY)
    else:
        for field, open_field in node.items():
            yield from flatten(path, open_field(), (*names, field))


def is_scipy_sparse(names: Iterable[str]) -> bool:
    """Tell the arrays in which scipy stores a sparse matrix, whose `data` is no channel."""
    held = set(names)
    return {"data", "indices", "indptr"} <= held or {"data", "format", "shape"} <= held


def _cell_variables(path: Path, name: str, cell: Cell) -> Iterator[Variable]:
    first = cell.elements[0]()
    if isinstance(first, Mapping):
        for field in first:
            yield _stacked(path, f"{name}.{field}", cell.shape, _field_of_each(cell, field))
    elif len(cell.elements) == 1 and isinstance(first, Variable):
        yield replace(first, name=name)
    else:
        yield _stacked(path, name, cell.shape, (element() for element in cell.elements))


def _field_of_each(cell: Cell, field: str) -> Iterator[Node]:
    for element in cell.elements:
        struct = element()
        yield struct[field]() if isinstance(struct, Mapping) and field in struct else EMPTY


def _stacked(path: Path, name: str, shape: tuple[int, ...], nodes: Iterable[Node]) -> Variable:
    """Join a cell's arrays along new first axes. An empty element is a row with no signal."""
    arrays: dict[int, Variable] = {}
    for index, node in enumerate(nodes):
        if isinstance(node, Variable) and node.dtype.kind in "biufc":
            arrays[index] = node
        elif node != EMPTY:
            reason = f"is a MATLAB cell whose element {index + 1} is no dense numeric array."
            return unreadable(path, name, reason)
    if not arrays:
        return unreadable(path, name, EMPTY)
    first = next(iter(arrays.values()))
    for index, array in arrays.items():
        if [n for n in array.shape if n > 1] != [n for n in first.shape if n > 1]:
            sizes = f"is {array.extent}, and an earlier one {first.extent}"
            return unreadable(path, name, f"needs arrays of one size: element {index + 1} {sizes}.")
    shape = tuple(size for size in shape if size > 1) or (1,)
    dtype = np.result_type(np.float32, *{array.dtype for array in arrays.values()})

    def fill(target: Array) -> None:
        target[...] = 0 if target.dtype.kind == "c" else -np.inf
        for index, array in arrays.items():
            target[np.unravel_index(index, shape)] = array.read().reshape(first.shape)

    axes = ("row",) if len(shape) == 1 else ()
    return replace(first, name=name, shape=shape + first.shape, dtype=dtype, fill=fill, axes=axes)


def _deepmimo_stations(node: Struct | Cell) -> list[Cell]:
    """Return the users of each base station, or nothing if this is not DeepMIMO's layout."""
    stations = []
    for open_station in _as_cell(node).elements:
        station = open_station()
        if not (isinstance(station, Mapping) and "user" in station):
            return []
        users = _as_cell(station["user"]())
        if not (isinstance(first := users.elements[0](), Mapping) and "channel" in first):
            return []
        stations.append(users)
    return stations


def _as_cell(node: Node) -> Cell:
    return node if isinstance(node, Cell) else Cell((1,), [lambda: node])


def _deepmimo_variables(path: Path, name: str, stations: list[Cell]) -> Iterator[Variable]:
    earlier: Array = np.empty(0)
    for number, users in enumerate(stations, start=1):
        prefix, shape = f"{name}.bs{number}".lstrip("."), (len(users.elements),)
        yield _deepmimo_channels(path, f"{prefix}.h", users)
        places = _stacked(path, f"{prefix}.position", shape, _field_of_each(users, "loc"))
        # Base stations mostly share their users, and then there is nothing to choose between.
        if places.shape and not np.array_equal(earlier, earlier := places.read()):
            yield replace(places, fill=functools.partial(np.copyto, src=earlier))


def _deepmimo_channels(path: Path, name: str, users: Cell) -> Variable:
    """Stack the users' channels. In the time domain each has a slice for each of its own paths.

    Only there does DeepMIMO give a user `ToA`, the paths' times of arrival.
    """
    channels, shape = list(_field_of_each(users, "channel")), (len(users.elements),)
    is_time_domain = any(
        isinstance(channel, Variable)
        and isinstance(toa, Variable)
        and channel.shape[2:] == (toa.size,)
        for channel, toa in zip(channels, _field_of_each(users, "ToA"), strict=True)
    )
    if not is_time_domain:
        stacked = _stacked(path, name, shape, channels)
        # MATLAB stores a complex array as real if it happens to have no imaginary part.
        return replace(stacked, dtype=np.dtype(np.complex64)) if stacked.shape else stacked
    summed = (_summed(each) if isinstance(each, Variable) else each for each in channels)
    return replace(_stacked(path, name, shape, summed), axes=("row", "receiver", "antenna"))


def _summed(paths: Variable) -> Variable:
    """Add up [receivers, antennas, paths] to the narrowband channel."""

    def fill(target: Array) -> None:
        target[...] = paths.read().reshape(*target.shape, -1).sum(axis=2)

    return replace(paths, shape=paths.shape[:2], dtype=np.dtype(np.complex64), fill=fill)
