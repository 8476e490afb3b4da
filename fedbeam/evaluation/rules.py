"""Finding a beam by a fixed rule: searching afresh, pointing by position, holding and tracking.

One `Rule` describes them all, and `follow` runs hundreds of rules side by side, so that they can be
tuned. A rule measures each beam at most once in a row, and takes the strongest that it has heard.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedbeam.ndarrays import BoolArray, FloatArray, IntArray
from fedbeam.tasks.metrics import best_of
from fedbeam.tasks.searches import Meter, Search

_MAX_VALUES_AT_ONCE = 1 << 20
_NEVER = np.iinfo(np.int16).max
"""A place in a ranking that no rule gets as far as."""


@dataclass(frozen=True, eq=False)
class NewSearch:
    """A search that starts from nothing.

    Attributes:
        num_checked: how many of its best-ranked beams are then measured. None if it measures only
            the codebook's own beams, so that their powers are known already.
    """

    search: Search
    num_checked: int | None

    def __str__(self) -> str:
        checked = f" and its best {self.num_checked}" if (self.num_checked or 0) > 1 else ""
        return f"{self.search.effort.setting}{checked}"

    def run(self, meter: Meter) -> tuple[BoolArray, int, int]:
        """Return the beams heard, [num_rows, num_beams], its other measurements and its stages."""
        scores, effort = self.search.scores(meter), self.search.effort
        if self.num_checked is None:
            return np.isfinite(scores), 0, effort.stages or 0
        heard = np.zeros(scores.shape, dtype=np.bool_)
        np.put_along_axis(heard, best_of(scores, self.num_checked), True, axis=1)
        has_choice = self.num_checked > 1  # A single beam need not be measured again.
        others = (effort.measurements or 0) - (not has_choice)
        return heard, others, (effort.stages or 0) + has_choice


class Rule(NamedTuple):
    """What a handset does in each row.

    Attributes:
        search: the new search, which it makes when it has nothing to go on or the power falls.
        period: it also makes one every so many rows. With 1 it remembers nothing.
        near_last: it measures this many beams around the last one; with 0 it holds that beam.
        near_position: it measures this many of the best beams of the nearest training rows.
        num_nearest: how many training rows those are; with 0 the position is not used.
        climb: it measures this many neighbours of the strongest beam, until none is stronger.
        fall_db: a fall is a power this far below the peak since the last search, or else below
            that of the nearest training rows.
    """

    search: NewSearch | None = None
    period: float = 1
    near_last: int = 0
    near_position: int = 0
    num_nearest: int = 0
    climb: int = 0
    fall_db: float = math.inf

    @property
    def broadcast(self) -> int:
        """The probes that all UEs share: a search's first stage, if every row begins with one."""
        if not self.search or self.period > 1 or self.num_nearest:
            return 0
        effort = self.search.search.effort
        return effort.broadcast or effort.measurements or 0

    def __str__(self) -> str:
        parts, when = [], []
        if self.near_last:
            parts.append(f"{self.near_last} around the last beam")
        if self.num_nearest:
            parts.append(f"{self.near_position} from the {self.num_nearest} nearest training rows")
        if 1 < self.period < math.inf:
            when.append(f"every {self.period:g} rows")
        if self.fall_db < math.inf:
            when.append(f"after a fall of {self.fall_db:g} dB")
        if self.search and (when or not parts):
            parts.append(f"search of {self.search} {' and '.join(when)}".strip())
        if self.climb:
            parts.append(f"climbing by {self.climb} neighbours")
        return ", ".join(parts)


class Prior(NamedTuple):
    """What each row's position suggests.

    Attributes:
        places: [num_rows, num_beams], each beam's place in the order in which to measure them.
        power_db: [num_rows], the best beam's expected power; NaN in a row with no fix.
    """

    places: IntArray
    power_db: FloatArray


@dataclass(frozen=True)
class Scene:
    """All that rules can find out about some rows.

    Attributes:
        beam_db: [num_rows, num_beams], what measuring each beam would give, noise included.
        following: [num_rows], the next row of each row's drive, or −1.
        closeness: [num_beams, num_beams], the place of each beam among the neighbours of a beam.
        priors: by the number of nearest training rows.
    """

    meter: Meter
    beam_db: FloatArray
    following: IntArray
    closeness: IntArray
    priors: dict[int, Prior]


class Followed(NamedTuple):
    """Where rules have led: each of these is [num_rules, num_rows], and `heard` has the beams."""

    beam: IntArray
    measurements: IntArray
    stages: IntArray
    heard: BoolArray


