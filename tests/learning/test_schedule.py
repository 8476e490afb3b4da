from collections import Counter

import pytest

from fedbeam.learning.cohort import Census, Member
from fedbeam.learning.schedule import line_up, share_out

UES = [Member(f"ue{index}", False, Census(1, 100)) for index in range(10)]


def turns_taken(schedule, num_rounds, pace_s):
    lines = (line_up(schedule, UES, 2, 0, (number,), pace_s) for number in range(1, num_rounds + 1))
    return Counter(name for line in lines for name in share_out(line, 2))


def test_in_turn_everyone_has_trained_before_anyone_trains_again():
    assert set(turns_taken("turns", 5, {}).values()) == {1}
    assert len(turns_taken("turns", 5, {})) == 10


def test_at_random_all_are_equally_likely():
    # 400 turns are expected of each, with a deviation of 18.
    assert list(turns_taken("random", 2000, {}).values()) == pytest.approx([400] * 10, abs=75)


def test_by_speed_the_slow_train_less_but_are_not_left_out():
    taken = turns_taken("speed", 2000, {ue.name: 1.0 for ue in UES} | {"ue3": 10.0})

    assert 20 < taken["ue3"] < taken["ue4"] / 5


def test_edges_get_equal_shares_as_far_as_they_have_ues():
    edges = [
        Member(name, True, Census(size))
        for name, size in {"a": 25, "b": 2, "c": 25, "d": 0}.items()
    ]

    assert share_out(edges, 11) == {"a": 5, "b": 2, "c": 4}
    assert share_out(edges, 1) == {"a": 1}
