"""HDF5 files, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fedbeam.data.reading.formats.nested import EMPTY, SPARSE, Cell, Node, Struct, flatten
from fedbeam.data.reading.variable import TEXT, Variable, tiles
from fedbeam.ndarrays import Array

_PART_FIELDS = ({"real", "imag"}, {"re", "im"})


def variables(path: Path) -> Iterator[Variable]:
    with h5py.File(path, "r", locking=False) as file:
        yield from flatten(path, _group(path, file, ()))


def _node(path: Path, parent: h5py.Group, key: Any, above: tuple[h5py.Group, ...] = ()) -> Node:
    """Describe a member of a group, or what a reference points to."""
    member = parent[key]
    if isinstance(member, h5py.Group):
        return "contains itself." if member in above else _group(path, member, above)
    return _dataset(path, member) if isinstance(member, h5py.Dataset) else EMPTY


def _group(path: Path, group: h5py.Group, above: tuple[h5py.Group, ...]) -> Node:
    if "MATLAB_sparse" in group.attrs:
        return SPARSE
    # MATLAB keeps the contents of cells and objects under #refs# and #subsystem#. Links are left
    # out since they can lead to other files.
    names = [
        name
        for name in group
        if not name.startswith("#") and isinstance(group.get(name, getlink=True), h5py.HardLink)
    ]
    if not (names and "MATLAB_class" in group.attrs and all(_is_field(group[n]) for n in names)):
        return {
            name: functools.partial(_node, path, group, name, (*above, group)) for name in names
        }
    fields = {name: _cell(path, group[name]) for name in names}

    def struct(index: int) -> Struct:
        return {name: field.elements[index] for name, field in fields.items()}

    first = fields[names[0]]
    return Cell(first.shape, [functools.partial(struct, i) for i in range(len(first.elements))])


def _is_field(member: Any) -> bool:
    """Tell a field of a struct array, which is stored like a cell that has no class."""
    return _holds_references(member) and "MATLAB_class" not in member.attrs


def _holds_references(member: Any) -> bool:
    return isinstance(member, h5py.Dataset) and h5py.check_ref_dtype(member.dtype) is not None


def _cell(path: Path, dataset: h5py.Dataset) -> Cell:
    if dataset.size > path.stat().st_size:  # Each element takes many bytes of the file.
        raise ValueError(f"a cell declares {dataset.size:,} elements")
    references, file = np.asarray(dataset[()]).T, dataset.file
    return Cell(
        references.shape, [functools.partial(_node, path, file, r) for r in references.flat]
    )


def _dataset(path: Path, dataset: h5py.Dataset) -> Node:
    matlab_class = np.asarray(dataset.attrs.get("MATLAB_class", "")).astype(str).item()
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if not dataset.size or "MATLAB_empty" in dataset.attrs:
        return EMPTY
    if matlab_class == "cell" and _holds_references(dataset):
        return _cell(path, dataset)
    if matlab_class == "char" or "MATLAB_object_decode" in dataset.attrs:
        return f"is a MATLAB {matlab_class}. Save a numeric array."
    if set(dataset.dtype.names or ()) in _PART_FIELDS:
        dtype = np.result_type(dataset.dtype[0], np.complex64)
    elif is_text or dataset.dtype.kind in "biufc":
        dtype = TEXT if is_text else dataset.dtype
    else:
        return f"holds {dataset.dtype}, not plain numbers."
    reference, is_matlab = dataset.ref, bool(matlab_class)

    def fill(target: Array) -> None:
        with h5py.File(path, "r", locking=False) as file:
            _copy(file[reference], target.T if is_matlab else target, is_text)

    shape = dataset.shape[::-1] if is_matlab else dataset.shape
    return Variable(path=path, name="", shape=shape, dtype=dtype, fill=fill, is_matlab=is_matlab)


def _copy(dataset: h5py.Dataset, target: Array, is_text: bool) -> None:
    # Tiles of whole chunks, so that no chunk is decompressed twice.
    for tile in tiles(dataset.shape, dataset.chunks):
        stored = dataset.asstr("utf-8")[tile] if is_text else dataset[tile]
        if dataset.dtype.names:
            imag, real = sorted(dataset.dtype.names)
            target.real[tile], target.imag[tile] = stored[real], stored[imag]
        else:
            target[tile] = stored
