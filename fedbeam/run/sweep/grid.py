"""The runs of a sweep: each combination of the varied settings, on each fold, with each seed."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedbeam.errors import InputError, suggest
from fedbeam.settings.base import flag
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import SweepSettings

MAX_RUNS = 100_000
DEFAULT = "default"
"""Among a varied setting's values, this word leaves the setting to its default."""
TRAIN_SITE = "train_site"
"""Under `cross_sites`, the site that a run trains on is varied like a setting of this name."""
_NOT_OF_A_RUN = {"out", "resume", "in_process", "cores", "metrics", "ray"}


@dataclass(frozen=True)
class Cell:
    """One combination of values, as the user wrote them, with a run for each fold and seed."""

    values: dict[str, str]
    runs: list[TrainSettings]


def make_grid(
    settings: SweepSettings, sites: Mapping[str, Mapping[str, Any]] | None = None
) -> list[Cell]:
    """Return every combination. All are checked here, so a mistake shows before anything runs.

    `sites` holds, for each site that is to train alone, the settings that select its rows.
    """
    if settings.metrics:
        raise InputError("A sweep serves no --metrics: its runs would compete for the address.")
    axes = varied_values(settings)
    baseline_value(settings)
    axes |= {TRAIN_SITE: list(sites)} if sites else {}
    _check_size(math.prod(map(len, axes.values())) * settings.seeds)
    given, keys = settings.given(), TrainSettings.model_fields.keys() - _NOT_OF_A_RUN
    shared = {key: given[key] for key in given if key in keys}
    seeds = range(settings.seed, settings.seed + settings.seeds)
    grid, num_runs = [], 0
    for texts in itertools.product(*axes.values()):
        values = dict(zip(axes, texts, strict=True))
        own = shared | {key: None if text == DEFAULT else text for key, text in values.items()}
        if sites:
            own |= {TRAIN_SITE: None, **sites[values[TRAIN_SITE]]}
        own = {key: value for key, value in own.items() if value is not None}
        first = TrainSettings.parse(own, dict.fromkeys(axes, "--vary"))
        folds = range(first.folds or 0) if first.fold is None else ()
        draws = [{"fold": fold} for fold in folds] or [{}]
        _check_size(num_runs := num_runs + len(draws) * len(seeds))
        runs = [TrainSettings.parse(own | draw | {"seed": n}) for draw in draws for n in seeds]
        grid.append(Cell(values, runs))
    return grid


def varied_values(settings: SweepSettings) -> dict[str, list[str]]:
    """Return the values of each varied setting, as the user wrote them."""
    axes: dict[str, list[str]] = {}
    for text in settings.vary or ():
        name, _, listed = text.partition("=")
        key = _checked_key(_as_key(name))
        values = [value.strip() for value in listed.split(";" if ";" in listed else ",")]
        if not any(values):
            raise InputError(f"--vary should be a setting and values, like bits=2,4; got {text!r}.")
        if key in axes:
            raise InputError(f"--vary names {flag(key)} twice.")
        axes[key] = list(dict.fromkeys(filter(None, values)))
    return axes


def baseline_value(settings: SweepSettings) -> dict[str, str]:
    """Return the varied setting and the value that `baseline` names; nothing if it is a method."""
    name, is_setting, value = (settings.baseline or "").partition("=")
    if is_setting and value.strip() not in varied_values(settings).get(_as_key(name), ()):
        raise InputError(
            f"--baseline {settings.baseline} is no value of a --vary. Write it as it stands there."
        )
    return {_as_key(name): value.strip()} if is_setting else {}


def _as_key(name: str) -> str:
    return name.strip().lstrip("-").lower().replace("-", "_")


def _checked_key(key: str) -> str:
    if key == "seed":
        raise InputError("--vary cannot take the seed: give their number with --seeds.")
    if key not in (keys := TrainSettings.model_fields.keys() - _NOT_OF_A_RUN):
        raise InputError(f"--vary: '{key}' is not a setting of a run.{suggest(key, keys)}")
    return key


def _check_size(num_runs: int) -> None:
    if num_runs > MAX_RUNS:
        raise InputError(
            f"That makes {num_runs:,} runs or more; a sweep takes {MAX_RUNS:,} at most."
        )
