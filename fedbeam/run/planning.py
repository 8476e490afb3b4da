"""From what was asked for and what the data is like, to the settings and bundle of a run."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fedbeam import plugins
from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.export import stored_tensors
from fedbeam.bundle.manifest import ModelSpec, SearchSpec
from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import check_fit, describe
from fedbeam.data.reading import read_dataset
from fedbeam.data.seen_rows import SEEN_FILE
from fedbeam.errors import InputError
from fedbeam.files import write_whole
from fedbeam.learning.strategies import strategy_class, with_strategy_settings
from fedbeam.run.bundles import compile_files, obtain_bundle, read_bundle
from fedbeam.settings.base import flag
from fedbeam.settings.commands import RunSettings, SubmitSettings, TrainSettings
from fedbeam.settings.config import stored_split_rule
from fedbeam.settings.data import ArraySettings
from fedbeam.settings.models import recipe_for
from fedbeam.settings.results import CompileSettings
from fedbeam.settings.task import CUSTOM
from fedbeam.settings.training import DEFAULT_TEAM, MIN_TEAM
from fedbeam.tasks.choose import (
    check_measurement,
    check_model,
    choose_model,
    data_for,
    task_defaults,
)
from fedbeam.tasks.codebook import bundle_codebook, choose_codebook

logger = logging.getLogger(__name__)

S = TypeVar("S", bound=RunSettings)
CompileModule = Callable[[ModelSpec, int], Bundle]
"""Compiles the torch module or the loss that a Python caller holds, for a spec and a seed."""


def resolve(settings: S, shape: DataShape) -> S:
    """Fill in the defaults that depend on the data, on the model and on each other."""
    settings = with_strategy_settings(settings)
    if source := resumed_bundle(settings) or settings.bundle or settings.init:
        settings = settings.with_defaults(implied_settings(read_bundle(source).manifest.spec))
    settings = with_parents_split_rule(settings)
    settings = settings.with_defaults(task_defaults(settings, shape))
    settings = settings.with_defaults(_priced_defaults(settings))
    is_watched = settings.target or settings.active_tuner or settings.optimizer
    defaults = recipe_for(settings.model_name, shape.kind).defaults(settings) | (
        {"eval_every": 1} if is_watched else {}
    )
    if shape.kind == "image" and settings.goal and "gain" in settings.goal.metric:
        raise InputError("Images have no gain: give a --target such as top1=0.8.")
    return settings.with_defaults(defaults)


def _priced_defaults(settings: RunSettings) -> dict[str, object]:
    """On real links `priced` measures its prices, unless the user has described those links.

    Under differential privacy UEs withhold their times, so there is too little to measure.
    """
    if settings.active_tuner != "priced" or settings.epsilon:
        return {}
    given = settings.given()
    is_deployed = not isinstance(settings, TrainSettings) or isinstance(settings, SubmitSettings)
    usual = "measured" if is_deployed and not settings.describes_links else "modelled"
    costs = given.get("costs", usual)
    is_fixed = settings.plain_updates or any(map(given.get, ("bits", "keep", "codec")))
    return {"costs": costs, "tune_compression": costs == "measured" and not is_fixed}


def with_masks(settings: S, has_keys: bool = False) -> S:
    """Give a run its teams, unless it is to be plain. With keys, it never goes plain by itself."""
    if not settings.plain_updates and settings.ues // (settings.edges or 1) < MIN_TEAM:
        too_few = f"Masked sums take at least {MIN_TEAM} UEs at each server"
        if has_keys:
            raise InputError(f"{too_few}. For fewer, give it and its agents --plain-updates.")
        logger.warning("%s, so in this run servers see each UE's own updates.", too_few)
        settings = type(settings).of(settings, plain_updates=True)
    if settings.plain_updates:
        # A plain update has no choice of compression, and the setting would keep older agents out.
        return type(settings).of(settings, team_size=None, tune_compression=False)
    plugins.load(settings.plugins)
    if settings.codec or strategy_class(settings).needs_single_updates:
        key = "codec" if settings.codec else "strategy"
        raise InputError(
            f"{flag(key)} {getattr(settings, key)} works on each UE's own update, and the server "
            "sees only masked sums. Add --plain-updates."
        )
    return settings.with_defaults({"team_size": DEFAULT_TEAM})


def with_parents_split_rule(settings: S) -> S:
    """Continue a server's run under its own split rule, since only its UEs know their rows."""
    if settings.init is None or (settings.init / SEEN_FILE).is_file():
        return settings
    return settings.with_defaults({"split_rule": stored_split_rule(settings.init)})


def prepare_bundle(
    settings: RunSettings, shape: DataShape, module: CompileModule | None = None
) -> Bundle:
    """Return the model of resolved settings. With `bundle` among them, no user's Python runs."""
    resumed, has_code = resumed_bundle(settings), module or settings.own_model or settings.own_loss
    if source := resumed or settings.bundle or (None if has_code else settings.init):
        _check_fits(bundle := read_bundle(source), settings, shape, source)
    else:
        spec, arrays = choose_model(settings, shape)
        bundle = _compiled(settings, spec, module).with_arrays(**arrays)
    if resumed:
        return bundle
    bundle = bundle.with_beam_names(shape.beam_names)
    return _initialised_from(bundle, settings.init) if settings.init else bundle


def _compiled(settings: RunSettings, spec: ModelSpec, module: CompileModule | None) -> Bundle:
    if settings.model == CUSTOM and not module:
        raise InputError("Give your own model as --model FILE.py:FUNCTION, or as a --bundle.")
    if settings.loss == CUSTOM and not module:
        raise InputError("Give your own loss as --loss FILE.py:FUNCTION, or in a --bundle.")
    if module:
        return module(spec, settings.seed)
    if settings.own_model or settings.own_loss:
        return compile_files(spec, settings.seed, settings.own_model, settings.own_loss)
    return obtain_bundle(spec)


