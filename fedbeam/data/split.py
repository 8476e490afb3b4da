"""Assigns rows to training, validation and test.

A row's part follows from a hash of the row, or of its group, and from the settings. No other row
or file plays a part, so a row that one run has trained on is no test row of another.
"""

import functools
import hashlib
import math
import re
from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fedbeam.data.dataset import Column, Dataset, are_degrees
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, BoolArray, FloatArray, IntArray
from fedbeam.settings.data import SplitSettings

Keys = NDArray[np.uint64]

MAX_SEEDS = 200
"""How many values of `split_seed` are tried in search of one that fills every part."""
FOLD_AREA_M = 20.0
"""The side of the squares that make up folds, unless `test_area_m` gives another."""
_MIN_POSITIONS_OF_RULE_1 = 100
_ROWS_PER_CHUNK = 512  # Few enough for their 64-bit copy to stay in the cache.
METRES_PER_DEGREE = 111_320.0
# The reader names drive 3 "scenario1:3" in a folder of DeepSense scenarios, and a table may write
# it as "003" or "3.0". All of these are group 3.
_NUMBERED_GROUP = re.compile(r"(?:scenario\d+:)?0*(\d+)(?:\.0*)?", re.ASCII)
_FINAL_NUMBER = re.compile(r"\d{1,15}\Z", re.ASCII)
_FINGERPRINTED: tuple[Column, ...] = (
    "direction",
    "group",
    "label",
    "position",
    "site",
    "split",
    "ue",
)


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


_PART_OF_TENTH = np.array([Part.TRAIN] * 8 + [Part.VALIDATION, Part.TEST], dtype=np.int64)


def rows_of(dataset: Dataset, part: Part) -> IntArray:
    return np.flatnonzero(dataset.columns["split"] == part)


def assign_parts(dataset: Dataset, settings: SplitSettings, is_agent: bool = False) -> IntArray:
    """Return a `Part` for each row, under the rule that the settings name."""
    if settings.split_rule == 1 and not settings.folds:
        keys = _keys_of_rule_1(dataset, settings.test_area_m)
        return parts_by_hash(keys, 0 if is_agent else _seed_of_rule_1(keys))
    return parts_by_seed(dataset, settings)(settings.split_seed)


def parts_by_seed(dataset: Dataset, settings: SplitSettings) -> Callable[[int], IntArray]:
    """Return the function that gives each row's `Part` for a value of `split_seed`."""
    keys = row_keys(dataset, square_side_m(dataset, settings))
    if not settings.folds:
        return functools.partial(parts_by_hash, keys)
    numbers = keys >> np.uint64(1)
    if "group" in dataset.columns and not settings.test_area_m:
        keys, numbers = _group_series(dataset)
    return functools.partial(_parts_of_fold, keys, numbers, settings.folds, settings.fold or 0)


def square_side_m(dataset: Dataset, settings: SplitSettings) -> float | None:
    """Return the side of the squares of the map that are held back whole, if any are."""
    has_only_places = "position" in dataset.columns and "group" not in dataset.columns
    return settings.test_area_m or (FOLD_AREA_M if settings.folds and has_only_places else None)


def rows_under_rule(rows: Dataset, rule: int) -> Dataset:
    """Return a UE's rows with the parts that they have in a run of this `split_rule`."""
    if rule == 1 and "rule_1_split" in rows.columns:
        rows = rows.with_column("split", rows.columns["rule_1_split"])
    if not len(rows_of(rows, Part.TRAIN)):
        raise InputError(
            f"{rows.source} has no training rows: all {len(rows)} are held back. Rows of one group "
            "or position stay together; to split them, add --group-from none --position-from none."
        )
    return rows


def row_keys(dataset: Dataset, area_m: float | None = None) -> Keys:
    """Hash what rows must share to stay together: area, group, position, or else their values."""
    columns = dataset.columns
    if area_m is not None:
        has_fix = has_position(dataset)
        position = columns["position"][has_fix]
        keys = np.zeros(len(dataset), dtype=np.uint64)
        if len(position):
            keys[has_fix] = _square_keys(ground_metres(position, position[:, 0]), area_m)
    elif "group" in columns:
        names, group_of_row = _plain_groups(dataset)
        return hash_names(names)[group_of_row]
    elif "position" in columns:
        keys, has_fix = hash_rows(np.nan_to_num(columns["position"]) + 0.0), has_position(dataset)
    else:
        return hash_rows(dataset.values)
    return keys if has_fix.all() else np.where(has_fix, keys, hash_rows(dataset.values))


def _plain_groups(dataset: Dataset) -> tuple[list[str], IntArray]:
    """Return the groups' names, each in its plainest spelling, and each row's index into them."""
    names, group_of_row = np.unique(dataset.columns["group"], return_inverse=True)
    plain = [m[1] if (m := _NUMBERED_GROUP.fullmatch(n)) else n for n in map(str, names)]
    return plain, group_of_row


