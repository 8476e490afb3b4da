"""Assigns rows to training, validation and test by hash.

A row's part depends on nothing but its own key, so copies stay together and new rows move no old
ones. It does not depend on the seed, so runs on one file are scored on the same rows.
"""

import hashlib
import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fedbeam.data.dataset import Dataset
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, FloatArray, IntArray

Keys = NDArray[np.uint64]

# With fewer distinct positions than this, they name fixed devices rather than measuring points.
_MIN_POSITIONS = 100
_MAX_SALTS = 200
_ROWS_PER_CHUNK = 512  # Few enough for their 64-bit copy to stay in the cache.
_METRES_PER_DEGREE = 111_320.0


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


_PART_OF_TENTH = np.array([Part.TRAIN] * 8 + [Part.VALIDATION, Part.TEST], dtype=np.int64)


def rows_of(dataset: Dataset, part: Part) -> IntArray:
    return np.flatnonzero(dataset.columns["split"] == part)


def row_keys(dataset: Dataset, area_m: float | None = None) -> Keys:
    """Hash what rows must share to stay together: area, group, position, or else their values."""
    columns = dataset.columns
    if area_m is not None:
        if "position" not in columns:
            raise InputError(f"--test-area-m needs positions, and {dataset.source} has none.")
        return hash_rows(np.floor(ground_metres(columns["position"]) / area_m) + 0.0)
    if "group" in columns:
        names, group_of_row = np.unique(columns["group"], return_inverse=True)
        digests = b"".join(hashlib.blake2b(str(n).encode(), digest_size=8).digest() for n in names)
        return np.frombuffer(digests, dtype="<u8")[group_of_row]
    if "position" in columns:
        keys = hash_rows(columns["position"] + 0.0)
        if len(np.unique(keys)) >= _MIN_POSITIONS:
            return keys
    return hash_rows(dataset.values)


def parts_by_hash(keys: Keys, salt: int = 0) -> IntArray:
    """Return a `Part` for each key: 80% training, 10% validation, 10% test."""
    return np.asarray(_PART_OF_TENTH[_mix(keys + np.uint64(salt)) % np.uint64(10)])


def balanced_parts(keys: Keys) -> IntArray:
    """Return `parts_by_hash`, with the first salt that leaves each part half its share or more.

    A dozen drives can easily hash to no test drive at all. With many keys the salt is 0.
    """
    distinct, num_rows = np.unique(keys, return_counts=True)
    shares = np.bincount(_PART_OF_TENTH) / 10

    def fill(salt: int) -> float:
        rows = np.bincount(parts_by_hash(distinct, salt), num_rows, minlength=len(Part))
        return float((rows / (shares * len(keys))).min())

    salts = range(_MAX_SALTS)
    first_good = next((salt for salt in salts if fill(salt) >= 0.5), None)
    return parts_by_hash(keys, max(salts, key=fill) if first_good is None else first_good)


def ground_metres(position: FloatArray) -> FloatArray:
    """Return [num_rows, 2] in metres.

    Pairs that could be latitude and longitude, and all lie within one degree, are taken as such:
    no site is under a metre across.
    """
    ground = position[:, :2]
    if np.ptp(ground, axis=0).max() >= 1 or np.abs(ground[:, 0]).max() > 90:
        return ground
    latitude_rad = math.radians(round(float(ground[0, 0])))
    return np.asarray(ground * _METRES_PER_DEGREE * np.array([1, math.cos(latitude_rad)]))


def fingerprint(*datasets: Dataset | None) -> str:
    """Return a hash that changes with any value or column of the rows."""
    digest = hashlib.sha256()
    for dataset in filter(None, datasets):
        for array in (dataset.values, *(dataset.columns[name] for name in sorted(dataset.columns))):
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()


def hash_rows(rows: Array) -> Keys:
    """Return 64 bits for each row's bytes: a sum of its words with odd weights, mixed."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    words = flat.view(np.uint32) if flat.itemsize >= 4 else flat
    weights = _mix(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    starts = range(0, len(words), _ROWS_PER_CHUNK)
    return _mix(np.concatenate([words[at : at + _ROWS_PER_CHUNK] @ weights for at in starts]))


def _mix(keys: Keys) -> Keys:
    """The finalizer of SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
