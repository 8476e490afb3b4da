"""Checks on the numbers themselves, and the unit of powers."""

from collections.abc import Callable

import numpy as np

from fedbeam.data.reading import names
from fedbeam.data.reading.variable import Variable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, BoolArray, FloatArray

_BLOCK_ENTRIES = 1 << 18
# As dB, powers that all lie below 2 would hardly differ, and one above 1000 cannot be.
_DB_MAXIMUM_BETWEEN = (2, 1000)

AS_CHANNELS = (
    "Channels are complex: give the imaginary parts with --imag-from FILE, "
    "--variable REAL,IMAGINARY or 'part' in --axes."
)


def refuse_any(
    source: object, values: Array, is_bad: Callable[[Array], BoolArray], rule: str
) -> None:
    """Name the first row, counted from 0, that has an entry for which `is_bad` holds."""
    step = max(1, _BLOCK_ENTRIES // values[:1].size)
    for start in range(0, len(values), step):
        block = values[start : start + step]
        if (bad := is_bad(block)).any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            entry = f", entry {place[-1]}" if len(place) > 1 else ""
            found = block[place]
            is_nan = values.dtype.kind in "fc" and np.isnan(found)
            shown = "NaN" if is_nan else repr(found) if type(found) is str else str(found)
            raise InputError(f"{source}, row {start + place[0]}{entry}: {shown} {rule}")


def check_channels(variable: Variable, channels: Array) -> None:
    rule = "is no channel value, which must be given and finite. A blocked row is all zeros."
    refuse_any(variable, channels, lambda block: ~np.isfinite(block), rule)


def convert_to_db(variable: Variable, powers: FloatArray, stated_unit: str | None) -> str:
    """Rewrite powers [num_rows, num_beams] in dB, in place. Return the unit that they had."""
    rule = "is no power. For a beam not heard write -inf, or leave the cell empty."
    refuse_any(variable, powers, lambda block: ~(block < np.inf), rule)
    # Files that fedbeam wrote are in dB, whatever unit the data first came in.
    unit = "db" if variable.name == "power_db" else stated_unit or _evident_unit(variable, powers)
    if unit == "linear":
        rule = "is negative, so it is no linear power. If these are dB, use --power-unit db."
        refuse_any(variable, powers, lambda block: (block < 0) & (block > -np.inf), rule)
        with np.errstate(divide="ignore"):
            np.log10(np.maximum(powers, 0, out=powers), out=powers)
        powers *= 10
    return unit


def _evident_unit(variable: Variable, powers: FloatArray) -> str:
    said = set(names.words(variable.name))
    if said & {"db", "dbm"}:
        return "db"
    if said & {"lin", "linear", "mw", "watt", "watts"}:
        return "linear"
    low, high = float(powers.min(initial=np.inf, where=powers > -np.inf)), float(powers.max())
    if low < 0 and (high <= 0 or said & (names.POWER_WORDS | {"beam"})):
        return "db"
    if low >= 0 and not _DB_MAXIMUM_BETWEEN[0] <= high <= _DB_MAXIMUM_BETWEEN[1]:
        return "linear"
    found = f"{variable} holds real numbers from {low:.4g} to {high:.4g}"
    if low < 0:
        raise InputError(f"{found}. If they are beam powers, add --power-unit db. {AS_CHANNELS}")
    raise InputError(
        f"{found}, which could be linear powers or dB. "
        "Say which: --power-unit linear or --power-unit db."
    )
