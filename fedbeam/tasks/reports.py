"""How a handset's reports differ from the powers that reach it."""

import numpy as np

from fedbeam.ndarrays import FloatArray
from fedbeam.radio.probes import in_steps
from fedbeam.settings.task import MeasurementSettings


def with_error(
    power_db: FloatArray, settings: MeasurementSettings, rng: np.random.Generator
) -> FloatArray:
    if not settings.measurement_error_db:
        return power_db
    errors = rng.standard_normal(power_db.shape, dtype=np.float32)
    return power_db + settings.measurement_error_db * errors


def in_report_steps(power_db: FloatArray, settings: MeasurementSettings) -> FloatArray:
    """Round reports, [num_reports, num_beams]. Differential steps count down from the strongest."""
    if not settings.differential_step_db:
        return in_steps(power_db, settings.power_step_db)
    strongest_db = np.nan_to_num(power_db.max(axis=1, keepdims=True), neginf=0)
    below_db = in_steps(power_db - strongest_db, settings.differential_step_db)
    return in_steps(strongest_db, settings.power_step_db) + below_db


def describe_reports(settings: MeasurementSettings) -> str:
    """Return the errors and steps in words, each after a comma."""
    parts = {
        ", {:g} dB of error": settings.measurement_error_db,
        ", {:g} dB steps": settings.power_step_db,
        ", {:g} dB steps below the strongest": settings.differential_step_db,
    }
    return "".join(words.format(value) for words, value in parts.items() if value)
