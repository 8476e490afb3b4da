"""What the names of variables, columns and files say."""

import re
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Column
from fedbeam.ndarrays import Array

CHANNEL_WORDS = frozenset({"h", "channel", "channels"})
POWER_WORDS = frozenset({"power", "powers", "pwr", "rsrp", "rss", "rssi", "snr", "db", "dbm"})
BEAM_WORDS = frozenset({"beam", "beams", "ssb", "ssbri", "cri", "sector", "angle", "azimuth"})
DRIVE_WORDS = frozenset({"drive", "trip", "route", "walk", "trajectory", "track", "session"})
COLUMN_NAMES: dict[Column, tuple[str, ...]] = {
    "position": ("position", "positions"),
    "group": ("group", "groups", "seq_index"),
    "ue": ("ue", "ue_id"),
    "site": ("site", "site_id", "site_name"),
    "direction": ("direction",),
    "split": ("split",),
    "time": ("time", "times", "timestamp", "timestamps"),
}
KNOWN_COLUMNS = frozenset(name for spellings in COLUMN_NAMES.values() for name in spellings)
TIME_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "millis": 1e-3, "min": 60.0} | dict.fromkeys(
    ("s", "sec", "secs", "seconds"), 1.0
)
_TIME_WORDS = frozenset({"t", "date", "datetime", "epoch", "elapsed", "utc", *COLUMN_NAMES["time"]})
_BESIDE_TIME = frozenset({"stamp", "unix", "gps", "local", "log", "system", *TIME_UNITS})
GIVEN_FOLDER = "given_arrays"
"""Where, in a run folder, the arrays and tables lie that a caller gave in place of files."""
_OTHER_PART = {"real": "imag", "re": "im", "imag": "real", "im": "re"}
_WORD = re.compile(r"dBm?|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")


def words(name: str) -> list[str]:
    """Split `H_real`, `rxPower` or `Beam 3 (dBm)` into lower-case words and numbers."""
    return [word.lower() for word in _WORD.findall(name)]


def plain(name: str) -> str:
    """Return a name without its nesting, letter case and punctuation: `data.UE id` is `ue_id`."""
    return "_".join(words(name.rpartition(".")[2]))


def part_of(name: str) -> tuple[str, str] | None:
    """Return "real" or "imag" if a name says so, and the name that the other part would have."""
    for match in reversed(list(_WORD.finditer(name))):
        word = match[0]
        if other := _OTHER_PART.get(word.lower()):
            cased = other.upper() if word.isupper() else other.title() if word.istitle() else other
            part = "real" if other.startswith("im") else "imag"
            return part, name[: match.start()] + cased + name[match.end() :]
    return None


def is_time(name: str) -> bool:
    said = set(plain(name).split("_")) - _BESIDE_TIME
    return bool(said) and said <= _TIME_WORDS


def in_seconds(name: str, times: Array, may_count_days: bool = False) -> Array | None:
    """Return numbers as seconds, by the unit in their name or else by their size.

    With `may_count_days`, return None for numbers that could as well be a spreadsheet's dates.
    """
    said = words(name)
    if unit := next((TIME_UNITS[word] for word in said if word in TIME_UNITS), None):
        return times * unit
    level = float(np.median(known)) if len(known := times[np.isfinite(times)]) else 0.0
    if may_count_days and 36_526 < level < 54_789:  # The years 2000 to 2049.
        return (times - 25_569) * 86_400 if "date" in name.lower() else None
    # Today is some 2e9 seconds after 1970, so these are its nano-, micro- and milliseconds.
    return times / next((per_s for per_s in (1e9, 1e6, 1e3) if level > 1e8 * per_s), 1.0)


def shown(path: Path) -> str:
    """Name a file in a message. A caller of `fedbeam.train` never saw the one with its arrays."""
    given = re.fullmatch(r"([a-z]+)-[0-9a-f]{16}", path.stem)
    return f"the given {given[1]}" if given and path.parent.name == GIVEN_FOLDER else str(path)


def beam_order(name: str) -> tuple[list[float], list[str]]:
    """A sort key for beams' names: -45 comes before -5, and 2_10 after 2_9."""
    numbers = [float(part) for part in name.split("_") if re.fullmatch(r"-?\d+(\.\d+)?", part)]
    return numbers, natural_order(name)


def natural_order(name: str) -> list[str]:
    """A sort key that puts ue2 before ue10."""
    return [run.zfill(20) if run.isdecimal() else run for run in re.split(r"(\d+)", name)]


def listing(items: list[str], most: int = 12) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
