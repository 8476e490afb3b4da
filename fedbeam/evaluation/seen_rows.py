"""Which rows a model has seen, so that it is scored on others."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.data.prepare import split_rows, without_blocked
from fedbeam.data.split import Part, hash_rows
from fedbeam.errors import InputError, require_path
from fedbeam.files import replacing
from fedbeam.ndarrays import IntArray
from fedbeam.settings.evaluation import ScoringSettings
from fedbeam.settings.splitting import SplitSettings

# Beside the model and not in it: the hashes would tell anyone whether a row was trained on.
_FILE = "seen_rows.npz"
_SEEN = (Part.VALIDATION, Part.TRAIN)


@dataclass(frozen=True)
class Selection:
    """The rows to score, the same file's training rows, and how they were told apart, in words."""

    scored: Dataset
    training: Dataset
    split: str


def record_seen_rows(predictor: BeamPredictor, *datasets: Dataset | None) -> None:
    """Write the hashes of the training and validation rows into the model's folder."""
    keys = np.concatenate([hash_rows(rows.values) for rows in datasets if rows])
    parts = np.concatenate([rows.columns["split"] for rows in datasets if rows])
    train, validation = keys[parts == Part.TRAIN], keys[parts == Part.VALIDATION]
    with replacing(predictor.path.with_name(_FILE)) as file:
        np.savez(file, model=_identity(predictor), train=train, validation=validation)


def run_folder(predictor: BeamPredictor, settings: ScoringSettings) -> Path:
    return require_path(settings.run) if settings.run else predictor.path.parent


def select_rows(predictor: BeamPredictor, dataset: Dataset, settings: ScoringSettings) -> Selection:
    rows, record = without_blocked(dataset), run_folder(predictor, settings) / _FILE
    parts = _recorded_parts(predictor, rows, record)
    if parts is None and (settings.run or settings.rows == "unseen"):
        raise InputError(
            f"{record} is absent or belongs to another model. `fedbeam train` writes it: give "
            "that run's folder as --run, or choose --rows test or --rows all."
        )
    if settings.rows == "all":
        return Selection(rows, rows.take(slice(0)), _describe_all(parts))
    if parts is not None and settings.rows != "test":
        return _held_back(rows, parts, _describe_unseen(parts))
    by_hash = split_rows(rows, SplitSettings.parse({})).columns["split"]
    if parts is not None:
        by_hash = np.where(parts == Part.TEST, by_hash, parts)
        return _held_back(rows, by_hash, "the file's test tenth, less any that the run has seen")
    return _held_back(
        rows,
        by_hash,
        "the tenth that training holds back by default, as nothing lists the rows that the model "
        "has seen; if this file is new to it, add --rows all",
    )


def _held_back(rows: Dataset, parts: IntArray, split: str) -> Selection:
    if not (parts == Part.TEST).any():
        raise InputError(
            f"{rows.source} has no row that was held back from training and validation. "
            "Give a file of other rows, or add --rows all to score these anyway."
        )
    return Selection(rows.take(parts == Part.TEST), rows.take(parts == Part.TRAIN), split)


def _recorded_parts(predictor: BeamPredictor, rows: Dataset, record: Path) -> IntArray | None:
    """Return the part that each row had in the model's run; rows that it never saw are test."""
    if not record.is_file():
        return None
    keys, parts = hash_rows(rows.values), np.full(len(rows), Part.TEST)
    try:
        with np.load(record) as recorded:
            if recorded["model"] != _identity(predictor):
                return None
            for part in _SEEN:
                parts[np.isin(keys, recorded[part.name.lower()])] = part
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        raise InputError(
            f"{record} is damaged. Delete it to score the default test rows."
        ) from None
    return parts


def _identity(predictor: BeamPredictor) -> str:
    return predictor.metadata.get("parameters_sha256", "")


def _describe_unseen(parts: IntArray) -> str:
    if num_seen := int((parts != Part.TEST).sum()):
        return f"held back; {num_seen:,} that the run trained or validated on are left out"
    return "the whole file, which has no exact copy of a training or validation row"


def _describe_all(parts: IntArray | None) -> str:
    if parts is None:
        return "the whole file, not checked for training rows"
    if num_seen := int((parts != Part.TEST).sum()):
        return f"the whole file, INCLUDING {num_seen:,} that the run trained or validated on"
    return _describe_unseen(parts)