def follow(rules: Sequence[Rule], scene: Scene) -> Followed:
    """Run every rule on every row, in the order of the drives."""
    follower = _Follower(rules, scene)
    rows = np.setdiff1d(np.arange(len(scene.following)), scene.following)
    before = np.full(len(rows), -1)
    size = max(1, _MAX_VALUES_AT_ONCE // (len(rules) * scene.beam_db.shape[1]))
    while len(rows):
        for at in range(0, len(rows), size):
            follower.step(rows[at : at + size], before[at : at + size])
        before = rows[scene.following[rows] >= 0]
        rows = scene.following[before]
    return follower.found


class _Follower:
    """Holds what each rule has found so far. Its arrays have the rules along their first axis."""

    def __init__(self, rules: Sequence[Rule], scene: Scene) -> None:
        self._scene, (num_rows, num_beams) = scene, scene.beam_db.shape
        searches, *knobs = zip(*rules, strict=True)
        self._rule = Rule(None, *(np.array(knob)[:, None] for knob in knobs))  # type: ignore[arg-type]

        nothing = np.zeros((num_rows, num_beams), dtype=np.bool_), 0, 0
        run = {s: s.run(scene.meter) if s else nothing for s in dict.fromkeys(searches)}
        self._search = np.array([[[*run].index(search)] for search in searches])
        self._found_by, self._others, self._stages = map(np.array, zip(*run.values(), strict=True))

        nowhere = np.full((num_rows, num_beams), _NEVER, dtype=np.int16)
        priors = {0: Prior(nowhere, np.full(num_rows, np.nan))} | scene.priors
        self._prior = np.array([[[*priors].index(rule.num_nearest)] for rule in rules])
        self._places, self._prior_db = map(np.array, zip(*priors.values(), strict=True))

        beam, measurements, stages, self._age = np.zeros((4, len(rules), num_rows), dtype=np.int64)
        self._peak_db = np.zeros(beam.shape, dtype=np.float32)
        self.found = Followed(beam, measurements, stages, np.zeros((*beam.shape, num_beams), bool))

    def step(self, rows: IntArray, before: IntArray) -> None:
        """Find the beams of these rows, each of which follows the row `before` it, or −1."""
        rule, found, beam_db = self._rule, self.found, self._scene.beam_db[rows]
        last, age = found.beam[:, before], self._age[:, before] + 1
        has_last = (before >= 0) & (age < rule.period)
        places, prior_db = self._places[self._prior, rows], self._prior_db[self._prior, rows]
        has_start = has_last | np.isfinite(prior_db)

        heard = _first(self._scene.closeness[last], rule.near_last * has_last)
        heard |= _first(places, rule.near_position * has_start)
        stages = heard.any(axis=2) + self._climb(heard, beam_db, has_start)
        expected_db = np.where(has_last, self._peak_db[:, before], prior_db)
        has_fallen = _heard_db(heard, beam_db).max(axis=2) < expected_db - rule.fall_db

        searches = has_fallen | ~has_start
        heard |= self._found_by[self._search, rows] & searches[..., None]
        stages += searches * self._stages[self._search] + self._climb(heard, beam_db, searches)

        heard_db = _heard_db(heard, beam_db)
        best_db, unmeasured = heard_db.max(axis=2), np.where(has_last, last, places.argmin(axis=2))
        found.beam[:, rows] = np.where(best_db > -np.inf, heard_db.argmax(axis=2), unmeasured)
        found.measurements[:, rows] = heard.sum(axis=2) + searches * self._others[self._search]
        found.stages[:, rows], found.heard[:, rows] = stages, heard
        goes_on = has_last & ~searches
        self._age[:, rows] = age * goes_on
        best_db = np.where(goes_on, np.fmax(best_db, expected_db), best_db)
        # After a search that heard nothing, the next row counts as a fall.
        self._peak_db[:, rows] = np.nan_to_num(best_db, neginf=1e4)

    def _climb(self, heard: BoolArray, beam_db: FloatArray, wanted: BoolArray) -> IntArray:
        """Mark the strongest beam's neighbours as heard until none is new. Return the stages."""
        stages, climb = np.zeros(wanted.shape, dtype=np.int64), np.asarray(self._rule.climb)
        rule, row = np.nonzero(wanted & (climb > 0))
        while len(rule):
            so_far = heard[rule, row]
            strongest = _heard_db(so_far, beam_db[row]).argmax(axis=1)
            new = _first(self._scene.closeness[strongest], 1 + climb[rule, 0]) & ~so_far
            heard[rule, row] = so_far | new
            rule, row = rule[goes_on := new.any(axis=1)], row[goes_on]
            stages[rule, row] += 1
        return stages


def _first(places: IntArray, count: IntArray) -> BoolArray:
    """Mark the `count` beams that come first in each ranking."""
    return places < count[..., None].astype(places.dtype)


def _heard_db(heard: BoolArray, beam_db: FloatArray) -> FloatArray:
    return np.where(heard, beam_db, np.float32(-np.inf))
