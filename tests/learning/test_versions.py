from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.learning.codecs import make_codec
from fedbeam.learning.versions import Downlink, Held, Version
from fedbeam.learning.work import FinishOrder
from fedbeam.wire.messages import decode_order, encode_order

CODEC = make_codec([300, 20], 4)


def moved(downlink, version, rng, at_edge=False):
    return downlink.towards(
        version, version.parameters + rng.standard_normal(320, dtype=np.float32), at_edge
    )


def first(rng):
    return Version.whole(rng.standard_normal(320, dtype=np.float32))


@given(
    st.lists(
        st.tuples(st.sampled_from(["root", "edge", "edge", "redo"]), st.booleans()), max_size=60
    )
)
def test_a_member_that_hears_of_any_versions_holds_each_to_the_bit(steps):
    rng, server, member = np.random.default_rng(0), Downlink(CODEC), Downlink(CODEC)
    root = current = first(rng)
    held, copy = Held(), None
    for step, is_asked in steps:
        root = moved(server, root, rng) if step == "root" else root
        current = moved(server, current, rng, at_edge=True) if step == "edge" else root
        if is_asked:
            route, held = current.route_from(held)
            message = encode_order(1, FinishOrder(), route)
            copy = member.follow(copy, decode_order(message).route) if route else copy
            assert copy.parameters.tobytes() == current.parameters.tobytes()
            assert len(message) < 3.2 * current.parameters.nbytes


def test_a_member_gets_changes_until_the_whole_model_is_shorter():
    rng, downlink = np.random.default_rng(1), Downlink(CODEC)
    version = first(rng)
    held = version.route_from(Held())[1]
    routes = [(version := moved(downlink, version, rng)).route_from(held)[0] for _ in range(9)]

    assert [len(route.root_changes) for route in routes] == [1, 2, 3, 4, 5, 6, 7, 0, 0]
    assert [route.whole is None for route in routes] == [True] * 7 + [False] * 2


def test_a_copy_that_differs_is_noticed():
    rng = np.random.default_rng(2)
    version = first(rng)
    route, _ = moved(Downlink(CODEC), version, rng).route_from(version.route_from(Held())[1])
    drifted = version.parameters.copy()
    drifted[7] += 1e-3

    assert Downlink(CODEC).follow(version, route) is not None
    assert Downlink(CODEC).follow(replace(version, parameters=drifted), route) is None


@pytest.mark.parametrize(("bits", "keep"), [(3, 1), (4, 1), (1, 0.1), (2, 0.2)])
def test_the_model_catches_up_with_a_goal_that_stands_still(bits, keep):
    rng, downlink = np.random.default_rng(3), Downlink(make_codec([300, 20], bits, keep))
    version, goal = first(rng), first(rng).parameters

    for _ in range(100):
        version = downlink.towards(version, goal, at_edge=False)

    np.testing.assert_allclose(version.parameters, goal, atol=1e-3)
