from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.federation.messages import FinishRequest
from fedbeam.learning.codecs import make_codec
from fedbeam.learning.downlink import Downlink, HeldVersion, ModelVersion
from fedbeam.wire.serialization import decode_request, encode_request

CODEC = make_codec([300, 20], 4)


def moved(downlink, version, rng, at_edge=False):
    return downlink.towards(
        version, version.parameters + rng.standard_normal(320, dtype=np.float32), at_edge
    )


def first(rng):
    return ModelVersion.whole(rng.standard_normal(320, dtype=np.float32))


@given(
    st.lists(
        st.tuples(st.sampled_from(["root", "edge", "edge", "redo"]), st.booleans()), max_size=60
    )
)
def test_a_client_that_hears_of_any_versions_holds_each_to_the_bit(steps):
    rng, server, client = np.random.default_rng(0), Downlink(CODEC), Downlink(CODEC)
    root = current = first(rng)
    held, copy = HeldVersion(), None
    for step, is_asked in steps:
        root = moved(server, root, rng) if step == "root" else root
        current = moved(server, current, rng, at_edge=True) if step == "edge" else root
        if is_asked:
            delta, held = current.delta_from(held)
            message = encode_request(1, FinishRequest(), delta)
            copy = client.apply(copy, decode_request(message).delta) if delta else copy
            assert copy.parameters.tobytes() == current.parameters.tobytes()
            assert len(message) < 3.2 * current.parameters.nbytes


def test_a_client_gets_changes_until_the_whole_model_is_shorter():
    rng, downlink = np.random.default_rng(1), Downlink(CODEC)
    version = first(rng)
    held = version.delta_from(HeldVersion())[1]
    deltas = [(version := moved(downlink, version, rng)).delta_from(held)[0] for _ in range(9)]

    assert [len(delta.root_changes) for delta in deltas] == [1, 2, 3, 4, 5, 6, 7, 0, 0]
    assert [delta.whole is None for delta in deltas] == [True] * 7 + [False] * 2


def test_a_copy_that_differs_is_noticed():
    rng = np.random.default_rng(2)
    version = first(rng)
    delta, _ = moved(Downlink(CODEC), version, rng).delta_from(version.delta_from(HeldVersion())[1])
    drifted = version.parameters.copy()
    drifted[7] += 1e-3

    assert Downlink(CODEC).apply(version, delta) is not None
    assert Downlink(CODEC).apply(replace(version, parameters=drifted), delta) is None


@pytest.mark.parametrize(("bits", "keep"), [(3, 1), (4, 1), (1, 0.1), (2, 0.2)])
def test_the_model_catches_up_with_a_weights_that_stands_still(bits, keep):
    rng, downlink = np.random.default_rng(3), Downlink(make_codec([300, 20], bits, keep))
    version, weights = first(rng), first(rng).parameters

    for _ in range(100):
        version = downlink.towards(version, weights, at_edge=False)

    np.testing.assert_allclose(version.parameters, weights, atol=1e-3)
