"""What baselines look up in the training rows, with no model and no gradient."""

from collections.abc import Sequence

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import ground_metres, has_position
from fedbeam.evaluation.rules import Prior
from fedbeam.ndarrays import FloatArray, IntArray
from fedbeam.tasks.beams import Trial
from fedbeam.tasks.probes import ProbeTask

_NUM_COVERING = 6
_VALUES_PER_CHUNK = 1 << 21


def closeness(grid: tuple[int, ...], power: FloatArray) -> IntArray:
    """Return [num_beams, num_beams]: each beam's place among a beam's neighbours, itself first.

    A beam's neighbours are those that are strong in the rows of `power` in which it is best. So
    the order of the beams need not be known. Where rows are few, the distance on the grid decides.
    """
    places = np.indices(grid, dtype=np.float32).reshape(len(grid), -1)
    strength = 0.5 ** np.abs(places[:, :, None] - places[:, None]).sum(axis=0)
    np.add.at(strength, power.argmax(axis=1), _shares(power))
    return _places(strength)


def position_priors(
    task: ProbeTask,
    known: Dataset,
    position: FloatArray,
    counts: Sequence[int],
    rng: np.random.Generator,
) -> dict[int, Prior]:
    """Return what the nearest `known` rows suggest at each position, for each number of them.

    This needs no map and no base station's place. With no fix, rows from all over stand in.
    """
    from scipy.spatial import KDTree

    targets, power = task.target_rows(known), task.true_power(known)
    kept = (targets >= 0) & has_position(known)
    meter = task.meter(Trial(known, {}, rng, task.settings.snr_db))
    best_db = meter.codebook_db(power.argmax(axis=1)[:, None])[kept, 0]
    shares, num_known = _shares(power[targets[kept]]), kept.sum()
    if not num_known:
        return {}
    has_fix = np.isfinite(position[:, :2]).all(axis=1)
    both = known.columns["position"][kept, :2], position[has_fix, :2]
    metres, ranks = ground_metres(np.concatenate(both)), np.arange(min(max(counts), num_known))
    nearest = np.tile(ranks * num_known // len(ranks), (len(position), 1))
    nearest[has_fix] = KDTree(metres[:num_known]).query(metres[num_known:], ranks + 1)[1]
    chunks = np.array_split(nearest, 1 + nearest.size * shares.shape[1] // _VALUES_PER_CHUNK)
    return {
        count: Prior(
            np.concatenate([_order(shares[chunk[:, :count]]) for chunk in chunks]),
            np.where(has_fix, np.median(best_db[nearest[:, :count]], axis=1), np.nan),
        )
        for count in counts
    }


def _order(shares: FloatArray) -> IntArray:
    """Rank the beams by their mean share of the best power in [num_rows, nearest, num_beams].

    The first few are picked one by one, each for what it adds to those before it.
    """
    strength, rows = shares.mean(axis=1), np.arange(len(shares))
    worth, covered = strength.copy(), np.zeros_like(shares[..., :1])
    for number in range(min(_NUM_COVERING, shares.shape[2])):
        added = np.maximum(shares, covered).mean(axis=1) + 1e-3 * strength
        beam = np.where(worth > 1, -1, added).argmax(axis=1)  # No share is above 1.
        covered = np.maximum(covered, shares[rows, :, beam][..., None])
        worth[rows, beam] = 2 + _NUM_COVERING - number
    return _places(worth)


def _shares(power: FloatArray) -> FloatArray:
    return np.asarray(power / np.maximum(power.max(axis=1, keepdims=True), 1e-30), dtype=np.float32)


def _places(strength: FloatArray) -> IntArray:
    return np.argsort(np.argsort(-strength, kind="stable"), kind="stable").astype(np.int16)
