"""Refuses settings that the data or the model could only ignore."""

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import describe
from fedbeam.errors import InputError
from fedbeam.settings.base import flag
from fedbeam.settings.models import models_for
from fedbeam.settings.task import CUSTOM, MeasurementSettings, TaskSettings


def check_model(settings: TaskSettings, shape: DataShape) -> None:
    is_own = settings.model_name == CUSTOM
    if settings.model not in models_for(shape.kind) and not is_own:
        raise InputError(
            f"--model {settings.model} cannot learn from {describe(shape)}. "
            f"Choose from: {', '.join(models_for(shape.kind))}."
        )
    takes_probes = settings.model == "probe" or (is_own and shape.kind != "image")
    if (settings.probes or settings.probe_kind) and not takes_probes:
        raise InputError(f"--model {settings.model} takes no probes; only --model probe does.")
    if shape.kind == "power" and settings.probe_kind != "subset":
        raise InputError(
            f"--probe-kind {settings.probe_kind} needs channels. The probes of "
            f"{describe(shape)} can only be a subset of those beams."
        )
    if settings.label == "direction" and settings.probes:
        raise InputError("--label direction does not go with probes, which learn the best beam.")
    if settings.label == "direction" and not shape.has_direction:
        raise InputError("--label direction needs a 'direction' (radians) for each row.")


def check_measurement(settings: MeasurementSettings, spec: ModelSpec) -> None:
    if spec.kind == "power":
        unused = ["snr_db", "phase_bits"]
        reason = "measured powers, which come with their own noise and beams"
    elif spec.kind == "image":
        unused, reason = ["noise_floor_db", "phase_bits", "power_step_db"], "images"
    else:
        unused = [] if spec.probes else ["phase_bits", "power_step_db"]
        reason = "a model of the whole channel, only to one with --probes"
    for key in unused:
        if getattr(settings, key) != MeasurementSettings.model_fields[key].default:
            raise InputError(f"{flag(key)} does not apply to {reason}.")
