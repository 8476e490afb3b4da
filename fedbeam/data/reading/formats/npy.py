"""NumPy's .npy and .npz files."""

import functools
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from numpy.lib import format as npy_format

from fedbeam.data.reading.formats.nested import SPARSE, is_scipy_sparse
from fedbeam.data.reading.variable import Variable, fill_from_stream, unreadable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_PICKLED = (
    "is a pickled array of Python objects, which is never loaded because it could run code. "
    "Save plain arrays of numbers or of str, for example with numpy.savez(file, h=channels)."
)


def variables(path: Path) -> Iterator[Variable]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as stream:
            yield _describe(path, path.stem, stream, path.stat().st_size, lambda: path.open("rb"))
        return
    with zipfile.ZipFile(path) as archive:
        if is_scipy_sparse(name.removesuffix(".npy") for name in archive.namelist()):
            raise InputError(f"{path} {SPARSE}")
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                reopen = functools.partial(_open_member, path, member.filename)
                with archive.open(member) as stream:
                    yield _describe(path, member.filename[:-4], stream, member.file_size, reopen)


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as stream:
        yield stream


def _describe(path: Path, name: str, stream: IO[bytes], num_bytes: int, reopen: Opener) -> Variable:
    if npy_format.read_magic(stream) == (1, 0):
        shape, is_fortran, dtype = npy_format.read_array_header_1_0(stream)
    else:
        shape, is_fortran, dtype = npy_format.read_array_header_2_0(stream)
    if dtype.hasobject:
        return unreadable(path, name, _PICKLED)
    if dtype.kind not in "biufcSUmM" or min(shape, default=0) < 0:
        return unreadable(path, name, f"holds {dtype} of shape {shape}, not plain numbers.")
    start = stream.tell()

    def fill(target: Array) -> None:
        with reopen() as again:
            again.read(start)
            fill_from_stream(target.T if is_fortran else target, again, dtype)

    variable = Variable(path=path, name=name, shape=shape, dtype=dtype, fill=fill)
    stored, declared = num_bytes - start, math.prod(shape) * dtype.itemsize
    if stored < declared:
        row = f" in row {stored * shape[0] // declared}" if shape and not is_fortran else ""
        raise InputError(
            f"{variable} is truncated{row}: its {variable.extent} values take {declared:,} "
            f"bytes, and {stored:,} are there."
        )
    return variable
