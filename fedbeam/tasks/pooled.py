"""The baselines that need many UEs' training rows in one place."""

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import FloatArray
from fedbeam.tasks.beams import MOST_FREQUENT, NEIGHBOURS, BeamTask, Trial
from fedbeam.tasks.tally import Tally, add_tallies, best_of
from fedbeam.tasks.task import in_chunks, sample

_NUM_NEIGHBOURS = 5
# The search takes time in proportion to the product of these two.
MAX_REFERENCE_ROWS = 10_000
MAX_SCORED_ROWS = 20_000


def pooled_tallies(
    task: BeamTask, reference: Dataset, rows: Dataset, rng: np.random.Generator
) -> dict[str, Tally]:
    """Score two baselines that are fitted on `reference`, which must not hold any of `rows`.

    The task is that of an exported model: its probes are fixed.

    most_frequent_beam: the beam that is best most often, with no measurement.
    nearest_neighbours: the beam of highest mean relative power in the 5 reference rows whose
        observed amplitudes, at norm 1, are nearest.
    """
    patterns, powers = [], []
    for chunk in in_chunks(sample(reference, MAX_REFERENCE_ROWS, rng)):
        patterns.append(_pattern(task, Trial(chunk, {}, rng, task.settings.snr_db)))
        powers.append((power := task.true_power(chunk)) / power.max(axis=1, keepdims=True))
    known, known_power = np.concatenate(patterns).T.copy(), np.concatenate(powers)
    wins = np.bincount(known_power.argmax(axis=1), minlength=known_power.shape[1]).astype(float)

    def rank(trial: Trial) -> dict[str, FloatArray]:
        nearest = best_of(_pattern(task, trial) @ known, min(_NUM_NEIGHBOURS, len(known_power)))
        return {
            MOST_FREQUENT: np.tile(wins, (len(trial.rows), 1)),
            NEIGHBOURS: known_power[nearest].mean(axis=1),
        }

    chunks = in_chunks(sample(rows, MAX_SCORED_ROWS, rng))
    return add_tallies(task.tally(chunk, rank, {}, rng, by_snr=True) for chunk in chunks)


def _pattern(task: BeamTask, trial: Trial) -> FloatArray:
    power = task.observed_power(trial)
    total = np.maximum(power.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return np.asarray(np.sqrt(power / total), dtype=np.float32)
