"""What each column of a table is for. Its name decides, and it gets one role."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fedbeam.data.reading import names

_LogRole = Literal["power", "beam", "angle", "cell", "sweep", "device"]
Role = Literal[_LogRole, "numbered", "time", "known", "aside", "unknown"]
"""A `numbered` column belongs to a `Series`. A `known` one holds a position, group or the like,
and an `aside` one something that is never data, such as a label or a speed."""

_UNITS = names.TIME_UNITS.keys() | {"db", "dbm", "mw", "lin", "linear", "m", "deg", "degrees"}
_BEAM = names.BEAM_WORDS
_INDEX = frozenset({"id", "idx", "index", "no", "nr", "num", "number"})
_LEVEL = names.POWER_WORDS | {"brsrp", "sinr", "rsrq", "gain", "level", "strength", "value"}
# A long log may give a line's beam under one of these words, alone or with a qualifier.
_ANGLE = frozenset({"angle", "azimuth", "elevation", "theta", "phi"})
_BEAM_ID = _BEAM | {"codeword", "codebook", "awv", "csi", "csirs", "resource", "tci"}
_QUALIFIERS = frozenset({"tx", "rx", "rs", "ss", "g", "name", "state"})
# The words that make a column no beam's power, whatever else its name says.
_ASIDE = frozenset(
    """label labels best optimal top strongest serving selected target class predicted max min mean
    avg rank speed velocity heading distance altitude height los noise temperature unnamed
    headroom neighbor neighbour gps loc location time timestamp date""".split()  # noqa: SIM905
)
_KEYS: dict[Role, set[str]] = {
    "cell": {"pci", "cell", "gnb", "trp", "bs", "ap", "bssid"},
    "sweep": {"sweep", "scan", "sample", "snapshot", "step", "frame", "report", "measurement"},
    "device": {"device", "user", "imei", "imsi", "rnti", "phone", "handset"},
}
# What programs call columns that were given no names. Their numbers name no beams.
_PLACEHOLDERS = ("column", "col", "var", "v", "x", "probe", "feature")
_COORDINATES = {"latitude": "lat", "longitude": "lon", "lng": "lon", "long": "lon"}
_OF_THE_USER = {"pos", "position", "gps", "ue", "rx", "user"}
_FIRST_POSITIONS = {"x", "y", "z", "x_m", "y_m", "z_m", "lat", "lon", "latitude", "longitude"}
_SIGNS = {r"(?<=_)(m|neg|minus)(?=\d)": "-", r"(?<=_)(p|pos|plus)(?=\d)": ""}
_NUMBER = re.compile(r"(?:(?<![^\W_])-)?\d{1,18}(?:\.\d{1,18})?")


@dataclass(frozen=True)
class Series:
    """Columns whose names differ only in a number or a letter, such as `rsrp_1` and `rsrp_2`.

    Attributes:
        columns: in the order of their numbers.
        tags: those numbers, as text. They name the beams.
    """

    name: str
    columns: tuple[int, ...]
    tags: tuple[str, ...]

    @property
    def rank(self) -> int:
        """How surely the name says that this is the data.

        0: it cannot be. 1: the name says nothing. 2: it speaks of beams or some level. 3: it is a
        real or imaginary part. 4: it says RSRP, power or channel.
        """
        said = set(names.words(self.name))
        if said & _ASIDE or self.lists_beams or self.name in names.KNOWN_COLUMNS:
            return 0
        if said & {"rsrp", "power", "powers", "pwr"} or said & names.CHANNEL_WORDS:
            return 4
        return 3 if names.part_of(self.name) else 2 if said & (_BEAM | _LEVEL) else 1

    @property
    def lists_beams(self) -> bool:
        """Whether its cells are the numbers of beams, as in a report of the strongest few."""
        said = set(names.words(self.name))
        return bool(said & _INDEX and said & _BEAM and not said & _LEVEL)

    @property
    def beam_names(self) -> tuple[str, ...] | None:
        counts_from_0 = self.tags == tuple(map(str, range(len(self.tags))))
        is_placeholder = counts_from_0 if self.name == "columns" else self.name in _PLACEHOLDERS
        return None if is_placeholder or "probe" in self.name else self.tags


def find_series(header: Sequence[str]) -> list[Series]:
    """Group the numbered columns. A unit that only some of the names state does not part them."""
    header, groups = _with_plain_numbers(header), defaultdict(list)
    for column, name in enumerate(header):
        if marks := _marks(name):
            stem = tuple(word for word in _stem(name) if word not in _UNITS)
            groups[stem, len(marks), isinstance(marks[0], str)].append(column)
    parted = defaultdict(list)
    for key, columns in groups.items():
        has_repeats = len({_marks(header[column]) for column in columns}) < len(columns)
        for column in columns:
            parted[key, _stem(header[column]) if has_repeats else ()].append(column)
    found = [_series(header, columns) for columns in parted.values() if len(columns) > 1]
    return [series for series in found if len(set(series.tags)) > 1]


def likeliest(series: Sequence[Series]) -> list[Series]:
    """Return the sets that could be the data. A few neighbours' powers do not outrank all beams."""
    possible = [each for each in series if each.rank]
    widest = max((len(each.columns) for each in possible), default=0)
    named = max((len(each.columns) for each in possible if each.rank > 1), default=0)
    least = max(named // 2, 3 if widest >= 8 else 0)
    wide = [each for each in possible if len(each.columns) > least]
    best = max((each.rank for each in wide), default=0)
    return [each for each in wide if each.rank == best]


def tags_of(labels: Sequence[str]) -> list[str]:
    """Return the beams' names that these labels stand for: `beam_07` and `7.0` are both 7."""
    distinct = list(dict.fromkeys(labels))
    series = next((each for each in find_series(distinct) if len(each.tags) == len(distinct)), None)
    if series is None:
        return list(labels)
    tags = {distinct[column]: tag for column, tag in zip(series.columns, series.tags, strict=True)}
    return [tags[label] for label in labels]


def role_of(name: str) -> Role:
    """Return the role of a column that is in no series."""
    said = set(names.words(name))
    core = {word for word in said - _UNITS - _INDEX if not word.isdecimal()}
    if names.is_time(name):
        return "time"
    if names.plain(name) in names.KNOWN_COLUMNS or coordinate(name):
        return "known"
    if said & _ASIDE or said >= {"bs", "position"}:
        return "aside"
    if said & _LEVEL:
        return "aside" if "tx" in said else "power"
    if core & _ANGLE and core <= _ANGLE | _BEAM | _QUALIFIERS:
        return "angle"
    if said == {"variable"} or (core & _BEAM_ID and core <= _BEAM_ID | _QUALIFIERS):
        return "beam"
    return next((role for role, words in _KEYS.items() if core and core <= words), "unknown")


def coordinate(name: str) -> str | None:
    """Return which of x, y, z, lat and lon a column holds."""
    core = [word for word in names.words(name) if word not in _OF_THE_USER | _UNITS]
    axis = _COORDINATES.get(core[0], core[0]) if len(core) == 1 else None
    return axis if axis in ("x", "y", "z", "lat", "lon") else None


def position_columns(header: Sequence[str], first_rules: bool) -> list[int]:
    """Return the columns x, y and perhaps z; or else lat and lon. The plainest name wins."""
    by_length = sorted(range(len(header)), key=lambda column: -len(header[column]))
    known = [c for c in by_length if not first_rules or names.plain(header[c]) in _FIRST_POSITIONS]
    found = {coordinate(header[column]): column for column in known}
    for axes in (("x", "y", "z"), ("x", "y"), ("lat", "lon")):
        if all(axis in found for axis in axes):
            return [found[axis] for axis in axes]
    return []


def _with_plain_numbers(header: Sequence[str]) -> list[str]:
    """Rewrite `sector_0x0A` as `sector_10`, and `az_m5` beside `az_p5` as `az_-5` and `az_5`."""
    plain = [re.sub(r"0x[\da-fA-F]{1,8}", lambda m: str(int(m[0], 16)), name) for name in header]
    if all(any(re.search(sign, name) for name in plain) for sign in _SIGNS):
        for pattern, sign in _SIGNS.items():
            plain = [re.sub(pattern, sign, name) for name in plain]
    return plain


def _stem(name: str) -> tuple[str, ...]:
    words = [word for word in names.words(name) if not word.isdecimal()]
    return tuple(words[:-1] if _letter(name) else words)


def _letter(name: str) -> str | None:
    """Return the last letter of a name such as `beam_A`."""
    *stem, last = names.words(name) or [""]
    is_lettered = len(last) == 1 and last.isalpha() and not _NUMBER.search(name)
    return last.upper() if is_lettered and not _BEAM.isdisjoint(stem) else None


def _marks(name: str) -> tuple[float, ...] | tuple[str]:
    letter = _letter(name)
    return (letter,) if letter else tuple(map(float, _NUMBER.findall(name)))


def _series(header: Sequence[str], columns: list[int]) -> Series:
    spelled = {column: header[column] for column in columns}
    # The hyphen of az-30 is a minus sign if az30 has none. In beam-1 and beam-2 it is not.
    if not all(re.search(r"[^\W\d_]-\d", name) for name in spelled.values()):
        spelled = {c: re.sub(r"([^\W\d_])-", r"\1 -", name) for c, name in spelled.items()}
    marks = {column: _marks(name) for column, name in spelled.items()}
    columns = sorted(columns, key=marks.__getitem__)
    varying = [place for place in zip(*map(marks.get, columns), strict=True) if len(set(place)) > 1]
    tags = [
        "_".join(mark if isinstance(mark, str) else f"{mark + 0:.15g}" for mark in each)
        for each in zip(*varying, strict=True)
    ]
    fullest = max((_stem(header[column]) for column in columns), key=len)
    name = "_".join(fullest)
    return Series(name or "columns", tuple(columns), tuple(tags))
