"""Checks on the numbers themselves: which are possible, which mean "no reading", and their unit.

Files and `BeamPredictor` both go through `to_decibels`, so they follow one rule.
"""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, BoolArray, FloatArray
from fedbeam.plurals import counted

Unit = Literal["linear", "db"]

_BLOCK_ENTRIES = 1 << 18
# As dB, powers that all lie below 2 would hardly differ, and one above 1000 cannot be.
_DB_MAXIMUM_BETWEEN = (2, 1000)
# The smallest linear power that float32 holds is -449 dB.
_MIN_DB, _MAX_DB = -450, 200
# What handsets, modems and instruments write for "no reading": mostly the ends of a type's range.
_MARKERS = (
    *(2**63 - 1, 2**32 - 1, 2**31 - 1, 65535, 32767, 255, 127, 99999, 9999, 999.9, 999, 100, 99),
    *(3.4028235e38, 9.91e37, 9.9e37, 0, -1, -200, -255, -300, -400),
)
# A marker is no power if it lies this far from every other value of the file.
_MARKER_GAP_DB = 20
# The lowest values that NR and LTE can report, and those that stand for "below that".
_REPORTING_FLOORS_DBM = (-157, -156, -141, -140)

AS_CHANNELS = (
    "Channels are complex: give the imaginary parts with --imag-from FILE, "
    "--variable REAL,IMAGINARY or 'part' in --axes."
)


def refuse_any(
    source: object, values: Array, is_bad: Callable[[Array], BoolArray], rule: str
) -> None:
    """Name the first row, counted from 0, that has an entry for which `is_bad` holds."""
    start = 0
    for block in _blocks(values):
        if (bad := is_bad(block)).any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            entry = f", entry {place[-1]}" if len(place) > 1 else ""
            found = block[place]
            is_nan = values.dtype.kind in "fc" and np.isnan(found)
            shown = "NaN" if is_nan else repr(found) if type(found) is str else str(found)
            raise InputError(f"{source}, row {start + place[0]}{entry}: {shown} {rule}")
        start += len(block)


def check_channels(source: object, channels: Array) -> None:
    rule = "is no channel value, which must be given and finite. A blocked row is all zeros."
    refuse_any(source, channels, lambda block: ~np.isfinite(block), rule)


def to_decibels(
    source: object,
    powers: FloatArray,
    unit: Unit | None,
    *,
    option: str = "--power-unit {}",
    could_be_channels: bool = False,
    takes_all_as_powers: bool = False,
) -> tuple[Unit, list[str]]:
    """Rewrite powers [num_rows, num_beams] in place, in dB and with −inf for a beam not heard.

    Args:
        option: how the user states a unit, for messages.
        could_be_channels: nothing says that these real numbers are powers.
        takes_all_as_powers: do not look for markers and floors, as runs of release 0.1.0 did not.

    Returns:
        The unit that the powers had, and what was taken as not heard, in words.
    """
    notes = _forget(powers, np.isnan, "empty or NaN reading")
    rule = "is no power. For a beam not heard write -inf or NaN, or leave the cell empty."
    refuse_any(source, powers, np.isposinf, rule)
    low, high = _range(powers, [])
    if high < _MIN_DB and low < high and not takes_all_as_powers:
        raise InputError(
            f"{source} holds numbers from {low:.4g} to {high:.4g}, which are no possible powers in "
            "dB. If they count tenths or hundredths of a dB, divide them."
        )
    if low < _MIN_DB and not takes_all_as_powers:
        detail = f" of {low:.7g} or otherwise below {_MIN_DB} dB"
        notes += _forget(powers, lambda x: (x < _MIN_DB) & (x > -np.inf), "reading", detail)
        low, high = _range(powers, [])
    present = [] if takes_all_as_powers else [m for m in _MARKERS if _holds(powers, m, low, high)]
    if present and (others := _range(powers, present))[0] < np.inf:
        low, high = others
    elif present:  # There is nothing else to judge by.
        low, high = _range(powers, [marker for marker in present if abs(marker) > 1])
    unit = unit or _evident_unit(source, low, high, option, could_be_channels)
    for marker in present:
        if _is_no_reading(marker, unit, low, high, powers):
            notes += _forget(powers, np.float32(marker).__eq__, "reading", f" of {marker}")
    if not takes_all_as_powers:
        _refuse_unknown_marker(source, powers, unit, low, high)
    if unit == "linear":
        rule = f"is negative, so it is no linear power. If these are dB, use {option.format('db')}."
        refuse_any(source, powers, lambda block: (block < 0) & (block > -np.inf), rule)
        with np.errstate(divide="ignore"):
            np.log10(np.maximum(powers, 0, out=powers), out=powers)
        powers *= 10
    if not takes_all_as_powers:
        notes += _forget(powers, _is_at_floor, "row", " with all beams at one floor")
    return unit, notes


