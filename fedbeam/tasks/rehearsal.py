"""Makes a tracker's training batches: the UE replays its drives, and notes what the model meets.

The drives run side by side, each at its own pace, so that every call of the model is full. They
also meet the troubles that a handset will: no fix, a wrong position, another site, a stale history.
"""

from dataclasses import dataclass

import numpy as np

from fedbeam.bundle.readings import as_state
from fedbeam.bundle.search import Predict
from fedbeam.data.dataset import Dataset
from fedbeam.data.drives import next_rows
from fedbeam.ndarrays import Array, BoolArray, FloatArray, IntArray

# The chances of each trouble: for a whole drive, or at each of its steps.
_WRONG_POSITION, _NO_FIX, _JITTER, _ELSEWHERE = 0.08, 0.06, 0.1, 0.05
_LOST_FIX, _STALE_HISTORY, _EARLY_STOP = 0.02, 0.01, 0.08
# A map fits the drives that it was learned from better than new ones, so errors are made larger.
_MOST_SPARE = 1.5
_WRONG_RANGE_M, _ACCEPT_RANGE_DB = (5.0, 100.0), (0.3, 1.6)


@dataclass(frozen=True)
class Routes:
    """The rows that some replays will visit, [num_replays, num_steps].

    Attributes:
        later: the row whose beam is to be predicted at each step.
        is_start: marks the steps that begin with no history.
    """

    rows: IntArray
    later: IntArray
    is_start: BoolArray

    def starts(self) -> tuple[IntArray, IntArray]:
        """Return the index of the step at which each step's drive began."""
        replays, steps = np.arange(len(self.rows))[:, None], np.arange(self.rows.shape[1])
        return replays, np.maximum.accumulate(steps * self.is_start, axis=1)


def draw_routes(
    rows: Dataset, shape: tuple[int, int], ahead: int, has_history: bool, rng: np.random.Generator
) -> Routes | None:
    """Follow drives forwards or backwards, and at the end of one go on with any other.

    Returns None if no drive is long enough to look `ahead`.
    """
    later = np.stack([next_rows(rows, ahead), next_rows(rows, -ahead)])
    if not len(usable := np.flatnonzero(later >= 0)):
        return None
    # A place is a row together with a direction, and so an index of `later`.
    places, is_start = rng.choice(usable, shape), np.ones(shape, dtype=np.bool_)
    if has_history:
        following = np.stack([next_rows(rows), next_rows(rows, -1)])
        following = np.where(following < 0, -1, following + np.array([[0], [len(rows)]])).ravel()
        following[later.ravel()[following] < 0] = -1
        is_stale = rng.random(shape) < _STALE_HISTORY
        for step in range(1, shape[1]):
            ahead_of = following[places[:, step - 1]]
            is_start[:, step] = ahead_of < 0
            np.copyto(places[:, step], ahead_of, where=(ahead_of >= 0) & ~is_stale[:, step])
    return Routes(places % len(rows), later.ravel()[places], is_start)


def position_errors_m(
    routes: Routes, usual_m: float, can_check: bool, rng: np.random.Generator
) -> FloatArray:
    """Return the error of each step's position, [num_replays, num_steps, 2]: NaN for no fix.

    An error lasts as long as its drive does, though in a few drives it changes at every step.
    Some are far larger than usual, if the model has measurements with which it `can_check` them.
    """
    shape = routes.rows.shape
    wrong_m = _log_uniform(_WRONG_RANGE_M, shape, rng)
    size_m = np.where(
        rng.random(shape) < _WRONG_POSITION * can_check,
        wrong_m,
        usual_m * rng.uniform(1, _MOST_SPARE, shape),
    )
    size_m[rng.random(shape) < _NO_FIX] = np.nan
    at_start = routes.starts()
    errors = rng.standard_normal((*shape, 2))
    jitters = (rng.random(shape) < _JITTER)[at_start]
    errors = np.where(jitters[..., None], errors, errors[at_start]) * size_m[at_start][..., None]
    errors[rng.random(shape) < _LOST_FIX] = np.nan
    return np.asarray(errors)


def as_if_elsewhere(
    routes: Routes, readings: FloatArray, by_step: dict[str, Array], rng: np.random.Generator
) -> tuple[FloatArray, dict[str, Array]]:
    """Roll the beams of a few drives, so that the model also meets what its site never has."""
    num_beams, shape = readings.shape[1], routes.rows.shape
    shifts = rng.integers(num_beams, size=shape) * (rng.random(shape) < _ELSEWHERE)
    beams = (np.arange(num_beams) + shifts[routes.starts()].reshape(-1, 1)) % num_beams
    by_beam = [name for name in by_step if name.endswith(("loss_db", "is_measured"))]
    rolled = {name: np.take_along_axis(by_step[name], beams, axis=1) for name in by_beam}
    return np.take_along_axis(readings, beams, axis=1), by_step | rolled


def replay(
    predict: Predict,
    routes: Routes,
    readings: FloatArray,
    is_first: BoolArray,
    known: dict[str, Array],
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Call the model once for each column of the routes, and return what it had in each call.

    Args:
        readings: [num_replays·num_steps, num_beams], of every beam at each step.
        is_first: [num_beams], the beams that each step begins with.
        known: further inputs of the model, for each step.

    Returns:
        For each call and replay: its `step`, its `readings` so far, and any `history`.
    """
    num_replays, num_calls = routes.rows.shape
    replays, calls = np.arange(num_replays), []
    step, so_far = replays * num_calls, readings[::num_calls] * is_first
    accept_db = _log_uniform(_ACCEPT_RANGE_DB, (num_replays,), rng).astype(np.float32)
    goes_on = np.append(~routes.is_start.ravel(), False)
    history: dict[str, Array] = {}
    for stops_early in rng.random((num_calls, num_replays)) < _EARLY_STOP:
        inputs = {"state": as_state(so_far), "accept_db": accept_db}
        outputs = predict(inputs | {name: x[step] for name, x in known.items()} | history)
        if "next_history" in outputs and not history:
            history = {"history": np.zeros_like(outputs["next_history"])}
        calls.append({"step": step, "readings": so_far} | history)

        # In a partial row, the first beam that was logged stands in for the one that is wanted.
        order, every = outputs["probe_beams"], readings[step]
        is_left = (every != so_far)[replays[:, None], order]
        beam = order[replays, is_left.argmax(axis=1)]
        is_done = (outputs["num_probes"] == 0) | ~is_left.any(axis=1) | is_first.any()
        is_done |= stops_early & so_far.any(axis=1)
        so_far = so_far.copy()
        so_far[replays, beam] = every[replays, beam]
        step = step + is_done
        so_far[is_done] = readings[step[is_done] % len(readings)] * is_first
        if history:
            passed_on = outputs["next_history"] * goes_on[step, None]
            history = {"history": np.where(is_done[:, None], passed_on, history["history"])}
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def _log_uniform(
    ends: tuple[float, float], shape: tuple[int, ...], rng: np.random.Generator
) -> FloatArray:
    return np.asarray(ends[0] * (ends[1] / ends[0]) ** rng.random(shape))
