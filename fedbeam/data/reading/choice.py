"""Which variable of a file is the data."""

from collections.abc import Collection
from dataclasses import replace
from typing import NoReturn

import numpy as np

from fedbeam.data.reading import names
from fedbeam.data.reading.formats import list_variables
from fedbeam.data.reading.records import Record
from fedbeam.data.reading.variable import Variable
from fedbeam.errors import InputError, suggest
from fedbeam.ndarrays import Array


def choose_variable(
    record: Record,
    variables: list[Variable],
    wanted: str | None,
    preferred: Collection[str],
    remedy: str = "Choose one with --variable NAME.",
) -> Variable:
    """Return the variable that is asked for, or has a preferred name, or alone could be data."""

    def choose(candidates: list[Variable], name: str | None) -> Variable:
        if name:
            parts = [find_variable(candidates, part, "--variable") for part in name.split(",", 1)]
            return _join(*parts) if len(parts) == 2 else parts[0]
        likely = _likely(_pair_parts(candidates), preferred)
        if len(likely) > 1:
            raise InputError(
                f"{names.shown(record.path)} could be read from {_list(likely)}. {remedy}"
            )
        return likely[0] if likely else _refuse(record, candidates)

    chosen = choose(variables, wanted)
    if record.imag:
        others = list_variables(record.imag)
        chosen = _join(chosen, choose(others, wanted if len(others) > 1 else None))
    chosen.check()
    if chosen.dtype.kind not in "iufc":
        raise InputError(f"{chosen} holds text or truth values, not channels or powers.")
    return chosen


def find_variable(variables: list[Variable], name: str, flag: str) -> Variable:
    """Return the variable of this name; where that is unique, in any case and at any depth."""
    exact = name.strip().strip("/").replace("/", ".")
    found = [variable for variable in variables if variable.name == exact] or [
        variable for variable in variables if names.plain(variable.name) == names.plain(exact)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{flag} {name} could be {_list(found)} in {found[0].path}.")
    raise InputError(
        f"{flag} {name}: {variables[0].path if variables else 'the file'} holds only "
        f"{_list(variables) or 'a header'}.{suggest(name, (other.name for other in variables))}"
    )


def _likely(variables: list[Variable], preferred: Collection[str]) -> list[Variable]:
    """Return the wide arrays with a preferred name; else the wide or named; else any numbers."""
    numeric = [
        variable
        for variable in variables
        if variable.dtype.kind in "iufc"
        and variable.size > 1
        and (len(variables) == 1 or names.plain(variable.name) not in names.KNOWN_COLUMNS)
    ]
    # Real arrays that are three wide or less are positions, angles and the like.
    wide = [v for v in numeric if v.dtype.kind == "c" or sum(size > 3 for size in v.shape) > 1]
    named = [
        variable
        for variable in variables
        if names.plain(variable.name) in preferred
        and (variable.dtype == object or (variable.size != 1 and variable.dtype.kind in "iufc"))
    ]
    return [variable for variable in named if variable in wide] or named + wide or numeric


def _refuse(record: Record, variables: list[Variable]) -> NoReturn:
    for variable in variables:
        variable.check()
    hint = (
        " A table needs numbered columns, such as beam_0, beam_1; or a column of beams and one of "
        "powers, such as ssb_index, rsrp. To use other columns, list them as --beam-names A,B,C."
    )
    is_table = any(variable.has_header for variable in variables)
    raise InputError(
        f"{names.shown(record.path)} holds no array of channels or powers, only: "
        f"{_list(variables) or 'nothing'}.{hint if is_table else ''}"
    )


def _pair_parts(variables: list[Variable]) -> list[Variable]:
    """Replace each pair such as `H_real` and `H_imag` by one complex variable."""
    by_name = {variable.name: variable for variable in variables}
    for real in variables:
        part = names.part_of(real.name)
        imag = by_name.get(part[1]) if part and part[0] == "real" else None
        if imag and real.size > 1 and real.dtype.kind in "iuf":
            by_name[real.name] = _join(real, by_name.pop(imag.name))
    return list(by_name.values())


def _join(real: Variable, imag: Variable) -> Variable:
    for part in (real, imag):
        part.check()
        if part.dtype.kind not in "iuf":
            raise InputError(f"{part} holds {part.dtype}, but a part of a channel is real.")
    if real.shape != imag.shape:
        raise InputError(f"{real} is {real.extent}, but its other part, {imag}, is {imag.extent}.")

    def fill(target: Array) -> None:
        real.read_into(target.real)
        imag.read_into(target.imag)

    name = f"{real.name},{imag.name}" if real.path == imag.path else real.name
    return replace(real, name=name, dtype=np.dtype(np.complex64), fill=fill)


def _list(variables: list[Variable]) -> str:
    return names.listing([f"'{v.name}'" + (f" ({v.extent})" if v.shape else "") for v in variables])
