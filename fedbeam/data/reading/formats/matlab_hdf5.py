"""MATLAB's v7.3 files: HDF5, in which cells and struct arrays are tables of references."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py

from fedbeam.data.reading.formats import deepmimo, hdf5
from fedbeam.data.reading.variable import Variable

Struct = Mapping[str, Any]


def variables(path: Path) -> Iterator[Variable]:
    with h5py.File(path, "r", locking=False) as file:
        names = [name for name in file if not name.startswith("#") and hdf5.holds(file, name)]
        datasets = {
            name: [functools.partial(_users, path, s["user"].ref) for s in _structs(file[name])]
            for name in names
            if _has_users(next(_structs(file[name]), {}))
        }
    yield from (each for each in hdf5.variables(path) if each.name.split(".")[0] not in datasets)
    for name, stations in datasets.items():
        yield from deepmimo.variables(path, name, list(stations))


def _has_users(struct: Struct) -> bool:
    return "user" in struct and "channel" in next(_structs(struct["user"]), {})


def _users(path: Path, users: h5py.Reference) -> Iterator[deepmimo.User]:
    with h5py.File(path, "r", locking=False) as file:
        for user in _structs(file[users]):
            arrays = {key: node for key, node in user.items() if isinstance(node, h5py.Dataset)}
            yield {key: hdf5.describe(path, key, node) for key, node in arrays.items()}


def _structs(node: Any) -> Iterator[Struct]:
    """A cell holds references to structs. A struct array is a struct of references."""
    file = node.file
    if _holds_references(node):
        cells = (file[reference] for reference in node[()].flat)
        yield from (_fields(cell) if isinstance(cell, h5py.Group) else {} for cell in cells)
    elif isinstance(node, h5py.Group):
        fields = _fields(node)
        if all(_holds_references(f) and "MATLAB_class" not in f.attrs for f in fields.values()):
            for row in zip(*(field[()].flat for field in fields.values()), strict=True):
                yield {key: file[reference] for key, reference in zip(fields, row, strict=True)}
        else:
            yield fields


def _fields(group: h5py.Group) -> Struct:
    return {key: group[key] for key in deepmimo.FIELDS if hdf5.holds(group, key)}


def _holds_references(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is not None
