"""What is known of each row besides its data: position, group, UE, direction and split."""

import contextlib
import unicodedata
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Column
from fedbeam.data.reading import names
from fedbeam.data.reading.choice import find_variable
from fedbeam.data.reading.formats import SUFFIXES, list_variables
from fedbeam.data.reading.records import Record, deepsense_sibling
from fedbeam.data.reading.values import refuse_any
from fedbeam.data.reading.variable import TEXT, Variable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array
from fedbeam.plurals import counted
from fedbeam.settings.base import flag
from fedbeam.settings.reading import ReadSettings

_WITH_FLAG = ("position", "group", "ue")


def find_columns(
    record: Record, variables: list[Variable], settings: ReadSettings
) -> dict[Column, Variable]:
    """Find each column where its flag points, or under its own name, or in a file beside."""
    found: dict[Column, Variable] = {}
    for column in names.COLUMN_NAMES:
        source = getattr(settings, f"{column}_from") if column in _WITH_FLAG else None
        if source == "file":
            found[column] = _file_name(record.path)
        elif isinstance(source, Path):
            found[column] = _pointed_at(source, column, record, variables)
        elif source is None and len(variables) > 1 and (named := _named(variables, column)):
            found[column] = named
        elif source is None and column in record.columns:
            found[column] = _in_file(record.columns[column], column)
    return found


def read_column(column: Column, variable: Variable, num_rows: int) -> Array:
    try:
        variable.check()
        values = _by_row(column, variable, num_rows)
        if column in ("position", "direction"):
            return _finite(variable, values)
        if column == "split":
            rule = "is none of 0 (training), 1 (validation) and 2 (test)."
            values = _finite(variable, values)
            refuse_any(variable, values, lambda block: ~np.isin(block, (0, 1, 2)), rule)
        return _labels(variable, values)
    except InputError as error:
        if column not in _WITH_FLAG:
            raise
        raise InputError(f"{error} To do without it: {flag(column + '_from')} none.") from None


def _named(variables: list[Variable], column: Column) -> Variable | None:
    found = [v for v in variables if names.plain(v.name) in names.COLUMN_NAMES[column]]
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


def _file_name(path: Path) -> Variable:
    return Variable(
        path=path, name=path.stem, shape=(), dtype=TEXT, fill=lambda one: one.fill(path.stem)
    )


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


def _finite(variable: Variable, values: Array) -> Array:
    try:
        numbers = np.ascontiguousarray(values, dtype=np.float64)
    except ValueError as error:
        raise InputError(f"{variable} should hold numbers: {error}.") from None
    refuse_any(variable, numbers, lambda block: ~np.isfinite(block), "(or empty) is not finite.")
    return numbers


def _labels(variable: Variable, values: Array) -> Array:
    """Return whole numbers as int64, however they were written, and all else as str."""
    if values.dtype.kind in "biu":
        return values.astype(np.int64)
    if values.dtype.kind != "f":
        values = np.strings.strip(values.astype(TEXT))
        refuse_any(variable, values, lambda block: block == "", "is an empty label.")
        with contextlib.suppress(ValueError, OverflowError):
            return values.astype(np.int64)
        try:
            numbers = values.astype(np.float64)
        except ValueError:
            return _texts(values)
        if np.abs(numbers).max() > 2**53:  # Long ids would merge as floats.
            return _texts(values)
        values = numbers
    refuse_any(variable, values, lambda block: ~np.isfinite(block), "is no label.")
    is_whole = (values == np.trunc(values)).all() and float(np.abs(values).max()) < 2**63
    return values.astype(np.int64 if is_whole else str)


def _texts(values: Array) -> Array:
    """Give labels that look the same one spelling."""
    distinct, index = np.unique(values, return_inverse=True)
    return np.array([unicodedata.normalize("NFC", label) for label in distinct])[index]
