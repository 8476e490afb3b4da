"""What the names of variables, columns and files say."""

import re

from fedbeam.data.dataset import Column

CHANNEL_WORDS = frozenset({"h", "channel", "channels"})
POWER_WORDS = frozenset({"power", "powers", "pwr", "rsrp", "rss", "rssi", "snr", "db", "dbm"})
COLUMN_NAMES: dict[Column, tuple[str, ...]] = {
    "position": ("position", "positions"),
    "group": ("group", "groups", "seq_index"),
    "ue": ("ue", "ue_id"),
    "direction": ("direction",),
    "split": ("split",),
}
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


def natural_order(name: str) -> list[str]:
    """A sort key that puts ue2 before ue10."""
    return [run.zfill(20) if run.isdecimal() else run for run in re.split(r"(\d+)", name)]


def listing(items: list[str], most: int = 12) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
