"""The comparisons that need many UEs' rows in one place, as only `train` and `evaluate` have."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.evaluation.curves import tuned_curves
from fedbeam.ndarrays import FloatArray
from fedbeam.seeds import stream
from fedbeam.tasks.beams import MOST_FREQUENT, NEIGHBOURS, BeamTask, Rankings, Trial
from fedbeam.tasks.metrics import MetricSums, add_sums, best_of
from fedbeam.tasks.probes import ProbeTask
from fedbeam.tasks.results import Results, merge_tables, score_tables
from fedbeam.tasks.task import Task, in_chunks, sample

_NUM_NEIGHBOURS = 5
# Finding the nearest neighbours takes time in proportion to the product of these two.
MAX_REFERENCE_ROWS = 10_000
MAX_SCORED_ROWS = 20_000
_MAX_TUNING_ROWS = 2_000


def with_comparisons(
    results: Results,
    task: Task,
    training: Dataset,
    validation: Dataset,
    scored: Dataset,
    learned: Mapping[str, MetricSums],
    seed: int,
) -> Results:
    """Add the methods that are fitted on `training`, and the searches that `validation` tunes.

    `learned` holds the scores of any other models, such as the central one. With no validation
    rows, training rows tune. `task` is that of the exported model, so it has the trained probes. It
    stays tuned.
    """
    sums = dict(learned)
    if isinstance(task, BeamTask) and len(training):
        sums |= _score_fitted(task, training, scored, stream(seed, "pooled baselines"))
    if not isinstance(task, ProbeTask) or not (len(validation) or len(training)):
        return merge_tables(results, score_tables(task, sums))
    rng = stream(seed, "tuned searches")
    if retuned := task.tune(sample(validation or training, _MAX_TUNING_ROWS, rng), rng):
        sums |= _score_sample(
            task, scored, functools.partial(task.search_scores, names=retuned), rng
        )
    results = merge_tables(results, score_tables(task, sums))
    if not (task.has_curves and results["test"]):
        return results
    budget, rng = results["test"]["measurements"], stream(seed, "curves")
    return merge_tables(results, tuned_curves(task, training, validation, scored, budget, rng))


def _score_sample(
    task: BeamTask, rows: Dataset, rank: Callable[[Trial], Rankings], rng: np.random.Generator
) -> dict[str, MetricSums]:
    chunks = task.chunks(sample(rows, MAX_SCORED_ROWS, rng))
    return add_sums(task.score_methods(chunk, rank, {}, rng, by_snr=True) for chunk in chunks)


def _score_fitted(
    task: BeamTask, reference: Dataset, rows: Dataset, rng: np.random.Generator
) -> dict[str, MetricSums]:
    """Score two baselines that are fitted on `reference`, which must not hold any of `rows`.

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

    return _score_sample(task, rows, rank, rng)


def _pattern(task: BeamTask, trial: Trial) -> FloatArray:
    power = task.observed_power(trial)
    total = np.maximum(power.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return np.asarray(np.sqrt(power / total), dtype=np.float32)
