"""What each axis of an array is. Where the shape does not tell, the user is asked."""

import math
from dataclasses import dataclass

import numpy as np

from fedbeam.data.reading import names
from fedbeam.data.reading.variable import Variable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

# The order of axes in a dataset. One beam serves all subcarriers and all receive antennas alike.
_PLACE = {"row": 0, "receiver": 1, "subcarrier": 1, "path": 2, "antenna": 3, "beam": 3, "part": 4}
_CONVENTIONAL_NAMES = ("h", "power", "power_db")
_DEEPMIMO = ("row", "receiver", "antenna", "subcarrier")
_ARRAY_SIZES = (8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Layout:
    """A variable, and a word of `--axes` for each of its axes that is longer than 1."""

    variable: Variable
    axes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of rows, of subcarriers, and of antennas or beams."""
        return self._count(0), self._count(1), self._count(3)

    def read_into(self, rows: Array) -> None:
        """Fill a C-contiguous part of the dataset."""
        if "path" in self.axes:
            paths = np.empty((*self.shape[:2], self._count(2), self.shape[2]), rows.dtype)
            self.variable.read_into(self._as_stored(paths))
            with np.errstate(over="ignore", invalid="ignore"):
                paths.sum(axis=2, out=rows)
        else:
            self.variable.read_into(self._as_stored(rows))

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
    """Work the axes out from the shape.

    Args:
        last: "antenna" or "beam".
        width: the number of antennas that the user states. It outweighs the convention.
        expected: the number that a model or other files have. It only settles a doubt.
    """
    if preset == "deepmimo" and len(variable.shape) == 4 and variable.dtype.kind == "c":
        return stated_layout(variable, _DEEPMIMO)
    part = ("part",) if last == "antenna" and variable.dtype.kind != "c" else ()
    sizes = _long_sizes(variable)[: -1 if part else None]
    if len(sizes) <= 1 and not variable.has_header:
        return Layout(variable, (last,) * len(sizes) + part)
    if variable.has_header:
        return stated_layout(variable, ("row", last))
    is_named = variable.name.rpartition(".")[2] in _CONVENTIONAL_NAMES
    readings = _readings(len(sizes), last)
    if len(sizes) == 2 and sizes.count(width or 0) != 1 and _is_rows_first(sizes, is_named):
        return Layout(variable, readings[0] + part)
    fitting = [axes for axes in readings if sizes[axes.index(last)] == (width or expected)]
    is_unique = len(fitting) == 1 and sizes.count(width or expected or 0) == 1
    # Sionna's exports have more than four axes, and their paths look just like subcarriers.
    is_wideband = len(variable.shape) <= 4 and (is_named or sizes[0] == max(sizes))
    if is_unique and (len(sizes) == 2 or is_wideband):
        return Layout(variable, fitting[0] + part)
    raise InputError(_ask(variable, [axes + part for axes in fitting or readings], last))


def ends_in_parts(variable: Variable) -> bool:
    """Tell whether a real array looks like [rows, antennas, 2], as a model's input does."""
    sizes = _long_sizes(variable)
    return len(sizes) > 2 and sizes[-1] == 2


def _is_rows_first(sizes: list[int], is_named: bool) -> bool:
    """Rows come first by convention, unless the sizes suggest the opposite just as well."""
    first, second = sizes
    is_power_of_two = second.bit_count() == 1
    if second > max(first, 1024 if is_power_of_two else 256):
        return False
    if is_named:
        return True
    first_could_be_antennas = first in _ARRAY_SIZES and (
        not is_power_of_two or second > max(first, 64)
    )
    return first != second and not first_could_be_antennas


def _readings(num_axes: int, last: str) -> list[tuple[str, ...]]:
    if num_axes == 2:
        return [("row", last), (last, "row")]
    other = "subcarrier" if last == "antenna" else "row"
    return [
        ("row", *(last if axis == place else other for axis in range(1, num_axes)))
        for place in reversed(range(1, num_axes))
    ]


def _ask(variable: Variable, readings: list[tuple[str, ...]], last: str) -> str:
    options = []
    for axes in readings:
        num_rows, num_subcarriers, width = Layout(variable, axes).shape
        wide = f" on {num_subcarriers} subcarriers" if num_subcarriers > 1 else ""
        options.append(f"\n  --axes {','.join(axes)}   {num_rows} rows of {width} {last}s{wide}")
    more = ["receiver", "path (summed)", "part (real, imaginary)"] if len(readings[0]) > 2 else []
    return (
        f"{variable} is {variable.extent}, which can be read in more than one way. "
        f"Say what its axes longer than 1 are:{''.join(options)}"
        + (f"\nAny order works, as do {names.listing(more)}." if more else "")
    )


def _long_sizes(variable: Variable) -> list[int]:
    return [size for size in variable.shape if size > 1]
