"""What is known of each row besides its data: position, time, group, UE, site, and so on."""

import logging
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Column
from fedbeam.data.reading import names
from fedbeam.data.reading.choice import find_variable
from fedbeam.data.reading.formats import SUFFIXES, TABLE_SUFFIXES, list_variables
from fedbeam.data.reading.records import Record, deepsense_sibling
from fedbeam.data.reading.variable import TEXT, Variable
from fedbeam.data.values import refuse_any
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array
from fedbeam.plurals import counted
from fedbeam.settings.base import flag
from fedbeam.settings.data import ReadSettings

logger = logging.getLogger(__name__)

_WITH_FLAG = ("position", "group", "ue", "site")
MAY_BE_MISSING: tuple[Column, ...] = ("position", "time")
"""These columns are NaN in a row for which they are not known."""
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2}
_MATLAB_DAYS_TO_1970 = 719_529


def find_columns(
    record: Record, variables: list[Variable], settings: ReadSettings, unused: Collection[Column]
) -> dict[Column, Variable]:
    """Find each column where its flag points, or under its own name, or in a file beside."""
    found: dict[Column, Variable] = {}
    for column in (each for each in names.COLUMN_NAMES if each not in unused):
        source = getattr(settings, f"{column}_from") if column in _WITH_FLAG else None
        if column == "site" and settings.read_rule == 1:
            continue
        if source == "file":
            name = record.scenario if column == "site" else None
            found[column] = _constant(record.path, name or record.path.stem)
        elif isinstance(source, Path):
            found[column] = _pointed_at(source, column, record, variables)
        elif source is None and len(variables) > 1 and (named := _named(variables, column)):
            found[column] = named
        elif source is None and column in record.columns:
            found[column] = _in_file(record.columns[column], column)
    return found


def read_column(
    column: Column, variable: Variable, num_rows: int, first_rules: bool
) -> tuple[Array | None, list[str]]:
    """Return a column, and what was left out of it. A time or direction that fails is None."""
    if variable.path.suffix.lower() in TABLE_SUFFIXES and variable.dtype.kind in "fT":
        is_label = column in ("group", "ue", "site", "split")
        variable = replace(variable, dtype=TEXT if is_label else np.dtype(np.float64))
    try:
        variable.check()
        values = _by_row(column, variable, num_rows)
        if column == "position":
            return _positions(variable, values, first_rules)
        if column == "time":
            return _times(variable, values), []
        if column == "direction":
            rule = "(or empty) is no angle"
            refuse_any(variable, angles := _numbers(variable, values), _is_unknown, rule)
            return angles, []
        if column == "split":
            return _parts(variable, values), []
        _warn_of_like_ids(variable, ids := labels(variable, values, first_rules))
        return ids, []
    except InputError as error:
        if column in ("time", "direction"):  # Few commands use them, and those ask for them.
            return None, [f"the {column} ({str(error).rstrip('.')})"]
        if column == "split":
            raise
        raise InputError(f"{error} To do without it: {flag(column + '_from')} none.") from None


def _named(variables: list[Variable], column: Column) -> Variable | None:
    if column == "time":
        return next((variable for variable in variables if names.is_time(variable.name)), None)
    found = [v for v in variables if names.plain(v.name) in names.COLUMN_NAMES[column]]
    if column == "position":  # One column of a table can only hold a place's name or number.
        found = [v for v in found if not (v.has_header and v.shape[1:] == (1,))]
    if len(found) > 1:
        remedy = f"Choose with {flag(column + '_from')}." if column in _WITH_FLAG else "Rename one."
        candidates = names.listing([repr(variable.name) for variable in found])
        raise InputError(f"The {column} in {found[0].path} could be {candidates}. {remedy}")
    return found[0] if found else None


def _pointed_at(
    source: Path, column: Column, record: Record, variables: list[Variable]
) -> Variable:
    if source.suffix.lower() in SUFFIXES:
        return _in_file(source, column)
    if sibling := deepsense_sibling(record.path, source.name):
        return _in_file(sibling, column)
    return find_variable(variables, source.name, flag(f"{column}_from"))


def _in_file(path: Path, column: Column) -> Variable:
    variables = list_variables(path)
    if found := variables[0] if len(variables) == 1 else _named(variables, column):
        return found
    held = names.listing([repr(variable.name) for variable in variables]) or "nothing"
    raise InputError(f"{path} should hold one array, or one named '{column}'. It holds {held}.")


def _constant(path: Path, label: str) -> Variable:
    return Variable(path=path, name=label, shape=(), dtype=TEXT, fill=lambda one: one.fill(label))


