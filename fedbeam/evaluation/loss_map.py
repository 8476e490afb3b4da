"""`loss_map.npz`: where test rows lie, and the dB that each method loses there."""

from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.files import replacing
from fedbeam.ndarrays import FloatArray
from fedbeam.tasks.beams import BeamTask, Trial
from fedbeam.tasks.tally import chosen_share, loss_in_db
from fedbeam.tasks.task import Predict, in_chunks

FILE = "loss_map.npz"
_MAX_ROWS = 5_000


def record_loss_map(
    folder: Path,
    task: BeamTask,
    predict: Predict,
    training: Dataset,
    test: Dataset,
    rng: np.random.Generator,
) -> None:
    """Write `position` [rows, 2], `loss_db` [methods, rows], `methods` and `training_position`."""
    if "position" not in test.columns or not len(test := _located(test, rng)):
        return
    chunks = [_losses(task, predict, chunk, rng) for chunk in in_chunks(test)]
    arrays: dict[str, Any] = {
        "position": test.columns["position"][:, :2],
        "methods": list(chunks[0]),
        "loss_db": np.hstack([list(chunk.values()) for chunk in chunks], dtype=np.float32),
        "training_position": _located(training, rng).columns["position"][:, :2],
    }
    with replacing(folder / FILE) as file:
        np.savez(file, format_version=1, **arrays)


def _located(rows: Dataset, rng: np.random.Generator) -> Dataset:
    """Draw from the rows whose place is known."""
    known = np.flatnonzero(np.isfinite(rows.columns["position"][:, :2]).all(axis=1))
    return rows.take(rng.choice(known, min(len(known), _MAX_ROWS), replace=False))


def _losses(
    task: BeamTask, predict: Predict, rows: Dataset, rng: np.random.Generator
) -> dict[str, FloatArray]:
    with np.errstate(all="ignore"):
        ranked = task.rank(Trial(rows, {}, rng, task.settings.snr_db), predict, with_baselines=True)
    power = task.true_power(rows)
    return {
        method: loss_in_db(chosen_share(power, scores.argmax(axis=1)[:, None])[:, 0])
        for method, scores in ranked.items()
    }
