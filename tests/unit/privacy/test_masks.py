"""Masks cancel in a whole team's sum and in no other, and the additive codec's sums are right."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from fedbeam.federation.sums import SumLayout
from fedbeam.learning.codecs import NotFiniteError, make_codec
from fedbeam.learning.codecs.additive import AdditiveCodec, SumFormat, SumPlan
from fedbeam.privacy.masks import Card, MaskingKey, RefusedError

BITS = st.sampled_from([1, 2, 3, 4, 5, 6, 7, 8, 32])


def team_of(size):
    keys = [MaskingKey(f"ue{number}") for number in range(size)]
    for key in keys:
        key.agree([Card(f"ue{number}", each.public_key) for number, each in enumerate(keys)])
    return keys


def codec_for(sizes, bits=4, keep=1.0, team_size=4, cycle=0, mean_squares=1.0):
    plan = SumPlan.of(sizes, bits, keep, seed=0)
    scales = plan.scales(mean_squares * np.ones(len(sizes)))
    return AdditiveCodec(plan, SumFormat(1, scales, False, cycle), team_size, (cycle,))


def encoded(codec, values, weight, rng):
    return codec.rounded(values, weight, rng).astype(codec.dtype)


def payload(layout, numbers, codes, key=None, number=1, context=b""):
    integers = layout.integers(numbers, codes.copy())
    if key:
        key.mask(integers, number, context)
    return layout.pack(integers)


@given(st.integers(1, 9), BITS, st.lists(st.integers(1, 90), min_size=1, max_size=4), st.booleans())
def test_masked_and_unmasked_sums_are_equal(team_size, bits, sizes, is_sparse):
    rng, codec = (
        np.random.default_rng(0),
        codec_for(sizes, bits, 0.3 if is_sparse else 1, team_size),
    )
    layout, numbers = SumLayout(2, codec), rng.integers(-999, 999, (team_size, 2)) / 4
    codes = [encoded(codec, rng.standard_normal(sum(sizes), "f4"), 0.2, rng) for _ in numbers]

    masked = list(map(payload, [layout] * team_size, numbers, codes, team_of(team_size)))

    assert {len(each) for each in masked} == {layout.num_bytes}
    total, total_codes = layout.add_up(masked)
    np.testing.assert_array_equal(total, numbers.sum(axis=0))
    np.testing.assert_array_equal(codec.decode(total_codes), codec.decode(sum(codes)))


def test_any_incomplete_sum_looks_uniform():
    codec = codec_for([4000])
    layout, zeros = SumLayout(1, codec), np.zeros(codec.num_codes, "u1")
    masked = [payload(layout, [0], zeros, key) for key in team_of(4)]

    for some in (some for size in (1, 2, 3) for some in itertools.combinations(masked, size)):
        assert layout.add_up(some) is None
        low_codes = sum(np.frombuffer(each, "u1", offset=12) for each in some) % 16
        # The keys are random, so the bound is one that chance passes a billion times to one.
        assert chisquare(np.bincount(low_codes, minlength=16)).pvalue > 1e-10


def test_no_number_is_used_twice_even_by_a_team_that_returns():
    first, second = keys = team_of(2)
    cards = [Card(f"ue{number}", key.public_key) for number, key in enumerate(keys)]
    first.mask([np.zeros(1, "u4")], 7, b"")

    first.agree(cards)

    with pytest.raises(RefusedError, match="second time"):
        first.mask([np.zeros(1, "u4")], 7, b"another context")
    with pytest.raises(RefusedError, match="invalid key"):
        second.agree([cards[1], Card("ue0", bytes(32))])


@pytest.mark.parametrize("sizes", [(300, 7, 200), (40_000, 100)], ids=["whole", "in blocks"])
@pytest.mark.parametrize(("bits", "team_size"), [(4, 3), (4, 7), (4, 20), (4, 50), (8, 4), (32, 4)])
def test_a_sum_is_unbiased_and_its_noise_is_that_of_its_rounding(sizes, bits, team_size):
    rng, by_layer = np.random.default_rng(1), np.array([1, 9, 0.1][: len(sizes)])
    scale, codec = by_layer.repeat(sizes), codec_for(sizes, bits, 1, team_size, 0, by_layer**2)
    values = rng.laplace(size=(team_size, sum(sizes))) * scale * (2 * team_size) ** -0.5
    values[0, 0] = np.sqrt(sum(sizes) / 8)  # Unrotated, this one would wrap around.

    codes = sum(encoded(codec, each.astype("f4"), 0.7, rng) for each in values)

    error = (codec.decode(codes) - 0.7 * values.sum(axis=0)) / scale
    assert not codec.has_overflowed(codes)
    # Each member adds a sixth of a step squared, and 4 bits have steps of half the scale.
    assert np.mean(error**2) < {4: 7 / 24, 8: 1 / 90, 32: 1e-9}[bits] * 1.2
    assert abs(error.mean()) < 4 * error.std() / np.sqrt(len(error))


@pytest.mark.parametrize(("size", "squared_steps"), [(0.5, 1 / 12), (0.1, 1 / 8)])
def test_large_values_round_to_the_nearest_and_small_ones_at_random(size, squared_steps):
    rng, codec = np.random.default_rng(0), codec_for([8000])
    values = size * rng.standard_normal(8000, "f4")

    sent = codec.values_of(codec.rounded(values, 1, rng))

    assert np.mean((sent - values) ** 2) / 0.5**2 == pytest.approx(squared_steps, rel=0.1)
    # Rounded to the nearest, the small ones would nearly all become 0.
    assert sent @ values / (values @ values) == pytest.approx(1, abs=0.1)


def test_a_sum_that_is_too_large_is_noticed_and_one_that_is_not_finite_refused():
    rng, codec = np.random.default_rng(0), codec_for([500])
    values = rng.standard_normal(500, "f4")

    wide = codec_for([500], bits=32)

    for each, fits, too_large in ((codec, 1.4, 3), (wide, 1e4, 3e4)):
        assert not each.has_overflowed(encoded(each, values, fits, rng))
        for factor in too_large * 10.0 ** np.arange(0, 35, 2):
            assert each.has_overflowed(encoded(each, values, factor, rng))
        with pytest.raises(NotFiniteError):
            encoded(each, values * np.nan, 1, rng)


@given(st.lists(st.integers(1, 400), min_size=1, max_size=4), st.integers(0, 99))
def test_sparse_sums_go_through_every_place_before_any_comes_again(sizes, first_cycle):
    plan = SumPlan.of(sizes, bits=1, keep=0.05, seed=0)
    places = np.stack([plan.places(first_cycle + cycle) for cycle in range(12)])

    layers = np.split(places, np.cumsum(plan.counts)[:-1], axis=1)
    for layer, size, end in zip(layers, sizes, np.cumsum(sizes), strict=True):
        assert sorted(layer.ravel()[:size]) == list(range(end - size, end))


@pytest.mark.parametrize(("bits", "keep"), [(1, 1), (2, 1), (4, 1), (8, 1), (1, 0.05), (4, 0.3)])
def test_a_masked_update_is_about_as_long_as_a_plain_one(bits, keep):
    sizes, rng = (3000, 500, 64), np.random.default_rng(0)
    plain = make_codec(sizes, bits, keep).encode(rng.standard_normal(sum(sizes), "f4"), rng)

    assert SumLayout(2, codec_for(sizes, bits, keep)).num_bytes == pytest.approx(
        len(plain), rel=0.15
    )
