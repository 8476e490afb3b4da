import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedbeam.learning.codecs import NotFiniteError, make_codec
from fedbeam.learning.codecs.packing import pack, packed_size, unpack

BITS = st.integers(1, 8)
SIZES = st.lists(st.integers(1, 30), min_size=1, max_size=5)
VALUES = st.floats(-1e6, 1e6, width=32, allow_subnormal=False)


def normal(size, seed=0):
    return np.random.default_rng(seed).standard_normal(size, dtype=np.float32)


@given(BITS, arrays(np.uint8, st.integers(1, 200)))
def test_packing_loses_nothing_and_wastes_under_a_byte_a_field(bits, raw):
    codes = raw >> (8 - bits)

    packed = pack(codes, bits)

    assert len(packed) == packed_size(len(codes), bits) < len(codes) * bits / 8 + 3
    np.testing.assert_array_equal(unpack(packed, len(codes), bits), codes)


@given(BITS, SIZES, st.booleans(), st.data())
def test_no_value_moves_by_more_than_a_step_of_its_own_layer(bits, sizes, at_random, data):
    layers = [data.draw(arrays(np.float32, size, elements=VALUES)) for size in sizes]
    codec = make_codec(sizes, bits)

    payload = codec.encode(np.concatenate(layers), np.random.default_rng(0) if at_random else None)

    codec.check(payload)
    for layer, place in zip(layers, codec.layers, strict=True):
        step = np.ptp(layer) / max(1, 2**bits - 2) * (1.01 if at_random else 0.51)
        assert (
            np.abs(codec.decode(payload)[place] - layer).max()
            <= step + 1e-6 * np.abs(layer).max() + 1e-35
        )


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("padding", [1, 70_000], ids=["one block", "many blocks"])
def test_the_decoded_gradient_is_unbiased(bits, padding):
    rng, codec = np.random.default_rng(7), make_codec([40, 24, padding], bits)
    gradient = normal(64 + padding) * np.repeat(np.float32([1, 1e-4, 1]), [40, 24, padding])

    draws = np.stack([codec.decode(codec.encode(gradient, rng))[:64] for _ in range(800)])

    # A draw takes one of two values a step apart, so its deviation is at most half a step.
    steps = np.repeat([np.ptp(gradient[:40]), np.ptp(gradient[40:64])], [40, 24]) / max(
        1, 2**bits - 2
    )
    errors = (draws.mean(axis=0, dtype=np.float64) - gradient[:64]) / (
        steps / 2 / np.sqrt(len(draws))
    )
    assert np.abs(errors).max() < 4.5


@pytest.mark.parametrize("bits", range(2, 9))
def test_zeros_stay_zero(bits):
    gradient, codec = np.float32([0, 0.37, 0, -1.21, 0]), make_codec([5], bits)

    assert not codec.decode(codec.encode(gradient, np.random.default_rng(0)))[::2].any()


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=4), st.floats(1e-4, 0.99), st.booleans())
def test_sparse_sends_exactly_each_layers_largest(sizes, keep, clustered):
    values, codec = normal(sum(sizes)), make_codec(sizes, 32, keep)
    if clustered:  # Long gaps, which need more than one byte.
        values[: sizes[0]] = np.sort(np.abs(values[: sizes[0]]))

    payload = codec.encode(values, None)

    codec.check(payload)
    for layer in codec.layers:
        cut = np.sort(np.abs(values[layer]))[-int(np.ceil(keep * len(values[layer])))]
        np.testing.assert_array_equal(
            codec.decode(payload)[layer], values[layer] * (np.abs(values[layer]) >= cut)
        )


def test_sparse_signs_come_within_5_percent_of_the_entropy_bound():
    values, codec = normal(100_000), make_codec([100_000], 1, 0.04)
    bound_bits = 100_000 * (-0.04 * np.log2(0.04) - 0.96 * np.log2(0.96) + 0.04)

    payload = codec.encode(values, None)

    assert 8 * len(payload) < 1.05 * bound_bits
    assert len(payload) == pytest.approx(codec.payload_bytes, rel=0.1)
    sent = codec.decode(payload) != 0
    # The scale keeps 8 bits of precision.
    np.testing.assert_allclose(
        codec.decode(payload)[sent], np.sign(values[sent]) * np.abs(values[sent]).mean(), rtol=2**-7
    )


@given(st.sampled_from([1, 4, 32]), st.sampled_from([0.05, 1.0]), st.data())
def test_a_damaged_payload_is_refused_or_decodes_to_a_finite_vector(bits, keep, data):
    codec = make_codec([200, 30], bits, keep)
    payload = bytearray(codec.encode(normal(230), None))
    start = data.draw(st.integers(0, len(payload)))
    payload[start : start + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))

    try:
        codec.check(bytes(payload))
    except ValueError:
        return
    assert np.isfinite(codec.decode(bytes(payload))).sum() == 230


@pytest.mark.parametrize("bits", [1, 4, 32])
@pytest.mark.parametrize("keep", [0.5, 1])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_never_hidden(bits, keep, bad):
    codec = make_codec([2, 2], bits, keep)

    with pytest.raises(NotFiniteError):
        codec.check(codec.encode(np.float32([1, 2, 3, bad]), np.random.default_rng(0)))
