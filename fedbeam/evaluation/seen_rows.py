"""Chooses the rows of a file on which a trained model is scored."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.data.prepare import split_rows, without_blocked
from fedbeam.data.seen_rows import SEEN_FILE, lineage, read_seen_rows
from fedbeam.data.split import Part
from fedbeam.errors import InputError, require_path
from fedbeam.ndarrays import IntArray
from fedbeam.settings.config import stored_split_rule
from fedbeam.settings.evaluation import ScoringSettings
from fedbeam.settings.splitting import SplitSettings


@dataclass(frozen=True)
class Selection:
    """The rows to score, the same file's training rows, and how they were told apart, in words."""

    scored: Dataset
    training: Dataset
    split: str


def run_folder(predictor: BeamPredictor, settings: ScoringSettings) -> Path:
    return require_path(settings.run) if settings.run else predictor.path.parent


def select_rows(predictor: BeamPredictor, dataset: Dataset, settings: ScoringSettings) -> Selection:
    rows, run = without_blocked(dataset), run_folder(predictor, settings)
    seen = read_seen_rows(run / SEEN_FILE, predictor.metadata.get("parameters_sha256", ""))
    has_record = bool(seen)
    for ancestor in list(lineage(run))[1:]:
        seen |= read_seen_rows(ancestor / SEEN_FILE)
    parts = seen.parts(rows) if has_record else None
    if parts is None and (settings.run or settings.rows == "unseen"):
        raise InputError(
            f"{run / SEEN_FILE} is absent or belongs to another model. `fedbeam train` writes it: "
            "give that run's folder as --run, or choose --rows test or --rows all."
        )
    if settings.rows == "all":
        return Selection(rows, rows.take(slice(0)), _describe_all(parts))
    if parts is not None and settings.rows != "test":
        return _held_back(rows, parts, _describe_unseen(parts))
    by_hash = split_rows(
        rows, SplitSettings.parse({"split_rule": stored_split_rule(run)}), seen
    ).columns["split"]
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
