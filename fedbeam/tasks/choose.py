"""Chooses the model for some data, and the task for a model. Refuses settings that cannot apply."""

import math
from typing import Any

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec, SearchSpec, SimulationSpec
from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import describe, describe_beams
from fedbeam.data.images import NUM_CLASSES
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, ComplexArray, IntArray
from fedbeam.settings.base import flag
from fedbeam.settings.data import ArraySettings
from fedbeam.settings.models import models_for
from fedbeam.settings.task import CUSTOM, ExampleSettings, MeasurementSettings, TaskSettings
from fedbeam.tasks import images
from fedbeam.tasks.beams import BeamTask
from fedbeam.tasks.channel_search import ChannelSearchTask, ChannelTrackerTask
from fedbeam.tasks.channels import WholeChannelTask
from fedbeam.tasks.codebook import choose_codebook, measured_grid, spec_codebook
from fedbeam.tasks.probes import ChannelProbeTask, MeasuredProbeTask
from fedbeam.tasks.task import Task
from fedbeam.tasks.tracker import MeasuredTrackerTask

_SEARCH_MODELS = ("search", "tracker")
_OF_PROBES = ("phase_bits", "power_step_db", "differential_step_db", "measurement_error_db")
_DEFAULT_PROBES = 8
_DEFAULT_ACCEPT_DB = {"search": 0.6, "tracker": 1.0}
# With a position the first stage is often the last, and it stops at only a share of this.
_ACCEPT_DB_WITH_POSITION = 0.75
# Fewer antennas need fewer steps on simulated paths.
_SIMULATION_STEPS, _SIMULATION_STEPS_PER_ANTENNA = 3000, 50
_MAX_SEARCH_ANTENNAS = 256
# Under one noise floor, the rows of a cell have SNRs from about the first of these to the second.
_CELL_SNR_DB = (0.0, 35.0)
_DEFAULT_POSITION_ERROR_M = 2.0
# Learned probes train on this many of a wideband row's subcarriers at a time.
_MAX_SUBCARRIERS = 8


def task_defaults(settings: TaskSettings, shape: DataShape) -> dict[str, object]:
    """Return the defaults that depend on the data, or on other settings."""
    if shape.kind == "image":
        return {"model": "cnn" if shape.row_shape[0] == 1 else "resnet18"}
    defaults: dict[str, object] = {}
    if "snr_db" in settings.given():
        defaults["train_snr_db"] = (settings.snr_db,)
    says_probes = settings.probes or settings.probe_kind or settings.probe_beams
    has_probes = says_probes or settings.model == "probe"
    if shape.kind == "power" or has_probes or settings.runs_search:
        defaults["model"] = "probe"
        defaults["probes"] = _default_probes(shape)
        defaults["probe_kind"] = "subset" if shape.kind == "power" else "learned"
    is_alone = settings.use == ("position",) and not (
        has_probes or settings.search or settings.ahead
    )
    if settings.runs_search:
        tracks = shape.kind == "power" or is_alone or _needs_tracker(settings)
        defaults |= {"model": "tracker", "probe_kind": "subset"} if tracks else {"model": "search"}
    if settings.probe_beams:
        defaults |= {"probes": len(settings.probe_beams), "probe_kind": "subset"}
    if settings.search:
        defaults |= {"probes": None, "accept_db": _DEFAULT_ACCEPT_DB[str(defaults["model"])]}
        if defaults["model"] == "search" and settings.use:
            defaults["accept_db"] = _ACCEPT_DB_WITH_POSITION
    elif is_alone:
        defaults["probes"] = 0
    if "position" in settings.use:
        unit = settings.position_unit or ("degrees" if shape.in_degrees else "metres")
        error_m = 0.0 if unit == "degrees" else _DEFAULT_POSITION_ERROR_M
        defaults |= {"position_unit": unit, "position_error_m": error_m}
    return defaults


def _needs_tracker(settings: TaskSettings) -> bool:
    """On channels too, only the tracker follows a drive or measures the codebook's own beams."""
    uses_codebook = settings.probe_kind == "subset" or settings.probe_beams or settings.probes == 0
    return bool("history" in settings.use or settings.ahead or uses_codebook)