def _group_series(dataset: Dataset) -> tuple[Keys, Keys]:
    """Return for each row the hash of its group's series, and the group's place in that series.

    "drive7" has place 6 in the series "drive". A name with no final number has a place by hash.
    """
    names, group_of_row = _plain_groups(dataset)
    series = hash_names([_FINAL_NUMBER.sub("", name) for name in names])
    places = series >> np.uint64(1)
    for index, name in enumerate(names):
        if number := _FINAL_NUMBER.search(name):
            places[index] = (int(number[0]) - 1) % 2**63
    return series[group_of_row], places[group_of_row]


def _parts_of_fold(series: Keys, places: Keys, num_folds: int, fold: int, seed: int) -> IntArray:
    """Return a `Part` for each row: one fold is tested, and a share of the next one validates.

    Each block of `num_folds` consecutive places gives one place to every fold, starting at a fold
    that a hash picks. So a dozen numbered drives fill all folds, which pure chance often would not.
    """
    size = np.uint64(num_folds)
    blocks = places // size
    folds = (places % size + _mix(_mix(series + np.uint64(seed)) + blocks) % size) % size
    is_validating_block = blocks % np.uint64(max(1, round(10 / num_folds))) == 0  # About a tenth.
    validates = is_validating_block & (folds == (fold + 1) % num_folds)
    return np.select([folds == fold, validates], [Part.TEST, Part.VALIDATION], Part.TRAIN)


def parts_by_hash(keys: Keys, seed: int = 0) -> IntArray:
    """Return a `Part` for each key: 80% training, 10% validation, 10% test."""
    return np.asarray(_PART_OF_TENTH[_mix(keys + np.uint64(seed)) % np.uint64(10)])


def fullness(parts: IntArray, num_rows: IntArray | None = None) -> float:
    """Return the size of the emptiest part, over the size that it should have."""
    sizes = np.bincount(parts, num_rows, minlength=len(Part))
    return float((sizes / (np.bincount(_PART_OF_TENTH) / 10 * sizes.sum())).min())


def has_position(dataset: Dataset) -> BoolArray:
    """Mark the rows whose place is known."""
    if "position" not in dataset.columns:
        return np.zeros(len(dataset), dtype=np.bool_)
    return np.asarray(np.isfinite(dataset.columns["position"][:, :2]).all(axis=1))


def ground_metres(position: FloatArray, latitude_deg: FloatArray | None = None) -> FloatArray:
    """Return finite positions as [num_rows, 2] in metres.

    Longitudes are scaled for the whole degree nearest to `latitude_deg`: by default, the first
    row's latitude.
    """
    if not are_degrees(position):
        return position[:, :2]
    whole = np.round(position[:1, 0] if latitude_deg is None else latitude_deg)
    scale = np.column_stack([np.ones(len(whole)), np.cos(whole * (math.pi / 180))])
    return np.asarray(position[:, :2] * METRES_PER_DEGREE * scale)


def fingerprint(*datasets: Dataset | None) -> str:
    """Return a hash that changes with any value or column that training uses."""
    digest = hashlib.sha256()
    for dataset in map(Dataset.as_dealt, filter(None, datasets)):
        columns = [dataset.columns[name] for name in _FINGERPRINTED if name in dataset.columns]
        for array in (dataset.values, *columns):
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()


def hash_rows(rows: Array) -> Keys:
    """Return 64 bits for each row's bytes: a sum of its words with odd weights, mixed."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    words = flat.view(np.uint32) if flat.itemsize >= 4 else flat
    weights = _mix(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    starts = range(0, len(words), _ROWS_PER_CHUNK)
    return _mix(np.concatenate([words[at : at + _ROWS_PER_CHUNK] @ weights for at in starts]))


def _keys_of_rule_1(dataset: Dataset, area_m: float | None) -> Keys:
    """Stored runs were split by these keys, which depend on the file's other rows."""
    columns = dataset.columns
    if area_m is not None:
        return _square_keys(ground_metres(columns["position"]), area_m)
    if "group" in columns:
        names, group_of_row = np.unique(columns["group"], return_inverse=True)
        texts = list(map(str, names))
        is_one_scenario = len({text.rpartition(":")[0] for text in texts}) == 1
        if not (is_one_scenario and all(map(_NUMBERED_GROUP.fullmatch, texts))):
            return hash_names(texts)[group_of_row]
    keys = row_keys(dataset)
    is_kept = "group" in columns or len(np.unique(keys)) >= _MIN_POSITIONS_OF_RULE_1
    return keys if is_kept else hash_rows(dataset.values)


def _seed_of_rule_1(keys: Keys) -> int:
    """Return the first seed that gives each part half its share, or else the best."""
    distinct, num_rows = np.unique(keys, return_counts=True)
    tried = []
    for seed in range(MAX_SEEDS):
        tried.append(fullness(parts_by_hash(distinct, seed), num_rows))
        if tried[-1] >= 0.5:
            break
    return int(np.argmax(tried))


def _square_keys(metres: FloatArray, side_m: float) -> Keys:
    return hash_rows(np.floor(metres / side_m) + 0.0)  # Adding 0 turns -0 into 0.


def hash_names(names: list[str]) -> Keys:
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, dtype="<u8")


def _mix(keys: Keys) -> Keys:
    """The finalizer of SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