def _by_row(column: Column, variable: Variable, num_rows: int) -> Array:
    """Read [num_rows], or [num_rows, 2 or 3] of positions. One value serves for all rows."""
    sizes = [size for size in variable.shape if size > 1]
    if variable.dtype.kind == "c":
        raise InputError(f"{variable} is complex, so it is no {column}.")
    if column != "position":
        if variable.size in (1, num_rows):
            return np.broadcast_to(variable.read().reshape(-1), num_rows)
    elif sizes and sizes[-1] in (2, 3) and variable.size == num_rows * sizes[-1]:
        return variable.read().reshape(num_rows, -1)
    elif sizes in ([2, num_rows], [3, num_rows]):
        return variable.read().reshape(-1, num_rows).T
    needed = f"{num_rows} x 2 or {num_rows} x 3" if column == "position" else f"{num_rows} values"
    raise InputError(
        f"{variable} is {variable.extent}, but as the {column} of {counted(num_rows, 'row')} it "
        f"should be {needed}."
    )


def _numbers(variable: Variable, values: Array) -> Array:
    try:
        return np.array(values, dtype=np.float64, order="C")
    except ValueError as error:
        raise InputError(f"{variable} should hold numbers: {error}.") from None


def _is_unknown(values: Array) -> Array:
    return ~np.isfinite(values)


def _positions(
    variable: Variable, values: Array, first_rules: bool
) -> tuple[Array | None, list[str]]:
    position = _numbers(variable, values)
    position[_is_unknown(position)] = np.nan
    is_lost = _is_unknown(position[:, :2]).any(axis=1)
    if not first_rules and "lat" in "".join(variable.columns).lower():
        # A GPS receiver with no fix reports 0, 0, and a logger some number that is no angle.
        is_lost |= ~position.any(axis=1) | (np.abs(position) > (90, 360)).any(axis=1)
    position[is_lost] = np.nan
    lost = [f"the position of {counted(int(is_lost.sum()), 'row')} with no fix"]
    return None if is_lost.all() else position, lost if is_lost.any() else []


def _times(variable: Variable, values: Array) -> Array:
    if values.dtype.kind in "mM":
        spans = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return np.asarray(spans / np.timedelta64(1, "s"))
    if values.dtype.kind in "SUT":
        from fedbeam.data.reading.tables.cells import seconds

        times = seconds(values.astype(TEXT).tolist())
    else:
        times = names.in_seconds(variable.name, _numbers(variable, values))
    if times is None:
        raise InputError(f"{variable} holds no dates such as 2024-01-31 12:00:00.")
    is_datenum = variable.is_matlab and (np.abs(times - 740_000) < 10_000).all()
    times = (times - _MATLAB_DAYS_TO_1970) * 86_400 if is_datenum else times
    return np.where(np.isfinite(times), times, np.nan)


def _parts(variable: Variable, values: Array) -> Array:
    distinct, index = np.unique(labels(variable, values), return_inverse=True)
    known = _PARTS | {str(part): part for part in _PARTS.values()}
    parts = np.array([known.get(_word(str(label)), -1) for label in distinct])[index]
    rule = "is none of 0 (training), 1 (validation) and 2 (test)."
    if (parts < 0).any():
        row = int(parts.argmin())
        raise InputError(f"{variable}, row {row}: {distinct[index[row]]} {rule}")
    return parts


def _warn_of_like_ids(variable: Variable, ids: Array) -> None:
    """Ids such as `Anna` and `anna.` are kept apart, but more often than not one is a slip."""
    first_spelling: dict[str, str] = {}
    for id_ in map(str, np.unique(ids)) if ids.dtype.kind == "U" else ():
        if (like := first_spelling.setdefault(_word(id_), id_)) != id_:
            logger.warning("%s has the ids %r and %r, which count as two.", variable, like, id_)
            return


def _word(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().rstrip(".")


def labels(variable: Variable, values: Array, first_rules: bool = False) -> Array:
    """Return ids as text, or as int64 if that loses nothing: 7 and 7.0 are 7, but 007 is not."""
    if values.dtype.kind in "biu":
        return values.astype(np.int64)
    if values.dtype.kind == "f":
        refuse_any(variable, values, _is_unknown, "is no label.")
        is_whole = (values == np.trunc(values)).all() and float(np.abs(values).max()) < 2**63
        return values.astype(np.int64 if is_whole else str)
    values = np.strings.strip(values.astype(TEXT))
    refuse_any(variable, values, lambda block: block == "", "is an empty label.")
    distinct, index = np.unique(values, return_inverse=True)
    if first_rules:
        with suppress(ValueError, OverflowError):
            return values.astype(np.int64)
        with suppress(ValueError):
            if np.abs(numbers := values.astype(np.float64)).max() <= 2**53:
                return labels(variable, numbers)
        return np.array([unicodedata.normalize("NFC", label) for label in distinct])[index]
    # Labels that look the same get one spelling.
    texts = [re.sub(r"\s", " ", unicodedata.normalize("NFC", label)) for label in distinct]
    texts = [re.sub(r"^(\d+)\.0$", r"\1", text) for text in texts]
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
    return np.array(texts).astype(np.int64 if are_whole else str)[index]
