"""Shares out the rows of one file among UEs."""

import logging
import re
from collections.abc import Iterable

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.drives import stretches
from fedbeam.data.split import Part, ground_metres, has_position, hash_rows, row_keys
from fedbeam.errors import InputError
from fedbeam.files import can_name_files
from fedbeam.ndarrays import Array, BoolArray, IntArray
from fedbeam.plurals import counted

logger = logging.getLogger(__name__)

_UES_AT_A_SITE = 4
_MAX_NAME_LENGTH = 64


def count_ues(dataset: Dataset) -> int | None:
    """Return how many UEs with training rows the data names, if it names any."""
    if "ue" not in dataset.columns:
        return None
    return len(np.unique(dataset.columns["ue"][dataset.columns["split"] == Part.TRAIN]))


def describe_regrouping(dataset: Dataset, num_ues: int) -> str | None:
    """Say so if the UEs of a run are not those that its data names."""
    num_named = count_ues(dataset)
    if num_named is None or num_named == num_ues:
        return None
    return (
        f"The data's 'ue' column names {counted(num_named, 'UE')} with training rows, but --ues "
        f"{num_ues} has regrouped their rows. Leave out --ues to keep the data's own UEs."
    )


def deal(dataset: Dataset, num_ues: int, by_drive: bool = False) -> dict[str, Dataset]:
    """Return the rows of each UE, by its name. Each gets some training rows.

    Rows go to the UE that the data names. If it names none, or another number of them, each UE
    gets an equal share of the training rows: neighbours by UE id or by position, or else at random.
    With `by_drive`, the rows of a drive count as lying at its middle, and so stay together.
    """
    is_training = dataset.columns["split"] == Part.TRAIN
    if is_training.sum() < num_ues:
        held = counted(is_training.sum(), "training row")
        raise InputError(f"{dataset.source} has {held}, too few for --ues {num_ues}.")
    if count_ues(dataset) == num_ues:
        shares = _by_id(dataset.columns["ue"], is_training)
    else:
        if regrouping := describe_regrouping(dataset, num_ues):
            logger.warning("%s", regrouping)
        places = _places(dataset.as_dealt())
        places = _at_middles(places, stretches(dataset)) if by_drive else places
        parts = _cut(np.arange(len(dataset)), places, is_training, num_ues)
        shares = {f"ue{index}": rows for index, rows in enumerate(parts)}
    return {name: dataset.take(np.sort(rows)) for name, rows in shares.items()}


def ues_at_each_site(sites: Iterable[Dataset]) -> int:
    """Return the default for `--ues`: the most UEs that the data names at any site, or else 4."""
    return max(count_ues(rows) or _UES_AT_A_SITE for rows in sites)


def deal_site(name: str, rows: Dataset, num_ues: int, by_drive: bool = False) -> dict[str, Dataset]:
    """Deal one site's rows. If they name fewer UEs than `num_ues`, those UEs stay as they are."""
    shares = deal(rows, min(count_ues(rows) or num_ues, num_ues), by_drive)
    names = [f"{name}-{ue}" for ue in shares]
    if max(map(len, names)) > _MAX_NAME_LENGTH:
        names = [f"{name}-ue{index}" for index in range(len(shares))]
    return dict(zip(names, shares.values(), strict=True))


def _by_id(ids: Array, is_training: BoolArray) -> dict[str, IntArray]:
    """A UE whose rows are all held back cannot train, so another one scores its rows."""
    trainers = np.unique(ids[is_training])
    owner = np.searchsorted(trainers, ids) % len(trainers)
    names = [f"ue{id_}" if str(id_).isdecimal() else str(id_) for id_ in trainers]
    if not (all(re.fullmatch(r"\w[\w.-]{0,63}", name) for name in names) and can_name_files(names)):
        names = [f"ue{index}" for index in range(len(trainers))]
    shares = np.split(np.argsort(owner, kind="stable"), np.bincount(owner).cumsum()[:-1])
    return dict(zip(names, shares, strict=True))


def _places(dataset: Dataset) -> Array:
    """Return coordinates [num_rows, num_axes] along which neighbours should share a UE."""
    if "ue" in dataset.columns:
        return np.unique(dataset.columns["ue"], return_inverse=True)[1][:, None]
    has_fix = has_position(dataset)
    if not has_fix.any():
        return row_keys(dataset)[:, None]
    known = ground_metres(dataset.columns["position"][has_fix])
    # A row with no fix goes wherever some other row goes.
    places = known[hash_rows(dataset.values) % np.uint64(len(known))]
    places[has_fix] = known
    return np.asarray(places)


def _at_middles(places: Array, stretch: IntArray) -> Array:
    sums = np.column_stack([np.bincount(stretch, axis.astype(np.float64)) for axis in places.T])
    return np.asarray((sums / np.bincount(stretch)[:, None])[stretch])


def _cut(rows: IntArray, places: Array, is_training: BoolArray, num_ues: int) -> list[IntArray]:
    """Halve the rows across their widest axis, again and again."""
    if num_ues == 1:
        return [rows]
    here = places[rows]
    rows = rows[np.argsort(here[:, np.ptp(here, axis=0).argmax()], kind="stable")]
    training_so_far = is_training[rows].cumsum()
    half = num_ues // 2
    middle = np.searchsorted(training_so_far, training_so_far[-1] * half // num_ues, side="right")
    return [
        *_cut(rows[:middle], places, is_training, half),
        *_cut(rows[middle:], places, is_training, num_ues - half),
    ]
