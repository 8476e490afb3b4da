"""The ways to find a beam from received powers that need no learning.

A model of probes has to beat these. Each measures through a `Meter`, so it has the same noise and
hardware as the model.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fedbeam.ndarrays import ComplexArray, FloatArray, IntArray
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.codebooks import beam_gain, dft_codebook
from fedbeam.radio.probes import relative_power, sectors, spread_beams, to_db
from fedbeam.seeds import stream

BUDGET_TREE, LARGER_BUDGET_TREE, RANDOM_PROBES = (
    "budget_tree",
    "budget_tree_plus_3",
    "random_probes",
)
_FIXED_TREES = {"tree_of_4s": 4, "binary_tree": 2}
_BRANCHINGS = (2, 3, 4, 8)
_NUM_DRAWS_OF_RANDOM_PROBES = 8
# A tree adds this to the scores of each later stage. It is more than any two powers differ.
_DB_PER_STAGE = 4000.0
_MAX_PATH_ENTRIES = 1 << 20

WideBeams = Callable[[IntArray], ComplexArray]
"""From each beam's sector, [num_beams], to a beam for each sector, [num_sectors, num_antennas]."""


@dataclass(frozen=True)
class Effort:
    """What a method spends on finding one beam.

    Attributes:
        measurements: the most that it takes for any row. None for a bound, which measures nothing.
        stages: how often the handset reports, each time before the next beams can be sent.
        setting: what was chosen, if the method has a choice.
        broadcast: how many probes a cell sends once for all its UEs. Those are the first stage's,
            unless a UE's position or history chooses them. None if all are.
    """

    measurements: int | None
    stages: int | None = 1
    setting: str | None = None
    broadcast: int | None = None


class Meter(Protocol):
    """Measures some rows, with fresh noise each time. Powers are in dB, [num_rows, k]."""

    def codebook_db(self, beams: IntArray) -> FloatArray:
        """Measure the codebook's beams of these numbers, [num_rows or 1, k]."""

    def formed_db(self, beams: ComplexArray) -> FloatArray:
        """Measure any beams, [num_rows or 1, k, num_antennas]. Only channels allow this."""


@dataclass(frozen=True)
class Readings:
    """The meter of measured powers: it looks a beam up in `beam_db`, [num_rows, num_beams]."""

    beam_db: FloatArray

    def codebook_db(self, beams: IntArray) -> FloatArray:
        return np.take_along_axis(self.beam_db, beams, axis=1)

    def formed_db(self, beams: ComplexArray) -> FloatArray:
        raise TypeError("Measured powers hold only the codebook's own beams.")


class Search(Protocol):
    effort: Effort

    def scores(self, meter: Meter) -> FloatArray:
        """Return [num_rows, num_beams]: the higher, the better the beam."""


class Sweeps:
    """Three sweeps of a codebook, for a handset that may measure M probes.

    strongest_probe: the strongest of M evenly spread beams.
    two_stage_sweep: one beam for each of M sectors, then every beam of the strongest sector.
    exhaustive_sweep: the strongest of all beams.
    """

    def __init__(self, beam_grid: tuple[int, ...], num_probes: int) -> None:
        self.sector = sectors(beam_grid, num_probes)
        self.subset: IntArray = spread_beams(beam_grid, num_probes)

    def efforts(self, has_wide_beams: bool) -> dict[str, Effort]:
        """Without wide beams the first stage measures the subset, and so one beam of the second."""
        num_probes, num_beams = len(self.subset), len(self.sector)
        second_stage = math.ceil(num_beams / num_probes) - (not has_wide_beams)
        return {
            "strongest_probe": Effort(num_probes),
            "two_stage_sweep": Effort(num_probes + second_stage, stages=2, broadcast=num_probes),
            "exhaustive_sweep": Effort(num_beams),
        }

    def scores(self, beam_db: FloatArray, sector_db: FloatArray) -> dict[str, FloatArray]:
        """Return each sweep's scores: the powers that it has measured, and −inf for the rest.

        Args:
            beam_db: [num_rows, num_beams], the reported power of each beam.
            sector_db: [num_rows, num_probes], that of each beam of the first stage.
        """
        is_probe = np.isin(np.arange(len(self.sector)), self.subset)
        in_best_sector = self.sector == sector_db.argmax(axis=1)[:, None]
        return {
            "strongest_probe": np.where(is_probe, beam_db, -np.inf),
            "two_stage_sweep": np.where(in_best_sector, beam_db, -np.inf),
            "exhaustive_sweep": beam_db,
        }


class _Level(NamedTuple):
    """The sectors of one stage of a tree.

    Attributes:
        sector: [num_beams], the sector that holds each beam.
        middle: [num_sectors], the beam in the middle of each sector.
        children: [num_parents, most], the sectors of each of the stage before, padded with −1.
    """

    sector: IntArray
    middle: IntArray
    children: IntArray


