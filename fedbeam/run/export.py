"""`fedbeam export`: writes a variant of a model for handsets, and measures its loss of accuracy."""

import logging
import os
import tempfile
from pathlib import Path

from fedbeam.bundle.export import write_model
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.bundle.variants import VARIANT_KEY, make_variant, mobile_usability
from fedbeam.data.split import Part, rows_of
from fedbeam.data.store import write_dataset
from fedbeam.errors import InputError
from fedbeam.evaluation.evaluate import run_folder, score_model
from fedbeam.quiet import only_warnings
from fedbeam.run.federation import stored_federation
from fedbeam.settings.results import ExportSettings, ScoringSettings
from fedbeam.settings.task import MeasurementSettings
from fedbeam.tasks.results import Results

logger = logging.getLogger(__name__)


def export(settings: ExportSettings) -> Results:
    """Write the variant, once it has been loaded, scored and checked."""
    original = BeamPredictor(settings.model)
    if VARIANT_KEY in original.metadata:
        raise InputError(f"{original.path} is itself an export. Start from the run's model.onnx.")
    out = _new_file(original.path, settings)
    content = make_variant(original.path, settings.weights, settings.batch_size)
    with tempfile.TemporaryDirectory() as scratch:
        (trial := Path(scratch, "model.onnx")).write_bytes(content)
        variant = BeamPredictor(trial)
        variant.path = original.path  # So that both find the same record of the rows seen.
        accuracy = _accuracy(original, variant, settings, Path(scratch))
        usability = mobile_usability(trial)
    write_model(out, content, private=False)
    return {
        "model": str(original.path),
        "out": str(out),
        "weights": settings.weights,
        "batch_size": settings.batch_size,
        "original_bytes": original.path.stat().st_size,
        "exported_bytes": len(content),
        "accuracy": accuracy,
        "mobile_usability": usability,
    }


def _new_file(model: Path, settings: ExportSettings) -> Path:
    batch = f"-batch{settings.batch_size}" if settings.batch_size else ""
    out = settings.out or model.with_name(f"{model.stem}-{settings.weights}{batch}.onnx")
    # Without resolving, `new/../model.onnx` would seem free until the folder `new` is made.
    if os.path.lexists(out.resolve()):
        raise InputError(f"{out} already exists. Name a new file as --out.")
    return out


def _accuracy(
    original: BeamPredictor, variant: BeamPredictor, settings: ExportSettings, scratch: Path
) -> Results | None:
    if settings.data:
        scoring = ScoringSettings.of(settings)
        return _compare(original, variant, settings.data, scoring) | {"data": str(settings.data)}
    folder, rows = run_folder(original, settings), scratch / "test.npz"
    try:
        _write_test_rows(folder, rows)
    except InputError as error:
        logger.warning("The run's test rows cannot be had. %s", error)
        return None
    # `unseen` leaves out rows that have become test rows because the data changed since the run.
    given = MeasurementSettings.of(settings).given() | {"seed": settings.seed}
    scoring = ScoringSettings.parse(given | {"run": folder, "rows": "unseen"})
    own = {"data": None, "split": "held back by the model's own run"}
    with only_warnings():  # The user does not know the file of test rows.
        return _compare(original, variant, rows, scoring) | own


def _write_test_rows(folder: Path, path: Path) -> None:
    _, federation = stored_federation(folder)
    write_dataset(federation.rows.take(rows_of(federation.rows, Part.TEST)), path)


def _compare(
    original: BeamPredictor, variant: BeamPredictor, data: Path, scoring: ScoringSettings
) -> Results:
    """Score both forms on the same rows with the same noise."""
    before = score_model(original, data, scoring)
    after = score_model(variant, data, scoring)["test"]
    keys = ("top1", "top3", "gain", "loss_db", "top3_gain", "top3_loss_db")
    return {
        "split": before["split"],
        "noise": before["noise"],
        "original": before["test"],
        "exported": after,
        "change": {key: after[key] - before["test"][key] for key in keys},
    }
