"""The time that each method takes to choose the beams of all users."""

import statistics
import timeit
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.radio.codebooks import beam_gain
from fedbeam.radio.precoding import somp_beams

_NUM_CALLS = 101


def choice_times_s(runs: Mapping[str, Path], rows: Dataset) -> dict[str, float]:
    """Return the median time, on one thread, for one channel of each UE: by run, and unlearned."""
    channels = rows.values[np.unique(rows.columns["ue"], return_index=True)[1], 0]
    codebook = np.load(next(iter(runs.values())) / "codebook.npy")
    methods: dict[str, Callable[[], object]] = {
        **{name: partial(BeamPredictor(run).predict, channels) for name, run in runs.items()},
        "somp": lambda: somp_beams(channels, codebook),
        "matched_filter": lambda: beam_gain(channels, codebook).argmax(axis=1),
    }
    return {
        name: statistics.median(timeit.repeat(choose, repeat=_NUM_CALLS, number=1))
        for name, choose in methods.items()
    }
