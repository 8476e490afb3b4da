"""HDF5 files, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from fedbeam.data.reading.variable import MAX_NESTING, TEXT, Variable, tiles, unreadable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

_PART_FIELDS = ({"real", "imag"}, {"re", "im"})


def variables(path: Path) -> Iterator[Variable]:
    with h5py.File(path, "r", locking=False) as file:
        yield from _walk(path, file, depth=0, seen=set())


def holds(group: h5py.Group, name: str) -> bool:
    """Links count for nothing, since they can lead to other files."""
    return isinstance(group.get(name, getlink=True), h5py.HardLink)


def _walk(path: Path, group: h5py.Group, depth: int, seen: set[h5py.Group]) -> Iterator[Variable]:
    if depth > MAX_NESTING:
        raise InputError(f"{path} nests groups deeper than the limit of {MAX_NESTING}.")
    seen.add(group)
    for name in group:
        # MATLAB keeps the contents of cells and objects under #refs# and #subsystem#.
        if name.startswith("#") or not holds(group, name):
            continue
        member = group[name]
        if isinstance(member, h5py.Dataset):
            yield describe(path, member.name.lstrip("/"), member)
        elif isinstance(member, h5py.Group) and member not in seen:
            yield from _walk(path, member, depth + 1, seen)


def describe(path: Path, location: str, dataset: h5py.Dataset) -> Variable:
    name = location.replace("/", ".")
    matlab_class = np.asarray(dataset.attrs.get("MATLAB_class", "")).astype(str).item()
    fields = dataset.dtype.names or ()
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if dataset.shape is None or "MATLAB_empty" in dataset.attrs:
        return unreadable(path, name, "is empty.")
    if matlab_class in ("cell", "char") or "MATLAB_object_decode" in dataset.attrs:
        return unreadable(path, name, f"is a MATLAB {matlab_class}. Save a numeric array.")
    if set(fields) in _PART_FIELDS:
        dtype = np.result_type(dataset.dtype[0], np.complex64)
    elif is_text or dataset.dtype.kind in "biufc":
        dtype = TEXT if is_text else dataset.dtype
    else:
        return unreadable(path, name, f"holds {dataset.dtype}, not plain numbers.")

    def fill(target: Array) -> None:
        target = target.T if matlab_class else target
        if dataset:  # Its file is still open.
            return _copy(dataset, target, is_text)
        with h5py.File(path, "r", locking=False) as file:
            return _copy(file[location], target, is_text)

    shape = dataset.shape[::-1] if matlab_class else dataset.shape
    return Variable(path=path, name=name, shape=shape, dtype=dtype, fill=fill)


def _copy(dataset: h5py.Dataset, target: Array, is_text: bool) -> None:
    # Tiles of whole chunks, so that no chunk is decompressed twice.
    for tile in tiles(dataset.shape, dataset.chunks):
        stored = dataset.asstr("utf-8")[tile] if is_text else dataset[tile]
        if dataset.dtype.names:
            imag, real = sorted(dataset.dtype.names)
            target.real[tile], target.imag[tile] = stored[real], stored[imag]
        else:
            target[tile] = stored