def _default_probes(shape: DataShape) -> int:
    return max(2, min(_DEFAULT_PROBES, shape.row_shape[-1] // 2))


def choose_model(settings: TaskSettings, shape: DataShape) -> tuple[ModelSpec, dict[str, Array]]:
    """Return what to compile for data of this shape, and the arrays that its bundle must carry."""
    check_model(settings, shape)
    fields: dict[str, Any] = {"model": settings.model_name, "kind": shape.kind}
    arrays: dict[str, Array] = {}
    if shape.kind == "image":
        fields |= {"input_shape": shape.row_shape, "output_grid": (NUM_CLASSES,)}
    elif shape.kind == "power":
        fields["output_grid"] = measured_grid(settings, shape.row_shape[-1])
    else:
        array = shape.conventions.antenna_array(shape.row_shape[-1])
        codebook = choose_codebook(settings, array)
        if settings.label == "direction" and (codebook.family != "angle" or len(codebook.grid) > 1):
            raise InputError("--label direction needs a line array and --codebook angle.")
        fields |= {"input_shape": (array.num_antennas, 2), "output_grid": codebook.grid}
        fields |= {"array": array, "codebook": codebook.family}
        arrays = {"codebook": codebook.vectors} if codebook.family == "custom" else {}
    if settings.probes or settings.runs_search:
        fields |= _probe_fields(settings, shape, math.prod(fields["output_grid"]))
    if settings.runs_search:
        fields |= {"search": _search_spec(settings, shape)}
    spec = ModelSpec(**fields)
    if settings.probe_beams:
        arrays["probe_beams"] = named_beams(settings.probe_beams, shape, spec.num_classes)
    check_measurement(settings, spec)
    return spec, arrays


def named_beams(wanted: tuple[str, ...], shape: DataShape, num_beams: int) -> IntArray:
    """Return the numbers of the beams that `--probe-beams` names."""
    names = shape.beam_names or tuple(map(str, range(num_beams)))
    if unknown := [name for name in wanted if name not in names]:
        raise InputError(
            f"--probe-beams has {unknown[0]}, but the beams are {describe_beams(names)}."
        )
    return np.array([names.index(name) for name in wanted])


def _probe_fields(settings: TaskSettings, shape: DataShape, num_beams: int) -> dict[str, Any]:
    if settings.probes and settings.probes > num_beams:
        raise InputError(f"--probes {settings.probes} is more than the {num_beams} beams.")
    num_probes = settings.probes or min(_default_probes(shape), num_beams)
    fields = {"input_shape": (num_probes,), "probes": settings.probe_kind}
    if settings.probe_kind == "learned":
        return fields | {"num_subcarriers": min(shape.row_shape[0], _MAX_SUBCARRIERS)}
    return fields


def _search_spec(settings: TaskSettings, shape: DataShape) -> SearchSpec:
    return SearchSpec(
        stages="many" if settings.search else "one" if settings.probes else "none",
        use=settings.use,
        ahead=settings.ahead,
        position_unit=settings.position_unit or "metres",
        simulation=_simulation(settings, shape) if settings.model == "search" else None,
    )


def _simulation(settings: TaskSettings, shape: DataShape) -> SimulationSpec:
    num_antennas, snrs_db = shape.row_shape[-1], settings.train_snr_db
    if not 4 <= num_antennas <= _MAX_SEARCH_ANTENNAS:
        raise InputError(
            f"A search with learned probes takes 4 to {_MAX_SEARCH_ANTENNAS} antennas, and the "
            f"data has {num_antennas}. Add --probe-kind subset to measure the codebook's own beams."
        )
    usual_steps = min(_SIMULATION_STEPS, _SIMULATION_STEPS_PER_ANTENNA * num_antennas)
    has_floor = settings.noise_floor_db is not None
    return SimulationSpec(
        num_steps=settings.simulation_steps or usual_steps,
        snr_range_db=_CELL_SNR_DB if has_floor else (min(snrs_db), max(snrs_db)),
        phase_bits=settings.phase_bits,
        power_step_db=settings.power_step_db,
    )


def data_for(
    spec: ModelSpec, label: str = "best-beam", beam_names: tuple[str, ...] | None = None
) -> DataShape:
    """Return what data must be like to train or score a model."""
    row_shape: tuple[int, ...]
    if spec.array:
        conventions, row_shape = ArraySettings.describing(spec.array), (1, spec.array.num_antennas)
    else:
        conventions = ArraySettings.parse({})
        row_shape = (spec.num_classes,) if spec.kind == "power" else spec.input_shape
    return DataShape(
        kind=spec.kind,
        row_shape=row_shape,
        conventions=conventions,
        has_direction=label == "direction",
        beam_names=beam_names,
    )


def open_task(bundle: Bundle, settings: ExampleSettings) -> Task:
    if bundle.manifest.spec.kind == "image":
        return images.ImageTask()
    codebook, probe_beams = map(bundle.arrays.get, ("codebook", "probe_beams"))
    return beam_task(bundle.manifest.spec, settings, codebook, probe_beams=probe_beams)


def beam_task(
    spec: ModelSpec,
    settings: ExampleSettings,
    own_codebook: ComplexArray | None,
    probes: ComplexArray | None = None,
    probe_beams: IntArray | None = None,
) -> BeamTask:
    """`probes` are those of a trained model; without them the spec says which there are."""
    if spec.array is None:
        return (MeasuredTrackerTask if spec.search else MeasuredProbeTask)(
            spec, settings, probe_beams
        )
    codebook = spec_codebook(spec, own_codebook)
    if spec.model == "search":
        return ChannelSearchTask(spec, spec.array, codebook, settings, probes)
    if spec.search:
        return ChannelTrackerTask(spec, spec.array, codebook, settings, probe_beams)
    if spec.probes:
        return ChannelProbeTask(spec, spec.array, codebook, settings, probes, probe_beams)
    return WholeChannelTask(codebook, settings)


def check_model(settings: TaskSettings, shape: DataShape) -> None:
    _check_search(settings, shape)
    is_own = settings.model_name == CUSTOM
    if settings.model not in models_for(shape.kind) and not is_own:
        raise InputError(
            f"--model {settings.model} cannot learn from {describe(shape)}. "
            f"Choose from: {', '.join(models_for(shape.kind))}."
        )
    takes_probes = settings.model == "probe" or settings.runs_search
    takes_probes |= is_own and shape.kind != "image"
    if (settings.probes or settings.probe_kind) and not takes_probes:
        raise InputError(f"--model {settings.model} takes no probes; only --model probe does.")
    if shape.kind == "power" and settings.probe_kind != "subset":
        raise InputError(
            f"--probe-kind {settings.probe_kind} needs channels. The probes of "
            f"{describe(shape)} can only be a subset of those beams."
        )
    if settings.label == "direction" and (settings.probes or settings.runs_search):
        raise InputError("--label direction does not go with probes, which learn the best beam.")
    if settings.label == "direction" and not shape.has_direction:
        raise InputError("--label direction needs a 'direction' (radians) for each row.")


def _check_search(settings: TaskSettings, shape: DataShape) -> None:
    if settings.probes == 1 or (settings.probes == 0 and "position" not in settings.use):
        raise InputError(
            f"--probes: should be at least 2, or 0 with --use position, got {settings.probes}."
        )
    if settings.search and settings.probes is not None:
        raise InputError("--search chooses how many probes to measure. Leave out --probes.")
    if settings.probe_beams and (settings.probes, settings.probe_kind) != (
        len(settings.probe_beams),
        "subset",
    ):
        raise InputError(
            "--probe-beams names all the probes. Leave out --search, --probes and --probe-kind."
        )
    if settings.model == "search" and (_needs_tracker(settings) or settings.probe_kind == "wide"):
        raise InputError(
            "--model search learns its probes, and takes no history and no --ahead. "
            "Leave out --model and --probe-kind."
        )
    if settings.model == "tracker" and shape.kind == "channel" and settings.probe_kind != "subset":
        raise InputError(
            "With history, --ahead or position alone, the probes are beams of the codebook. "
            "Give --probe-kind subset, or neither it nor --model."
        )
    if settings.position_unit and "position" not in settings.use:
        raise InputError("--position-unit applies only with --use position.")
    if settings.simulation_steps and settings.model != "search":
        raise InputError("--simulation-steps applies only to a search with learned probes.")
    is_search_model = settings.model_name in _SEARCH_MODELS
    if is_search_model and not settings.runs_search:
        raise InputError(f"--model {settings.model} needs --search, --use or --ahead.")
    if settings.runs_search and (shape.kind == "image" or not is_search_model or settings.loss):
        other = "--loss" if settings.loss else f"--model {settings.model}"
        raise InputError(
            "--search, --use and --ahead have a model and a loss of their own, and do not go "
            f"with {'images' if shape.kind == 'image' else other}."
        )


def check_measurement(settings: MeasurementSettings, spec: ModelSpec) -> None:
    if spec.kind == "power":
        unused = ["snr_db", "phase_bits"]
        reason = "measured powers, which come with their own noise and beams"
    elif spec.kind == "image":
        unused, reason = ["noise_floor_db", *_OF_PROBES], "images"
    else:
        unused = [] if spec.probes else [*_OF_PROBES]
        reason = "a model of the whole channel, only to one with --probes"
    for key in unused:
        if getattr(settings, key) != MeasurementSettings.model_fields[key].default:
            raise InputError(f"{flag(key)} does not apply to {reason}.")
    if settings.differential_step_db and spec.search and spec.search.stages != "one":
        raise InputError("--differential-step-db is for fixed probes. Give only --power-step-db.")
    if settings.accept_db is not None and not (spec.search and spec.search.stages == "many"):
        raise InputError("--accept-db applies only to a model that was trained with --search.")
    if settings.position_error_m is not None and not (
        spec.search and "position" in spec.search.use
    ):
        raise InputError("--position-error-m applies only to a model trained with --use position.")
