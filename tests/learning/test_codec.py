import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedbeam.learning.codec import Codec, pack, packed_size, unpack

BITS = st.integers(1, 8)


@given(BITS, arrays(np.uint8, st.integers(1, 200)))
def test_packing_loses_nothing_and_wastes_under_a_byte_a_field(bits, raw):
    codes = raw >> (8 - bits)

    packed = pack(codes, bits)

    assert len(packed) == packed_size(len(codes), bits) < len(codes) * bits / 8 + 3
    np.testing.assert_array_equal(unpack(np.frombuffer(packed, np.uint8), len(codes), bits), codes)


@given(BITS, st.lists(st.integers(1, 30), min_size=1, max_size=5), st.data())
def test_no_value_moves_by_more_than_one_step_of_its_own_layer(bits, sizes, data):
    elements = st.floats(-1e6, 1e6, width=32, allow_subnormal=False)
    layers = [data.draw(arrays(np.float32, size, elements=elements)) for size in sizes]
    codec = Codec(sizes, bits)

    payload = codec.encode(np.concatenate(layers), np.random.default_rng(0))

    assert len(payload) == codec.payload_bytes
    assert codec.is_finite(payload)
    for layer, decoded in zip(
        layers, np.split(codec.decode(payload), np.cumsum(sizes)[:-1]), strict=True
    ):
        step = np.ptp(layer) / max(1, 2**bits - 2)
        assert np.abs(decoded - layer).max() <= step * 1.001 + 1e-6 * np.abs(layer).max() + 1e-37


@pytest.mark.parametrize("bits", range(1, 9))
def test_the_decoded_gradient_is_unbiased(bits):
    rng, codec = np.random.default_rng(7), Codec([40, 24], bits)
    gradient = (rng.standard_normal(64) * np.repeat([1, 1e-4], [40, 24])).astype(np.float32)

    draws = np.stack([codec.decode(codec.encode(gradient, rng)) for _ in range(2000)])

    # A draw takes one of two values a step apart, so its deviation is at most half a step.
    steps = np.repeat([np.ptp(gradient[:40]), np.ptp(gradient[40:])], [40, 24]) / max(
        1, 2**bits - 2
    )
    errors = (draws.mean(axis=0, dtype=np.float64) - gradient) / (steps / 2 / np.sqrt(len(draws)))
    assert np.abs(errors).max() < 4.5


@pytest.mark.parametrize("bits", range(2, 9))
def test_zeros_stay_zero(bits):
    gradient = np.array([0, 0.37, 0, -1.21, 0], dtype=np.float32)
    codec = Codec([5], bits)

    assert not codec.decode(codec.encode(gradient, np.random.default_rng(0)))[::2].any()


def test_32_bits_is_exact():
    gradient, codec = np.float32([1e-30, -3.5, 7e20]), Codec([1, 2], 32)

    assert (
        codec.decode(codec.encode(gradient, np.random.default_rng(0))).tobytes()
        == gradient.tobytes()
    )


@pytest.mark.parametrize("bits", [1, 4, 32])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_never_hidden(bits, bad):
    codec = Codec([2, 2], bits)

    assert not codec.is_finite(codec.encode(np.float32([1, 2, 3, bad]), np.random.default_rng(0)))