def resumed_bundle(settings: RunSettings) -> Path | None:
    """Return the bundle of the run that is resumed, which outlives whatever it was made from."""
    path = settings.resume and settings.out and settings.out / "model.bundle"
    return path if path and path.is_file() else None


def implied_settings(spec: ModelSpec) -> dict[str, object]:
    """Return the settings that a compiled model has fixed."""
    implied: dict[str, object] = {"model": spec.model, "probe_kind": spec.probes}
    implied["probes"] = spec.input_shape[0] if spec.probes else None
    search = spec.search or SearchSpec(stages="one")
    implied |= {"search": search.stages == "many", "use": search.use, "ahead": search.ahead}
    if search.stages != "one":
        implied["probes"] = 0 if search.stages == "none" else None
    if "position" in search.use:
        implied["position_unit"] = search.position_unit
    return implied | ({"codebook": spec.codebook} if spec.codebook in ("dft", "angle") else {})


def _check_fits(bundle: Bundle, settings: RunSettings, shape: DataShape, source: Path) -> None:
    """Refuse, by name, data or a setting that contradicts a stored model."""
    spec, user = bundle.manifest.spec, f"the model of {source}"
    check_fit(shape, data_for(spec, settings.label, bundle.beam_names), "The data", user)
    asked = settings.given() | {"model": settings.model_name}
    for key, value in implied_settings(spec).items():
        if asked.get(key, value) != value:
            has = f"{flag(key)} {_as_typed(value)}" if value else f"no {flag(key)}"
            raise InputError(
                f"{flag(key)} is {_as_typed(getattr(settings, key))}, but {user} has {has}."
            )
    if settings.loss and bundle.manifest.objective != CUSTOM:
        raise InputError(f"--loss is {settings.loss}, but {user} has the cross-entropy.")
    if settings.beams and math.prod(map(int, settings.beams.split("x"))) != spec.num_classes:
        raise InputError(f"--beams is {settings.beams}, but {user} has {spec.num_classes}.")
    # "dft" is the default, which run.toml holds even if the bundle has beams of its own.
    if spec.array and settings.codebook not in ("dft", spec.codebook):
        given = choose_codebook(settings, spec.array).vectors
        if not np.array_equal(given, bundle_codebook(bundle).vectors):
            raise InputError(f"--codebook {settings.codebook} is not the codebook of {user}.")
    check_model(settings, shape)
    check_measurement(settings, spec)


def _as_typed(value: object) -> str:
    return ",".join(value) if isinstance(value, tuple) else str(value)


def _initialised_from(bundle: Bundle, run: Path) -> Bundle:
    """Return the bundle with the values that an earlier run has learned, frozen ones included."""
    source = read_bundle(run)
    if source.beam_names and bundle.beam_names not in (None, source.beam_names):
        raise InputError(f"--init {run} has other beams than the data of this run.")
    bundle = bundle.with_beam_names(source.beam_names)
    earlier = source.manifest.spec.model_dump(exclude={"num_subcarriers"})
    for key, value in bundle.manifest.spec.model_dump(include=set(earlier)).items():
        if value != earlier[key]:
            raise InputError(f"--init {run} has the {key} {earlier[key]}, but this run {value}.")
    if not np.array_equal(source.arrays.get("codebook", ()), bundle.arrays.get("codebook", ())):
        raise InputError(f"--init {run} has another --codebook than this run.")
    if not (run / "model.onnx").is_file():
        raise InputError(f"--init {run} should be the folder of a finished run, with model.onnx.")
    learned = stored_tensors(run / "model.onnx")
    layers = bundle.layers(bundle.first_parameters(seed=0))
    for name, values in (layers | bundle.frozen).items():
        if name not in learned or learned[name].shape != values.shape:
            raise InputError(
                f"--init {run} has no layer '{name.removeprefix('own.')}' shaped "
                f"{list(values.shape)}, which this model needs."
            )
    parameters = np.concatenate([learned[name].ravel() for name in layers])
    return bundle.with_frozen({name: learned[name] for name in bundle.frozen}).starting_from(
        parameters
    )


def write_bundle(settings: CompileSettings) -> dict[str, Any]:
    """Compile a bundle for a run that will take place elsewhere, and describe it."""
    if settings.out.exists():
        raise InputError(f"{settings.out} already exists. Choose another --out.")
    data = settings.data
    shape = read_dataset(data, settings).shape if data else _stated_shape(settings)
    bundle = prepare_bundle(resolve(RunSettings.of(settings, out=None), shape), shape)
    write_whole(settings.out, packed := bundle.to_bytes(), private=False)
    return {
        "out": str(settings.out),
        "model": bundle.manifest.spec.model,
        "data": describe(shape),
        "parameters": bundle.manifest.num_parameters,
        "frozen_parameters": sum(values.size for values in bundle.frozen.values()),
        "bundle_bytes": len(packed),
    }


def _stated_shape(settings: CompileSettings) -> DataShape:
    size = settings.beams if settings.power_unit else settings.array
    if size is None and (stored := settings.bundle or settings.init):
        return data_for(read_bundle(stored).manifest.spec, settings.label)
    if size is None:
        raise InputError("Say what the UEs hold: --data, --array, or --beams with --power-unit.")
    width = math.prod(map(int, size.split("x")))
    return DataShape(
        kind="power" if settings.power_unit else "channel",
        row_shape=(width,) if settings.power_unit else (1, width),
        conventions=ArraySettings.of(settings),
        has_direction=settings.label == "direction",
    )
