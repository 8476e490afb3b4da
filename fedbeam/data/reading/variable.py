"""An array in a file, known by its header until it is read into its final place.

Every format is read piece by piece into a view of the result. Turning the axes, joining real and
imaginary parts and joining files therefore need no second copy of the data.
"""

import itertools
import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NoReturn

import numpy as np

from fedbeam.data.reading import names
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

MAX_BYTES = 32 << 30
MAX_EXPANSION = 200  # Channels hardly compress; this leaves room for 99% of blocked rows.
ALWAYS_ALLOWED_BYTES = 128 << 20
MAX_VARIABLES = 10_000
MAX_NESTING = 16
TEXT = np.dtypes.StringDType()
_TILE_ENTRIES = 1 << 18

# What numpy, zipfile, zlib and h5py raise on a damaged file.
_DAMAGE = (
    *(EOFError, LookupError, OSError, OverflowError, RuntimeError, SyntaxError, TypeError),
    *(ValueError, TokenError, struct.error, zipfile.BadZipFile, zlib.error),
)


class NoRowsError(InputError):
    """A file holds no rows, as the log of a UE that has not measured anything yet."""


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One array of a file.

    Attributes:
        name: as in the file, with dots for nesting; the file's stem if it holds one bare array.
        shape: as the program that wrote it shows it.
        fill: copies the values into an array of that shape, of any strides and dtype.
        has_header: the file itself says that the first axis is the rows.
        axes: the words of `--axes` for its first axes, as far as the file's structure tells them.
        columns: the names of the table's columns that it is made of.
        beam_names: the file's own name for each beam, if it has any.
        omits_unheard: the file names only the beams that were heard, so there may be more.
        left_out: what was passed over in reading it, in words.
        is_matlab: it comes from MATLAB, whose users often put the samples last.
    """

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Callable[[Array], None]
    has_header: bool = False
    axes: tuple[str, ...] = ()
    is_matlab: bool = False
    columns: tuple[str, ...] = ()
    beam_names: tuple[str, ...] | None = None
    omits_unheard: bool = False
    left_out: tuple[str, ...] = ()

    def __str__(self) -> str:
        file = names.shown(self.path)
        return file if self.name == self.path.stem else f"'{self.name}' in {file}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> str:
        return " x ".join(map(str, self.shape)) or "one value"

    def check(self) -> None:
        """Refuse, before memory is set aside, what cannot be read or is past the limits."""
        if self.dtype == object:
            self.fill(np.empty(0))  # An unreadable variable gives its reason.
        if self.size == 0:
            raise InputError(f"{self} is empty: its shape is {self.extent}.")
        declared = self.size * self.dtype.itemsize
        stored = self.path.stat().st_size
        if declared > min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * stored)):
            raise InputError(
                f"{self} declares {self.extent} values, {declared:,} bytes in a file of "
                f"{stored:,}. The limits are {MAX_BYTES >> 30} GiB and {MAX_EXPANSION} times "
                "the file's size."
            )

    def read_into(self, target: Array) -> None:
        # What overflows float32 becomes infinite, and is then refused with its row.
        with reporting_damage(self.path), np.errstate(over="ignore", invalid="ignore"):
            self.fill(target)

    def read(self) -> Array:
        self.check()
        values = np.empty(self.shape, self.dtype)
        self.read_into(values)
        return values


def unreadable(path: Path, name: str, reason: str) -> Variable:
    """Return a variable that is an error only if it is needed."""

    def refuse(target: Array) -> NoReturn:
        raise InputError(f"{variable} {reason}")

    variable = Variable(path=path, name=name, shape=(), dtype=np.dtype(object), fill=refuse)
    return variable


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except _DAMAGE as error:
        raise InputError(
            f"{path} is truncated, damaged or not a {path.suffix} file: {error}"
        ) from None


def tiles(shape: tuple[int, ...], unit: tuple[int, ...] | None) -> Iterator[tuple[slice, ...]]:
    """Cover an array with small tiles, each a multiple of `unit`; without one, in C order."""
    steps = list(unit or (1,) * len(shape))
    for axis in reversed(range(len(shape))):
        steps[axis] = min(shape[axis], steps[axis] * max(1, _TILE_ENTRIES // math.prod(steps)))
    cuts = [
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in zip(shape, steps, strict=True)
    ]
    return itertools.product(*cuts)


def fill_from_stream(target: Array, stream: IO[bytes], dtype: np.dtype[Any]) -> None:
    """Read values that are stored in C order. For Fortran order, pass `target.T`."""
    for tile in tiles(target.shape, None):
        piece = target[tile] if tile else target
        stored = read_exactly(stream, piece.size * dtype.itemsize)
        piece[...] = np.frombuffer(stored, dtype).reshape(piece.shape)


def read_exactly(stream: IO[bytes], num_bytes: int) -> bytes:
    stored = stream.read(num_bytes)
    if len(stored) != num_bytes:
        raise EOFError("it ends in the middle of a variable")
    return stored
