"""Every combination of the values that a sweep varies."""

import itertools
import math
from dataclasses import dataclass

from fedbeam.errors import InputError, suggest
from fedbeam.settings.base import flag
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import SweepSettings

MAX_RUNS = 100_000
_NOT_OF_A_RUN = {"out", "resume", "in_process", "metrics", "ray"}


@dataclass(frozen=True)
class Cell:
    """One combination, as the user wrote its values, and its run for each seed."""

    values: dict[str, str]
    runs: list[TrainSettings]


def make_grid(settings: SweepSettings) -> list[Cell]:
    """Check every combination, so that a mistake shows before anything runs."""
    if settings.metrics:
        raise InputError("A sweep serves no --metrics: its runs would compete for the address.")
    axes = _axes(settings.vary or [])
    if (count := math.prod(map(len, axes.values())) * settings.seeds) > MAX_RUNS:
        raise InputError(f"That makes {count:,} runs; a sweep takes {MAX_RUNS:,} at most.")
    shared = {
        key: value
        for key, value in settings.given().items()
        if key in TrainSettings.model_fields.keys() - _NOT_OF_A_RUN
    }
    seeds = range(settings.seed, settings.seed + settings.seeds)
    origins = dict.fromkeys(axes, "--vary")
    cells = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [
        Cell(cell, [TrainSettings.parse(shared | cell | {"seed": seed}, origins) for seed in seeds])
        for cell in cells
    ]


def _axes(written: list[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in written:
        name, _, listed = text.partition("=")
        key = _checked_key(name.strip().lstrip("-").lower().replace("-", "_"))
        values = [value.strip() for value in listed.split(";" if ";" in listed else ",")]
        if not any(values):
            raise InputError(f"--vary should be a setting and values, like bits=2,4; got {text!r}.")
        if key in axes:
            raise InputError(f"--vary names {flag(key)} twice.")
        axes[key] = list(dict.fromkeys(filter(None, values)))
    return axes


def _checked_key(key: str) -> str:
    if key == "seed":
        raise InputError("--vary cannot take the seed: give their number with --seeds.")
    if key not in (keys := TrainSettings.model_fields.keys() - _NOT_OF_A_RUN):
        raise InputError(f"--vary: '{key}' is not a setting of a run.{suggest(key, keys)}")
    return key
