"""What each axis of an array is. Where the shape does not tell, the user is asked."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedbeam.data.reading.variable import Variable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

# The order of axes in a dataset. One beam serves all subcarriers and all receive antennas alike.
_PLACE = {"row": 0, "receiver": 1, "subcarrier": 1, "path": 2, "antenna": 3, "beam": 3, "part": 4}
_CONVENTIONAL_NAMES = ("h", "power", "power_db")
_DEEPMIMO = ("row", "receiver", "antenna", "subcarrier")
_ARRAY_SIZES = (8, 16, 32, 64, 128, 256)
_SAMPLE_ENTRIES = 1 << 17


class WrongSizeError(InputError):
    """However its axes are read, an array does not have the needed number of antennas or beams."""


@dataclass(frozen=True)
class Layout:
    """A variable, and a word of `--axes` for each of its axes that is longer than 1.

    Attributes:
        is_assumed: nobody stated the axes, so the values may still contradict them.
    """

    variable: Variable
    axes: tuple[str, ...]
    is_assumed: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of rows, of subcarriers, and of antennas or beams."""
        return self._count(0), self._count(1), self._count(3)

    @property
    def numbering(self) -> str | None:
        """Say how beams or antennas are numbered, if they span several axes."""
        word = "beam" if "beam" in self.axes else "antenna"
        sizes = [
            n for axis, n in zip(self.axes, _long_sizes(self.variable), strict=True) if axis == word
        ]
        if len(sizes) < 2:
            return None
        first = 1 if self.variable.is_matlab else 0
        example = (first + 1, *[first] * (len(sizes) - 1))
        return (
            f"of the {' x '.join(map(str, sizes))} {word}s the last axis runs fastest, so "
            f"{example} is {word} {math.prod(sizes[1:])}, counted from 0"
        )

    def read_into(self, rows: Array) -> None:
        """Fill a C-contiguous part of the dataset."""
        if "path" in self.axes:
            paths = np.empty((*self.shape[:2], self._count(2), self.shape[2]), rows.dtype)
            self.variable.read_into(self._as_stored(paths))
            with np.errstate(over="ignore", invalid="ignore"):
                paths.sum(axis=2, out=rows)
        else:
            self.variable.read_into(self._as_stored(rows))
        if self.is_assumed and "subcarrier" in self.axes:
            self._refuse_paths(rows)

    def _refuse_paths(self, rows: Array) -> None:
        """DeepMIMO's time-domain channels have the very shape of its OFDM channels."""
        with np.errstate(all="ignore"):
            if not _are_paths(rows):
                return
        as_read = ",".join(self.axes)
        as_paths = "path".join(as_read.rsplit("subcarrier", 1))
        raise InputError(
            f"{self.variable} is {self.variable.extent}, and seems to hold paths (the time "
            f"domain), not subcarriers. To sum them, add --axes {as_paths}. If they are "
            f"subcarriers after all, add --axes {as_read}."
        )

    def _as_stored(self, rows: Array) -> Array:
        """Return a view of the rows that has the variable's shape."""
        sizes = _long_sizes(self.variable)
        order = sorted(range(len(sizes)), key=lambda axis: _PLACE[self.axes[axis]])
        numbers = rows.view(np.float32) if "part" in self.axes else rows
        turned = numbers.reshape([sizes[axis] for axis in order]).transpose(np.argsort(order))
        return np.expand_dims(turned, [i for i, n in enumerate(self.variable.shape) if n == 1])

    def _count(self, place: int) -> int:
        sizes = zip(self.axes, _long_sizes(self.variable), strict=True)
        return math.prod(size for axis, size in sizes if _PLACE[axis] == place)


def stated_layout(variable: Variable, axes: tuple[str, ...]) -> Layout:
    """Check axes that name every axis, or just those longer than 1."""
    sizes, stated = _long_sizes(variable), ",".join(axes)
    if len(axes) >= len(variable.shape):  # MATLAB drops axes of length 1 from the end.
        axes = tuple(axis for axis, size in zip(axes, variable.shape, strict=False) if size > 1)
    elif len(axes) != len(sizes):
        raise InputError(
            f"{variable} is {variable.extent}: --axes {stated} needs a word for each axis."
        )
    parts = [size for axis, size in zip(axes, sizes, strict=True) if axis == "part"]
    if parts and (parts != [2] or variable.dtype.kind == "c"):
        raise InputError(
            f"{variable} is {variable.extent}, {variable.dtype.name}. In --axes {stated}, 'part' "
            "must be one axis of length 2 in a real array."
        )
    return Layout(variable, axes)


def find_layout(
    variable: Variable, last: str, width: int | None, expected: int | None, preset: str | None
) -> Layout:
    """Work the axes out from the shape, or ask for them.

    Args:
        last: "antenna" or "beam".
        width: the number of antennas that the user states. It outweighs the convention.
        expected: the number that a model or other files have. It counts only where the shape
            leaves a doubt.
    """
    if variable.has_header:
        return stated_layout(variable, ("row", last))
    if len(variable.axes) == len(variable.shape) > 1:
        return stated_layout(variable, variable.axes)
    if preset == "deepmimo" and len(variable.shape) == 4 and variable.dtype.kind == "c":
        return replace(stated_layout(variable, _DEEPMIMO), is_assumed=True)
    part = ("part",) if last == "antenna" and variable.dtype.kind != "c" else ()
    sizes = _long_sizes(variable)[: -1 if part else None]
    if len(sizes) <= 1:
        return Layout(variable, (last,) * len(sizes) + part)
    needed = width or expected
    if axes := _evident_axes(variable, sizes, last, width, needed):
        return Layout(variable, axes + part, is_assumed=True)
    layouts = [Layout(variable, axes + part) for axes in _possible_axes(len(sizes), last)]
    if needed and not any(math.prod(some) == needed for some in _subsets(sizes)):
        whose = "--array says" if width else "the model or the other data has"
        raise WrongSizeError(
            f"{variable} is {variable.extent}, but {whose} {needed} {last}s: no axis has that many."
        )
    layouts.sort(key=lambda each: (each.shape[2] != needed, each.axes.count("row") != 1))
    raise InputError(_question(variable, layouts, last))


