"""The dB that each method loses in each square of the map.

The map is made to be passed on. So it holds no single user's place: a square is kept only if
several users were in it, and squares are counted from the map's own corner.
"""

from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.data.dataset import Column, Dataset, are_degrees
from fedbeam.data.split import ground_metres, has_position
from fedbeam.files import replacing
from fedbeam.ndarrays import Array, BoolArray, FloatArray, IntArray
from fedbeam.tasks.beams import BeamTask, Trial
from fedbeam.tasks.metrics import Ranked, chosen_share, loss_in_db
from fedbeam.tasks.task import Predict, in_chunks, sample

FORMAT_VERSION = 2
"""Format 1 held single rows, and does not tell whose they were."""
MIN_SPOTS, MIN_USERS = 5, 3
"""A square needs rows from so many square metres, and from so many groups and UEs, if named."""
_SIDES_M = (5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
_SHARE_TO_SHOW = 0.75
_MAX_ROWS = 5_000
_OWNERS: tuple[Column, ...] = ("group", "ue")


def record_loss_map(
    path: Path, task: BeamTask, predict: Predict, test: Dataset, rng: np.random.Generator
) -> None:
    """Write the map, unless too few users share any square.

    The file holds `side_m`, `squares` [squares, 2], `num_rows` [squares], `methods`, and `loss_db`
    [methods, squares].
    """
    is_one_users_log = "time" in test.columns and not test.columns.keys() & _OWNERS
    if is_one_users_log or not has_position(test).any():
        return
    test = sample(test.take(has_position(test)), _MAX_ROWS, rng)
    chunks = [_losses(task, predict, rows, rng) for rows in in_chunks(test)]
    losses = np.hstack([list(chunk.values()) for chunk in chunks])
    if not (is_scored := ~np.isnan(losses[0])).any():
        return
    side_m, square_of_row, is_shown = _choose_squares(test.take(is_scored))
    if not is_shown.any():
        return
    squares, index = np.unique(square_of_row[is_shown], axis=0, return_inverse=True)
    losses, num_rows = losses[:, is_scored][:, is_shown], np.bincount(index)
    arrays: dict[str, Any] = {
        "squares": squares - squares.min(axis=0),
        "methods": list(chunks[0]),
        "loss_db": np.stack([np.bincount(index, lost) / num_rows for lost in losses]),
    }
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, side_m=side_m, num_rows=num_rows, **arrays)


def _choose_squares(rows: Dataset) -> tuple[int, IntArray, BoolArray]:
    """Return the smallest side at which most rows may be shown, their squares, and which may."""
    position = rows.columns["position"]
    metres = ground_metres(position)[:, :: -1 if are_degrees(position) else 1]  # East, north.
    sources = [(np.floor(metres), MIN_SPOTS)]
    sources += [(rows.columns[name], MIN_USERS) for name in _OWNERS if name in rows.columns]
    numbered = [(_numbered(ids), least) for ids, least in sources]
    tried = []
    for side_m in _SIDES_M:
        squares = np.floor(metres / side_m).astype(np.int64)
        square = _numbered(squares)
        is_shown = np.ones(len(rows), dtype=np.bool_)
        for ids, least in numbered:
            pairs = np.unique(square * len(rows) + ids)
            is_shown &= np.bincount(pairs // len(rows))[square] >= least
        tried.append((side_m, squares, is_shown))
        if is_shown.mean() >= _SHARE_TO_SHOW:
            break
    return max(tried, key=lambda each: each[2].sum())


def _numbered(ids: Array) -> IntArray:
    """Return a number for each row, from 0, that equal rows share."""
    return np.unique(ids, axis=0 if ids.ndim > 1 else None, return_inverse=True)[1]


def _losses(
    task: BeamTask, predict: Predict, rows: Dataset, rng: np.random.Generator
) -> dict[str, FloatArray]:
    """Return each method's loss on each row, and NaN on the rows that cannot be scored."""
    with np.errstate(all="ignore"):
        ranked = task.rank(Trial(rows, {}, rng, task.settings.snr_db), predict, with_baselines=True)
    target = task.target_rows(rows)
    power = task.true_power(rows.take(target))
    scores = {name: r.scores if isinstance(r, Ranked) else r for name, r in ranked.items()}
    unscored = np.where(target < 0, np.nan, 0)
    return {
        method: loss_in_db(chosen_share(power, each.argmax(axis=1)[:, None])[:, 0]) + unscored
        for method, each in scores.items()
    }