class Tree:
    """Each stage cuts the winning sector into `branches` sectors, and measures them.

    On channels a sector is measured by a wide beam, and on measured powers by its middle beam.
    With `infers_last`, the stages after the first leave out their last sector: a wide beam has the
    mean power of its sector's beams, so that one's power follows from its parent's.
    """

    def __init__(
        self,
        grid: tuple[int, ...],
        branches: tuple[int, ...],
        wide_beams: WideBeams | None,
        infers_last: bool = False,
    ) -> None:
        self._wide_beams, self._infers_last = wide_beams, infers_last
        self._levels = _levels(grid, branches)
        widths = [level.children.shape[1] for level in self._levels]
        counts = [widths[0], *(width - infers_last for width in widths[1:])]
        total = sum(counts) if wide_beams else self._most_distinct_beams()
        setting = "+".join(map(str, counts)) + (", inferring one more" if infers_last else "")
        self.effort = Effort(total, len(self._levels), setting, broadcast=counts[0])

    def scores(self, meter: Meter) -> FloatArray:
        """Rank the beams by the last stage that reached them, and then by the power heard there."""
        winner, winner_power = np.zeros(1, dtype=np.int64), np.zeros(1)
        scores = np.full((1, 1), -np.inf)
        for stage, level in enumerate(self._levels):
            children = level.children[winner]
            power = self._powers(meter, stage, children, winner_power)
            children, rows = np.broadcast_to(children, power.shape), np.arange(len(power))
            winner, winner_power = children[rows, power.argmax(axis=1)], power.max(axis=1)
            by_sector = np.full((len(rows), len(level.middle) + 1), -np.inf)  # One for the padding.
            by_sector[rows[:, None], children] = np.maximum(to_db(power), -_DB_PER_STAGE / 2)
            off_middle = abs(np.arange(len(level.sector)) - level.middle[level.sector])
            if self._wide_beams:
                bonus = stage * _DB_PER_STAGE - 1e-6 * off_middle
            else:  # Every measurement was of a single beam, so those of all stages compare.
                bonus = np.where(off_middle, -np.inf, 0)
            scores = np.maximum(scores, by_sector[:, level.sector] + bonus)
        return scores

    def _powers(
        self, meter: Meter, stage: int, children: IntArray, parent_power: FloatArray
    ) -> FloatArray:
        """Return the linear power of each row's sectors at one stage, and 0 for the padding."""
        level, is_real = self._levels[stage], children >= 0
        if self._wide_beams:
            power_db = meter.formed_db(self._beams[stage][children])
        else:
            power_db = meter.codebook_db(level.middle[children])
        power: FloatArray = 10 ** (power_db.astype(np.float64) / 10) * is_real
        if self._infers_last:
            power *= np.bincount(level.sector)[children]  # The sum over the sector's beams.
        if self._infers_last and stage:
            last = np.arange(len(power)), is_real.sum(axis=1) - 1
            power[last] = 0
            power[last] = np.maximum(parent_power - power.sum(axis=1), 0)
        return power

    @functools.cached_property
    def _beams(self) -> list[ComplexArray]:
        return [self._wide_beams(level.sector) for level in self._levels if self._wide_beams]

    def _most_distinct_beams(self) -> int:
        """A beam that an earlier stage has measured is not measured again."""
        heard: list[frozenset[int]] = [frozenset()]
        for level in self._levels:
            families = [children[children >= 0] for children in level.children]
            heard = [
                before | set(level.middle[family].tolist())
                for before, family in zip(heard, families, strict=True)
                for _ in family
            ]
        return max(map(len, heard))


@dataclass
class SinglePaths:
    """The channels of one path from each of many directions, and the best beam of each."""

    array: AntennaArray
    codebook: ComplexArray

    @functools.cached_property
    def _by_beam(self) -> tuple[ComplexArray, IntArray]:
        """Take up to four directions for each element along each axis, as memory allows."""
        grid, size = self.array.grid, self.array.num_antennas
        widest = max(size, len(self.codebook))
        fitting = (n for n in (4, 2) if n ** len(grid) * size * widest <= _MAX_PATH_ENTRIES)
        steps = next(fitting, 1)
        paths = dft_codebook(self.array, tuple(steps * n for n in grid)).astype(np.complex64)
        beams = beam_gain(paths, self.codebook).argmax(axis=1)
        return paths[np.argsort(beams, kind="stable")], np.sort(beams)

    def match(self, probes: ComplexArray, power: FloatArray) -> FloatArray:
        """Return, for each beam, how well its best-fitting path explains the probes' amplitudes."""
        paths, beam_of_path = self._by_beam
        expected = np.sqrt(beam_gain(paths, probes))
        expected /= np.maximum(np.linalg.norm(expected, axis=1, keepdims=True), 1e-30)
        beams, starts = np.unique(beam_of_path, return_index=True)
        scores = np.full((len(power), len(self.codebook)), -np.inf)
        scores[:, beams] = np.maximum.reduceat(np.sqrt(power) @ expected.T, starts, axis=1)
        return scores


