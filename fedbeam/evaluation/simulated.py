"""The search as it was before any UE trained it, which shows what the UEs' data has added."""

import functools

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.learning.model import Model
from fedbeam.seeds import stream
from fedbeam.tasks.beams import SIMULATED
from fedbeam.tasks.channel_search import ChannelSearchTask
from fedbeam.tasks.metrics import MODEL, add_sums
from fedbeam.tasks.results import Results, merge_tables, score_tables


def with_simulated_model(results: Results, model: Model, scored: Dataset) -> Results:
    """Add its scores and its curve, if the model is one that has learned from simulated paths.

    It has no map, so it cannot use a position.
    """
    task, rng = model.task, stream(model.settings.seed, "simulated model")
    if not isinstance(task, ChannelSearchTask):
        return results
    predict = model.predict_with(np.zeros(model.bundle.manifest.num_parameters, dtype=np.float32))
    rank = functools.partial(task.rank_by_model, predict=predict, with_curve=True)
    sums = add_sums(task.score_methods(rows, rank, {}, rng, True) for rows in task.chunks(scored))
    renamed = {SIMULATED + name.removeprefix(MODEL): each for name, each in sums.items()}
    return merge_tables(results, score_tables(task, renamed))
