"""Reads rows that fit an exported model, and builds the task that scores it on them."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import get_args

import numpy as np

from fedbeam.bundle.metadata import unpack_beams
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Column, Dataset, DataShape
from fedbeam.data.fit import check_columns, describe, fitted
from fedbeam.data.reading.assembly import read
from fedbeam.data.reading.axes import WrongSizeError
from fedbeam.errors import InputError
from fedbeam.settings.data import ArraySettings, ReadSettings
from fedbeam.settings.task import ExampleSettings, MeasurementSettings
from fedbeam.tasks.beams import BeamTask
from fedbeam.tasks.choose import beam_task, check_measurement, data_for

_FOR_SCORING: tuple[Column, ...] = ("position", "time", "group", "direction", "split")


def read_for(
    predictor: BeamPredictor,
    path: Path,
    settings: ReadSettings,
    also_uses: Collection[Column] = _FOR_SCORING,
) -> Dataset:
    """Read a file as whichever of the model's inputs it holds, in the model's conventions.

    Of the file's other columns, only those that the model takes and `also_uses` are looked at.
    """
    shapes, refusal = _shapes_taken(predictor), None
    unused = set(get_args(Column)) - {*predictor.columns_used, *also_uses}
    for expected in shapes:
        try:
            reading = read(path, settings, expected, unused)
        except InputError as error:
            if isinstance(error, WrongSizeError) and expected.kind == "channel":
                raise  # The file holds channels, so reading it as powers cannot help.
            refusal = error
            continue
        rows = predictor.match_beams(reading.announce())
        if fitting := [shape for shape in shapes if describe(shape) == describe(rows.shape)]:
            if not reading.plans[0].layout.variable.has_header:
                _check_axes(rows, predictor, settings)
            check_columns(rows, predictor.extra_inputs)
            return fitted(rows, fitting[0], str(predictor.path))
        raise InputError(
            f"{rows.source} holds {describe(rows.shape)}, but {predictor.path} needs "
            f"{' or '.join(map(describe, shapes))}."
        )
    raise refusal or InputError(f"{predictor.path} takes no known kind of data.")


def exported_task(predictor: BeamPredictor, rows: Dataset, given: MeasurementSettings) -> BeamTask:
    """Return the task for these rows. What is not given is as it was in training."""
    spec, metadata = predictor.spec, predictor.metadata
    if rows.kind == "power" and rows.values.shape[1] != spec.num_classes:
        raise InputError(
            f"{rows.source} holds only the probes' powers, so its best beams are unknown. Scoring "
            f"needs channels or the powers of all {spec.num_classes} beams; `predict` does not."
        )
    trained = json.loads(metadata.get("trained_with", "{}"))
    if rows.kind != spec.kind:  # Trained on channels, scored on its codebook's measured powers.
        spec = spec.model_copy(update={"kind": rows.kind, "array": None})
        trained = {
            key: trained.get(key) for key in ("power_step_db", "accept_db", "position_error_m")
        }
    changes = MeasurementSettings.of(given).given()
    if "snr_db" in changes:
        trained.pop("noise_floor_db", None)
    if "direction" not in rows.columns:
        trained.pop("label", None)
    settings = ExampleSettings.parse(trained | changes)
    check_measurement(settings, spec)
    codebook = unpack_beams(metadata.get("codebook", "{}"))
    probe_beams = np.array(predictor.probe_beams) if predictor.probe_beams else None
    task = beam_task(spec, settings, codebook, predictor.probes, probe_beams)
    task.is_detailed = True  # These sums are never sent.
    return task


def _shapes_taken(predictor: BeamPredictor) -> list[DataShape]:
    conventions = ArraySettings.parse({})
    powers = [
        DataShape(kind="power", row_shape=(width,), conventions=conventions, has_direction=False)
        for width in reversed(predictor.powers_taken())
    ]
    return [data_for(predictor.spec), *powers] if predictor.spec.array else powers


def _check_axes(rows: Dataset, predictor: BeamPredictor, settings: ReadSettings) -> None:
    sizes = set(rows.values.shape)
    if rows.kind == "power" and not settings.axes and len(sizes & {*predictor.powers_taken()}) > 1:
        raise InputError(
            f"{rows.source} could hold {min(sizes)} rows of all {max(sizes)} beams, or "
            f"{max(sizes)} rows of the {min(sizes)} probes. Add --axes row,beam or --axes beam,row."
        )
