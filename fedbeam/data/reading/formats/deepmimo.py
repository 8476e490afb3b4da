"""DeepMIMO for MATLAB, up to v3: `dataset{bs}.user{i}.channel` and `.loc`, as cells or structs.

A base station's users become one array, `dataset.bs1.h`, with `dataset.bs1.position`.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from fedbeam.data.reading.variable import Variable, unreadable
from fedbeam.errors import InputError, require_extra
from fedbeam.ndarrays import Array

FIELDS = ("user", "channel", "loc")
User = Mapping[str, Variable]
Station = Callable[[], Iterator[User]]
"""Goes through a base station's users. Each can be read until the next is asked for."""


def variables(path: Path, name: str, stations: list[Station]) -> Iterator[Variable]:
    earlier: Array = np.empty(0)
    for number, station in enumerate(stations, start=1):
        shapes, places = [], []
        for user in station():
            shapes.append(user["channel"].shape if "channel" in user else ())
            places += [user["loc"].read().ravel()] if "loc" in user else []
        yield _channels(path, f"{name}.bs{number}.h", station, shapes)
        # Base stations mostly share their users, and then there is nothing to choose.
        if places and not np.array_equal(earlier, earlier := np.stack(places)):
            yield _held(path, f"{name}.bs{number}.position", earlier)


def load_stations(path: Path, name: str) -> list[Station]:
    """Load a variable of a v5 file."""
    require_extra("server", f"Reading DeepMIMO's cells in {path}")
    from scipy.io import loadmat

    def users(station: Mapping[str, Array]) -> Iterator[User]:
        for user in _structs(station.get("user", np.empty(0))):
            yield {key: _held(path, key, user[key]) for key in FIELDS if key in user}

    dataset = loadmat(path, variable_names=name, struct_as_record=False)[name]
    return [functools.partial(users, station) for station in _structs(dataset)]


def _structs(cells: Array) -> Iterator[Mapping[str, Array]]:
    for cell in cells.T.flat if cells.dtype == object else ():
        for struct in cell.flat if isinstance(cell, np.ndarray) else [cell]:
            yield getattr(struct, "__dict__", {})


def _held(path: Path, name: str, values: Array) -> Variable:
    if not values.size or values.dtype.kind not in "iufc":
        return unreadable(path, name, "is empty, or no numeric array.")
    fill = functools.partial(np.copyto, src=values)
    return Variable(path=path, name=name, shape=values.shape, dtype=values.dtype, fill=fill)


def _channels(path: Path, name: str, station: Station, shapes: list[tuple[int, ...]]) -> Variable:
    """A user with no array for a channel is blocked."""
    shape = next(filter(None, shapes), (0,))

    def fill(target: Array) -> None:
        for index, (user, own) in enumerate(zip(station(), shapes, strict=True)):
            if own == shape:
                user["channel"].read_into(target[index])
            elif own:
                raise InputError(
                    f"'{name}' in {path} has a channel of {own} for user {index + 1}, and of "
                    f"{shape} before. Generate them in the frequency domain (OFDM)."
                )
            else:
                target[index] = 0

    dtype = np.dtype(np.complex64)
    return Variable(path=path, name=name, shape=(len(shapes), *shape), dtype=dtype, fill=fill)
