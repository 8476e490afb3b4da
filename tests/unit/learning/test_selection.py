from collections import Counter

import numpy as np
import pytest

from fedbeam.learning.selection import ClientInfo, assign, at_random

UES = [ClientInfo(f"ue{index}", step_s=10.0 if index == 3 else 1.0) for index in range(10)]


def turns_taken(by_speed):
    rng = np.random.default_rng(0)
    return Counter(name for _ in range(2000) for name in assign(at_random(UES, rng, by_speed), 2))


def test_at_random_all_are_equally_likely():
    # 400 turns are expected of each, with a deviation of 18.
    assert list(turns_taken(by_speed=False).values()) == pytest.approx([400] * 10, abs=75)


def test_by_speed_the_slow_train_less_but_are_not_left_out():
    taken = turns_taken(by_speed=True)

    assert 20 < taken["ue3"] < taken["ue4"] / 5


def test_edges_get_equal_shares_as_far_as_they_have_ues_and_are_no_spares():
    sizes = {"a": 25, "b": 2, "c": 25, "d": 0}
    edges = [ClientInfo(name, size, is_edge=True) for name, size in sizes.items()]

    assert assign(edges, 11) == {"a": 5, "b": 2, "c": 4}
    assert assign([*edges, *UES], 1, spares=2) == {"a": 1, "ue0": 1, "ue1": 1}
