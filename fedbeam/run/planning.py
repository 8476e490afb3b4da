"""From what was asked for and what the data is like, to the settings and bundle of a run."""

from collections.abc import Callable
from typing import TypeVar

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.data.dataset import DataShape
from fedbeam.errors import InputError
from fedbeam.run.bundles import compile_file, obtain_bundle
from fedbeam.run.stored_models import (
    begun_bundle,
    check_fits,
    continuing,
    implied_settings,
    read_bundle,
)
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.recipes import recipe_for
from fedbeam.settings.task import CUSTOM
from fedbeam.tasks.choose import choose_model, task_defaults

S = TypeVar("S", bound=RunSettings)
CompileModule = Callable[[ModelSpec, int], Bundle]
"""Compiles a torch module that the caller holds, for a spec and a seed."""


def resolve(settings: S, shape: DataShape) -> S:
    """Fill in the defaults that depend on the data, on the model and on each other."""
    if source := begun_bundle(settings) or settings.bundle or settings.init:
        settings = settings.with_defaults(implied_settings(read_bundle(source).manifest.spec))
    settings = settings.with_defaults(task_defaults(settings, shape))
    is_watched = settings.target or settings.active_tuner or settings.optimizer
    defaults = recipe_for(settings.model_name, shape.kind).defaults(settings) | (
        {"eval_every": 1} if is_watched else {}
    )
    if shape.kind == "image" and settings.goal and "gain" in settings.goal.metric:
        raise InputError("Images have no gain: give a --target such as top1=0.8.")
    return settings.with_defaults(defaults)


def prepare_bundle(
    settings: RunSettings, shape: DataShape, module: CompileModule | None = None
) -> Bundle:
    """Return the model of resolved settings. With `bundle` among them, no user's Python runs."""
    begun, has_code = begun_bundle(settings), module or settings.own_model
    if source := begun or settings.bundle or (None if has_code else settings.init):
        check_fits(bundle := read_bundle(source), settings, shape, source)
    else:
        spec, arrays = choose_model(settings, shape)
        bundle = _compiled(settings, spec, module).with_arrays(**arrays)
    return continuing(bundle, settings.init) if settings.init and not begun else bundle


def _compiled(settings: RunSettings, spec: ModelSpec, module: CompileModule | None) -> Bundle:
    if module:
        return module(spec, settings.seed)
    if settings.own_model:
        return compile_file(*settings.own_model, spec, settings.seed)
    if spec.model == CUSTOM:
        raise InputError("Give your own model as --model FILE.py:FUNCTION, or as a --bundle.")
    return obtain_bundle(spec)