def ends_in_parts(variable: Variable) -> bool:
    """Tell whether a real array looks like [rows, antennas, 2], as a model's input does."""
    return len(_long_sizes(variable)) > 2 and _long_sizes(variable)[-1] == 2


def _evident_axes(
    variable: Variable, sizes: list[int], last: str, width: int | None, needed: int | None
) -> tuple[str, ...] | None:
    """Return the words for two or more axes if only one reading is plausible."""
    has_rows_first = variable.axes[:1] == ("row",) and variable.shape[0] > 1
    # A name from our manual implies rows first, but MATLAB's users call any channel h.
    name = variable.name.rpartition(".")[2]
    is_named = name == "power_db" if variable.is_matlab else name in _CONVENTIONAL_NAMES
    is_unique = sizes[has_rows_first:].count(needed or 0) == 1
    if len(sizes) == 2:
        is_stated = bool(width) and is_unique
        if has_rows_first or (not is_stated and _looks_rows_first(variable, sizes, is_named)):
            return ("row", last)
        return (("row", last) if sizes[1] == needed else (last, "row")) if is_unique else None
    # Sionna's exports have more than four axes, and their paths look just like subcarriers.
    if not is_unique or needed not in sizes[1:] or len(variable.shape) > 4:
        return None
    longer = [size for size in sizes[1:] if size > sizes[0] and size != needed]
    could_end_in_samples = _is_power_of_two(sizes[0]) and not all(map(_is_power_of_two, longer))
    if has_rows_first or sizes[0] == max(sizes) or (is_named and not could_end_in_samples):
        other = "subcarrier" if last == "antenna" else "row"
        return ("row", *(last if size == needed else other for size in sizes[1:]))
    return None


def _looks_rows_first(variable: Variable, sizes: list[int], is_named: bool) -> bool:
    """Rows come first by convention, unless the sizes suggest the opposite just as well."""
    first, second = sizes
    is_usual = _is_power_of_two(second)
    if second > max(first, 1024 if is_usual else 128):
        return False
    if is_named:
        return True
    if variable.is_matlab and second > first and (not is_usual or _is_power_of_two(first)):
        return False
    first_could_be_antennas = first in _ARRAY_SIZES and (not is_usual or second > max(first, 64))
    return first != second and not first_could_be_antennas


def _is_power_of_two(size: int) -> bool:
    return size.bit_count() == 1


def _subsets(sizes: list[int]) -> Iterator[tuple[int, ...]]:
    """Antennas or beams may span up to four axes, as the pairs of two planar arrays do."""
    return (some for count in range(1, 5) for some in itertools.combinations(sizes, count))


def _possible_axes(num_axes: int, last: str) -> list[tuple[str, ...]]:
    """List every reading. With many axes, list those with one axis of rows and one of `last`."""
    words = ("row", last, "subcarrier") if last == "antenna" else ("row", last)
    if len(words) ** num_axes <= 32:
        every = itertools.product(words, repeat=num_axes)
        return [axes for axes in every if last in axes]
    other = "subcarrier" if last == "antenna" else last
    return [
        tuple({rows: "row", own: last}.get(axis, other) for axis in range(num_axes))
        for rows, own in itertools.permutations(range(num_axes), 2)
        if other != last or own == (rows + 1) % num_axes
    ]


def _question(variable: Variable, layouts: list[Layout], last: str) -> str:
    lines = [
        f"{variable} is {variable.extent}, which can be read in more than one way. "
        "Say what its axes longer than 1 are:"
    ]
    for layout in layouts:
        num_rows, num_subcarriers, width = layout.shape
        wide = f" on {num_subcarriers} subcarriers" if num_subcarriers > 1 else ""
        rows = f"{num_rows} rows" if num_rows > 1 else "1 row"
        lines.append(f"  --axes {','.join(layout.axes)}   {rows} of {width} {last}s{wide}")
    if last == "antenna" and len(_long_sizes(variable)) > 2:
        lines.append(
            "An axis may also be receiver, path (summed) or part (real, imaginary), and any word "
            "may come more than once."
        )
    return "\n".join(lines)


def _are_paths(rows: Array) -> bool:
    """Tell whether the subcarriers of [num_rows, num_subcarriers, num_antennas] are really paths.

    A path is one plane wave, equally strong at every antenna, with a direction and a power of its
    own. A subcarrier is the sum of all paths, so it is a plane wave only if all are the same one.
    """
    sample = rows[:: -(-rows.size // _SAMPLE_ENTRIES)].astype(np.complex128)
    magnitude = np.abs(sample)
    level = magnitude.mean(axis=2)
    if not (magnitude.std(axis=2) <= 1e-3 * level).all():
        return False
    each, strongest = np.arange(len(sample)), level.argmax(axis=1)
    peak = level[each, strongest][:, None]
    overlap = np.abs(np.einsum("rsa,ra->rs", sample, sample[each, strongest].conj()))
    points_elsewhere = overlap < 0.9 * level * peak * rows.shape[2]
    return bool((points_elsewhere & (level < 0.8 * peak)).any())


def _long_sizes(variable: Variable) -> list[int]:
    return [size for size in variable.shape if size > 1]