def _evident_unit(
    source: object, low: float, high: float, option: str, could_be_channels: bool
) -> Unit:
    if low < 0 and (high <= 0 or not could_be_channels):
        return "db"
    if low >= 0 and not _DB_MAXIMUM_BETWEEN[0] <= high <= _DB_MAXIMUM_BETWEEN[1]:
        return "linear"
    found = f"{source} holds real numbers from {low:.4g} to {high:.4g}"
    linear, db = option.format("linear"), option.format("db")
    if low < 0:
        raise InputError(f"{found}. If they are beam powers, add {db}. {AS_CHANNELS}")
    raise InputError(f"{found}, which could be linear powers or dB. Say which: {linear} or {db}.")


def _is_no_reading(marker: float, unit: Unit, low: float, high: float, powers: Array) -> bool:
    """Judge a marker by the range, `low` to `high`, of the values that are no markers."""
    if unit == "linear":
        return marker < 0 or (marker > 0 and marker > 10 * high)
    if marker == 0 and high < -_MARKER_GAP_DB:
        # Powers relative to the best beam have one 0 in each row, and not always in one place.
        is_zero = powers == 0
        has_one_each = (is_zero.sum(axis=1) == (powers.max(axis=1) > -np.inf)).all()
        return not (has_one_each and (len(powers) == 1 or not is_zero.all(axis=0).any()))
    if marker == 100 and high >= 0:  # Only surveys in dBm use it.
        return False
    return marker > min(high + _MARKER_GAP_DB, _MAX_DB) or marker < min(low - _MARKER_GAP_DB, -1)


def _refuse_unknown_marker(
    source: object, powers: Array, unit: Unit, low: float, high: float
) -> None:
    """Refuse an impossible power, or a whole number that recurs 40 dB above all other values."""
    advice = "If it stands for no reading, write NaN in its place."
    if unit == "db" and high > _MAX_DB:
        refuse_any(source, powers, lambda x: x > _MAX_DB, f"is no possible power in dB. {advice}")
    is_suspect = high % 1 == 0 and (low < 0 < high if unit == "db" else high > 1)
    if is_suspect and (powers == high).sum() > 2:
        bound = high - 40 if unit == "db" else high / 1e4
        if (-np.inf if unit == "db" else 0) < _range(powers, [high])[1] < bound:
            rule = f"lies far above all other powers. {advice}"
            refuse_any(source, powers, lambda block: block == high, rule)


def _is_at_floor(block: Array) -> BoolArray:
    """Mark the rows that have no best beam, since all that was reported is one lowest value."""
    best = block.max(axis=1)
    is_flat = (block[:, 0] == best) & (block[:, -1] == best) & (block.shape[1] > 3)
    is_floor = np.isin(best, _REPORTING_FLOORS_DBM)
    rows = np.flatnonzero((is_flat | is_floor) & (best > -np.inf))
    suspects = block[rows]
    is_level = (suspects == best[rows, None]) | (np.isneginf(suspects) & is_floor[rows, None])
    is_at_floor = np.zeros(len(block), dtype=np.bool_)
    is_at_floor[rows] = is_level.all(axis=1)
    return is_at_floor


def _forget(
    powers: Array, is_unheard: Callable[[Array], BoolArray], noun: str, detail: str = ""
) -> list[str]:
    """Mark entries or rows as not heard, and say how many they were."""
    count = 0
    for block in _blocks(powers):
        if (marked := is_unheard(block)).any():
            block[marked] = -np.inf
            count += int(marked.sum())
    return [counted(count, noun) + detail] if count else []


def _holds(powers: Array, marker: float, low: float, high: float) -> bool:
    value = np.float32(marker)
    return low <= float(value) <= high and any((block == value).any() for block in _blocks(powers))


def _range(powers: Array, without: list[float]) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for block in _blocks(powers):
        values = block[~np.isin(block, np.array(without, np.float32))] if without else block
        least = values.min(initial=np.inf)
        low = min(low, least if least > -np.inf else values[values > least].min(initial=np.inf))
        high = max(high, values.max(initial=-np.inf))
    return float(low), float(high)


def _blocks(values: Array) -> Iterator[Array]:
    step = max(1, _BLOCK_ENTRIES // max(1, values[:1].size))
    return (values[start : start + step] for start in range(0, len(values), step))
