"""The codebook that the settings ask for."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.data.reading import read_codebook
from fedbeam.errors import InputError
from fedbeam.ndarrays import ComplexArray
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.codebooks import CODEBOOK_FAMILIES
from fedbeam.settings.task import CodebookSettings

MAX_CODEBOOK_ENTRIES = 1 << 24


@dataclass(frozen=True)
class Codebook:
    """Beams of norm 1, complex64 [num_beams, num_antennas], that neighbour each other on `grid`."""

    family: Literal["dft", "angle", "custom"]
    grid: tuple[int, ...]
    vectors: ComplexArray


def choose_codebook(settings: CodebookSettings, array: AntennaArray) -> Codebook:
    if not isinstance(settings.codebook, Path):
        return _computed(settings.codebook, _beam_grid(settings.beams, array), array)
    vectors = read_codebook(settings.codebook, array.num_antennas)
    if settings.beams not in (None, str(len(vectors))):
        raise InputError(
            f"--beams is {settings.beams}, but {settings.codebook} has {len(vectors)}."
        )
    return Codebook("custom", (len(vectors),), vectors)


def spec_codebook(spec: ModelSpec, own_beams: ComplexArray | None) -> Codebook:
    """Return the codebook of a model that learns from channels; a custom one is `own_beams`."""
    if spec.array and spec.codebook == "custom" and own_beams is not None:
        return Codebook("custom", spec.output_grid, own_beams)
    if spec.array is None or spec.codebook is None or spec.codebook == "custom":
        raise InputError(f"This {spec.model} model has no codebook.")
    return _computed(spec.codebook, spec.output_grid, spec.array)


def bundle_codebook(bundle: Bundle) -> Codebook:
    return spec_codebook(bundle.manifest.spec, bundle.arrays.get("codebook"))


def measured_grid(settings: CodebookSettings, num_beams: int) -> tuple[int, ...]:
    """Return how measured beams neighbour each other: in a line, unless `--beams` says 4x16."""
    if settings.codebook != "dft":
        raise InputError("--codebook is for channels. Measured powers come with their own beams.")
    grid = tuple(map(int, settings.beams.split("x"))) if settings.beams else (num_beams,)
    if math.prod(grid) != num_beams:
        raise InputError(f"--beams is {settings.beams}, but the data has powers of {num_beams}.")
    return grid


def _computed(
    family: Literal["dft", "angle"], grid: tuple[int, ...], array: AntennaArray
) -> Codebook:
    if math.prod(grid) < 2 or math.prod(grid) * array.num_antennas > MAX_CODEBOOK_ENTRIES:
        raise InputError(
            f"A codebook needs at least 2 beams and at most {MAX_CODEBOOK_ENTRIES:,} entries; "
            f"this one has {math.prod(grid):,} beams of {array.num_antennas:,} antennas."
        )
    return Codebook(family, grid, CODEBOOK_FAMILIES[family](array, grid).astype(np.complex64))


def _beam_grid(beams: str | None, array: AntennaArray) -> tuple[int, ...]:
    sizes = [int(size) for size in beams.split("x")] if beams else []
    if not sizes:
        return array.grid
    if len(sizes) == len(array.grid):
        return array.in_stored_order(sizes[0], sizes[-1])
    oversampling = math.sqrt(sizes[0] / array.num_antennas)
    grid = tuple(round(oversampling * size) for size in array.grid)
    if len(sizes) == 1 and math.prod(grid) == sizes[0]:
        return grid
    example = "x".join(str(2 * int(size)) for size in str(array).split("x"))
    raise InputError(f"--beams {beams} does not fit an array of {array}. Write it like {example}.")
