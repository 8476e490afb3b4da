"""Which rows follow each other in a drive."""

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.drives import in_whole_stretches, next_rows, stretches
from fedbeam.data.partition import deal
from fedbeam.data.prepare import without_blocked


def drives(**columns):
    num_rows = len(next(iter(columns.values())))
    values = np.arange(num_rows, dtype=np.float32)[:, None] + np.float32([0, -3])
    columns = {name: np.array(column) for name, column in columns.items()}
    return Dataset(kind="power", values=values, source="log", columns=columns)


def test_rows_of_a_group_follow_in_the_order_of_the_file():
    rows = drives(group=["a", "b", "a", "b", "a"])

    assert next_rows(rows).tolist() == [2, 3, 4, -1, -1]
    assert next_rows(rows, 2).tolist() == [4, -1, -1, -1, -1]
    assert next_rows(rows, -1).tolist() == [-1, -1, 0, 1, 2]


def test_time_orders_rows_and_a_long_pause_is_a_gap():
    rows = drives(group=[1] * 6, time=[2.0, 0.0, 1.1, 60.0, 61.0, 3.0])

    assert next_rows(rows).tolist() == [5, 2, 0, 4, -1, -1]
    assert next_rows(rows, 3).tolist() == [-1, 5, -1, -1, -1, -1]


def test_a_row_with_no_time_keeps_its_place():
    rows = drives(group=[1, 1, 1, 2, 2, 2], time=[5.0, np.nan, 7.0, np.nan, 1.0, 2.0])

    assert next_rows(rows).tolist() == [1, 2, -1, 4, 5, -1]


def test_two_ues_with_one_group_number_are_two_drives():
    assert next_rows(drives(group=[1, 1, 1, 1], ue=[7, 8, 7, 8])).tolist() == [2, 3, -1, -1]


def test_rows_with_no_group_have_no_successor():
    assert next_rows(drives(time=[0.0, 1.0])).tolist() == [-1, -1]


def test_a_blocked_row_still_counts_as_a_step():
    rows = drives(group=[1] * 4)
    rows.values[1] = -np.inf

    heard = without_blocked(rows)

    assert next_rows(heard).tolist() == [-1, 2, -1]
    assert next_rows(heard, 2).tolist() == [1, -1, -1]


def test_parts_and_ues_get_whole_drives():
    group = np.repeat(np.arange(8), 10)
    position = np.column_stack([np.tile(np.arange(10.0), 8) * 10, group])
    rows = drives(group=group, position=position, split=np.zeros(80, dtype=int))

    parts = list(in_whole_stretches(rows, 25))
    shares = deal(rows, 4, by_drive=True).values()

    assert len(parts) == 3
    assert sum((next_rows(part) >= 0).sum() for part in parts) == 72
    assert [np.bincount(stretches(share)).tolist() for share in shares] == [[10, 10]] * 4
