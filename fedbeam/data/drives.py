"""The order of rows in time. A drive is the rows of one group on one UE, at one site.

Each row gets a `step`, a number that grows by 1 from a row to the next one of its drive, and jumps
at a gap in time. Any selection of rows therefore still shows which of them follow each other.
"""

from collections.abc import Iterator

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import hash_names
from fedbeam.ndarrays import IntArray

GAP_STEPS = 2.5
"""A pause is a gap if it lasts longer than this many of the file's median steps in time."""
# A step's upper bits tell its stretch, which is a drive from one gap to the next.
_STEP_BITS = 28


def with_steps(rows: Dataset) -> Dataset:
    """Number the rows of each drive by their time, or else in the file's order.

    Call this before any rows are left out. Rows with no group are returned as they are.
    """
    columns = rows.columns
    if "step" in columns or "group" not in columns or rows.kind == "image" or not len(rows):
        return rows
    drive = np.zeros(len(rows), dtype=np.uint64)
    for column in (columns[name] for name in ("group", "ue", "site") if name in columns):
        names, name_of_row = np.unique(column, return_inverse=True)
        drive = drive * np.uint64(3) + hash_names(list(map(str, names)))[name_of_row]
    time_s = columns.get("time", np.zeros(len(rows)))
    # A row with no time stays behind the row that comes before it in the file.
    in_file = np.argsort(drive, kind="stable")
    last_timed = np.maximum.accumulate(np.arange(len(rows)) * np.isfinite(time_s[in_file]))
    last_timed = np.maximum(last_timed, np.searchsorted(drive[in_file], drive[in_file]))
    sorting_time_s = np.nan_to_num(time_s[in_file][last_timed], nan=-np.inf)
    order = in_file[np.lexsort((sorting_time_s, drive[in_file]))]

    goes_on, pause_s = np.diff(drive[order]) == 0, np.diff(time_s[order])
    if (is_timed := goes_on & (pause_s > 0)).any():
        goes_on &= ~(pause_s > GAP_STEPS * np.median(pause_s[is_timed]))
    places = np.arange(len(rows))
    start = np.maximum.accumulate(places * np.append(True, ~goes_on))
    stretch = (drive[order] >> np.uint64(_STEP_BITS + 2)).astype(np.int64)
    stretch += start - np.searchsorted(drive[order], drive[order])
    step = np.empty(len(rows), dtype=np.int64)
    step[order] = (stretch << _STEP_BITS) + places - start
    return rows.with_column("step", step)


def next_rows(rows: Dataset, ahead: int = 1) -> IntArray:
    """Return for each row the one `ahead` steps later in its drive, or earlier if that is negative.

    It is −1 where that row is not among these, or lies beyond a gap, or the rows have no groups.
    """
    step = with_steps(rows).columns.get("step")
    if ahead == 0 or step is None:
        return np.arange(len(rows)) if ahead == 0 else np.full(len(rows), -1)
    order = np.argsort(step, kind="stable")
    found = order[np.searchsorted(step, step + ahead, sorter=order).clip(max=len(rows) - 1)]
    return np.where(step[found] == step + ahead, found, -1)


def stretches(rows: Dataset) -> IntArray:
    """Number the runs of a drive's rows that have no gap in time. Return each row's, from 0."""
    step = with_steps(rows).columns.get("step", np.arange(len(rows)) << _STEP_BITS)
    return np.asarray(np.unique(step >> _STEP_BITS, return_inverse=True)[1])


def in_whole_stretches(rows: Dataset, size: int) -> Iterator[Dataset]:
    """Cut rows into parts of about `size`, and never between two that follow each other."""
    rows = with_steps(rows)
    stretch = stretches(rows)
    lengths = np.bincount(stretch)
    part = ((lengths.cumsum() - lengths) // size)[stretch]
    return (rows.take(part == number) for number in np.unique(part))