@dataclass
class MatchedProbes:
    """Measures fixed probes, and matches their powers to those of single paths."""

    probes: ComplexArray
    paths: SinglePaths
    effort: Effort

    def scores(self, meter: Meter) -> FloatArray:
        return self.paths.match(self.probes, relative_power(meter.formed_db(self.probes[None])))


def fixed_trees(grid: tuple[int, ...], wide_beams: WideBeams | None) -> dict[str, Search]:
    """Return the usual trees, which go down to single beams: 4+4+4 and 2+2+2+2+2+2 for 64."""
    return {
        name: Tree(grid, (branches,) * math.prod(grid).bit_length(), wide_beams)
        for name, branches in _FIXED_TREES.items()
    }


def trees_within(
    grid: tuple[int, ...], budget: int, wide_beams: WideBeams | None
) -> Iterator[Tree]:
    """Yield trees that take at most `budget` measurements, the most promising first."""
    num_beams, shapes = math.prod(grid), set[tuple[tuple[int, ...], bool]]()
    depths = range(num_beams.bit_length())
    for branches, depth, num_saved in itertools.product(_BRANCHINGS, depths, (0, 1)):
        # A later stage may save a measurement, by inference or because it knows that beam already.
        spare = budget - depth * (branches - num_saved)
        first = min(spare, math.ceil(num_beams / branches**depth))
        if first >= 2:
            shapes.add(((first, *(branches,) * depth), bool(num_saved and depth and wide_beams)))

    def preference(shape: tuple[tuple[int, ...], bool]) -> tuple[object, ...]:
        """Wide beams should get down to single beams. Narrow ones need a fine first stage."""
        branches, infers_last = shape
        if not wide_beams:
            return len(branches) != 2, -branches[0], branches
        return -min(num_beams, math.prod(branches)), infers_last, len(branches), branches

    trees = (
        Tree(grid, shape, wide_beams, infers) for shape, infers in sorted(shapes, key=preference)
    )
    return (tree for tree in trees if (tree.effort.measurements or 0) <= budget)


def random_probes(
    paths: SinglePaths, count: int, formed: Callable[[ComplexArray], ComplexArray]
) -> Iterator[MatchedProbes]:
    """Yield a few draws of constant-modulus probes. Every UE and every run gets the same."""
    num_antennas = paths.array.num_antennas
    for draw in range(_NUM_DRAWS_OF_RANDOM_PROBES):
        turns = stream(draw, "random probes").random((count, num_antennas))
        probes = formed(np.exp(2j * np.pi * turns) / math.sqrt(num_antennas))
        yield MatchedProbes(probes, paths, Effort(count, setting=f"{count} probes, draw {draw}"))


@functools.lru_cache(64)
def _levels(grid: tuple[int, ...], branches: tuple[int, ...]) -> list[_Level]:
    """Cut the grid of beams into nested blocks, until the stages or the beams run out."""
    blocks: list[IntArray] = [np.arange(math.prod(grid)).reshape(grid)]
    levels: list[_Level] = []
    for count in branches:
        if len(blocks) == math.prod(grid):
            break
        families = [_cut(block, count) for block in blocks]
        sizes = np.array([len(family) for family in families])
        children = (sizes.cumsum() - sizes)[:, None] + np.arange(sizes.max())
        children[np.arange(sizes.max()) >= sizes[:, None]] = -1
        blocks = [block for family in families for block in family]
        sector = np.empty(math.prod(grid), dtype=np.int64)
        for number, block in enumerate(blocks):
            sector[block] = number
        middle = np.array([block[tuple((n - 1) // 2 for n in block.shape)] for block in blocks])
        levels.append(_Level(sector, middle, children))
    return levels


def _cut(block: IntArray, count: int) -> list[IntArray]:
    """Cut a line or rectangle of beams into `count` blocks, as square as can be."""
    if block.size <= count:
        return list(block.reshape(-1, 1))
    sector = sectors(block.shape, count).reshape(block.shape)
    parts = []
    for number in range(count):
        beams, extent = block[sector == number], np.ptp(np.nonzero(sector == number), axis=1) + 1
        parts.append(beams.reshape(extent) if extent.prod() == beams.size else beams)
    return parts
