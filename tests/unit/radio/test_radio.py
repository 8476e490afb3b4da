import json
from pathlib import Path

import numpy as np
import pytest

from fedbeam.learning.server_optimizers import step
from fedbeam.radio import precoding
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import draw_channels, draw_directions, draw_noise, unit_power
from fedbeam.radio.codebooks import angle_codebook, angle_index, beam_gain, dft_codebook
from fedbeam.settings.training import StepSettings

CASE = json.loads((Path(__file__).parent / "worked_case.json").read_text())
H = np.array(CASE["h_real"]) + 1j * np.array(CASE["h_imag"])
LINE = AntennaArray(num_columns=CASE["antennas"], sign=-1)
CODEBOOK = angle_codebook(LINE, (CASE["beams"],))


def test_beams_of_the_worked_case():
    assert beam_gain(H, CODEBOOK).argmax(axis=1).tolist() == CASE["best_beam"]
    assert precoding.somp_beams(H, CODEBOOK).tolist() == CASE["somp_beams"]


@pytest.mark.parametrize("method", CASE["sum_rate"])
def test_sum_rates_of_the_worked_case(method):
    precoder = {
        "digital": precoding.digital_precoder(H),
        "phase_only": precoding.hybrid_precoder(H, precoding.phase_only_beams(H)),
        "best_beam": precoding.hybrid_precoder(H, CODEBOOK[beam_gain(H, CODEBOOK).argmax(axis=1)]),
        "somp": precoding.hybrid_precoder(H, CODEBOOK[precoding.somp_beams(H, CODEBOOK)]),
    }[method]
    for link_snr_db, rate in CASE["sum_rate"][method].items():
        # The case is rounded to six decimals.
        assert precoding.sum_rate(H, precoder, float(link_snr_db)) == pytest.approx(rate, abs=2e-5)


def test_momentum_of_the_worked_case():
    case = CASE["momentum"]
    settings = StepSettings(rate=case["rate"], momentum=case["momentum"])
    theta, slots = np.array(case["theta0"], dtype=float), {}
    for number, (gradients, expected) in enumerate(
        zip(case["gradients"], case["theta"], strict=True), 1
    ):
        theta, slots = step(
            settings, theta, slots, np.mean(gradients, axis=0), number, case["rate"]
        )
        np.testing.assert_allclose(theta, expected, atol=1e-12)


def test_two_users_on_one_beam_get_a_sound_precoder():
    beams = CODEBOOK[[6, 6, 16]].astype(np.complex64)
    precoder = precoding.hybrid_precoder(H.astype(np.complex64), beams)

    np.testing.assert_allclose(np.linalg.norm(precoder, axis=1), 1, atol=1e-5)
    # An inverse that took rounding for a third direction would leave the span of the two beams.
    span = CODEBOOK[[6, 16]]
    np.testing.assert_allclose(precoder @ np.linalg.pinv(span) @ span, precoder, atol=1e-5)
    exact = precoding.hybrid_precoder(H, CODEBOOK[[6, 6, 16]])
    np.testing.assert_allclose(precoder, exact, atol=1e-4)


@pytest.mark.parametrize("vertical_first", [False, True])
@pytest.mark.parametrize(("rows", "columns", "oversampling"), [(1, 16, 1), (1, 16, 4), (4, 8, 2)])
def test_dft_gain_is_the_ffts(rows, columns, oversampling, vertical_first):
    array = AntennaArray(num_rows=rows, num_columns=columns, vertical_first=vertical_first)
    grid = tuple(oversampling * size for size in array.grid)
    h = np.random.default_rng(0).standard_normal((array.num_antennas, 2)) @ [1, 1j]

    spectrum = np.fft.fftn(h.reshape(array.grid), grid, axes=range(len(grid)))

    expected = np.abs(spectrum.ravel()) ** 2 / array.num_antennas
    np.testing.assert_allclose(beam_gain(h, dft_codebook(array, grid)), expected, atol=1e-9)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_path_at_a_beams_centre_has_full_gain_on_that_beam(sign):
    array = AntennaArray(num_columns=100, sign=sign)
    direction = np.deg2rad(np.array([-30.25, 0.25, 45.75]))

    gain = beam_gain(array.steering(direction), angle_codebook(array, (360,)))

    assert gain.argmax(axis=1).tolist() == angle_index(direction, 360).tolist() == [119, 180, 271]
    np.testing.assert_allclose(gain.max(axis=1), 100)


def test_a_planar_angle_codebook_lists_elevation_and_azimuth_as_the_array_does():
    array = AntennaArray(num_rows=4, num_columns=8)
    h = array.steering(np.deg2rad(22.5 * 5.5 - 90), np.deg2rad(45 * 1.5 - 90))

    assert beam_gain(h, angle_codebook(array, (4, 8))).argmax() == 1 * 8 + 5


def test_converting_conventions_keeps_the_direction():
    sionna = AntennaArray(num_rows=4, num_columns=8, vertical_first=True)
    other = AntennaArray(num_rows=4, num_columns=8, sign=-1)

    np.testing.assert_allclose(
        sionna.convert(sionna.steering(0.4, -0.2), other), other.steering(0.4, -0.2)
    )


def test_channels_have_norm_n_and_stay_near_their_sector():
    rng, array = np.random.default_rng(1), AntennaArray(num_columns=100, sign=-1)
    direction = draw_directions(500, rng, sector=3, num_sectors=8)

    channels = draw_channels(array, direction, rng)

    assert np.deg2rad(-22.5) <= direction.min() < direction.max() <= 0
    np.testing.assert_allclose(np.linalg.norm(channels, axis=1) ** 2, 100, rtol=1e-5)
    best = beam_gain(channels, angle_codebook(array, (360,))).argmax(axis=1)
    # The strongest path is 3° off, in beams of half a degree; 500 draws leave 3% of error.
    assert np.std(best - angle_index(direction, 360)) == pytest.approx(6, rel=0.15)


def test_noise_has_the_power_that_the_snr_says():
    noise = draw_noise(np.array([0.0, 20.0]), (40_000,), np.random.default_rng(2))

    # The mean of 40,000 exponential draws has a relative error of 0.5%.
    np.testing.assert_allclose((np.abs(noise) ** 2).mean(axis=1), [1, 0.01], rtol=0.02)


def test_channels_too_weak_to_square_in_float32_still_normalise():
    scaled, power_db = unit_power(np.full((1, 1, 4), 1e-25, dtype=np.complex64))

    np.testing.assert_allclose(scaled, 1, rtol=1e-6)
    assert power_db[0] == pytest.approx(-500)


def test_digital_zero_forcing_is_no_bound_for_users_on_nearly_one_channel():
    """It spends their power on telling them apart, which one shared beam does not try."""
    channels = np.exp(1j * np.outer([0, 0.001], np.arange(16)))
    shared = precoding.hybrid_precoder(channels, channels[[0, 0]])

    digital = precoding.sum_rate(channels, precoding.digital_precoder(channels), 10)

    assert digital < 0.1 < 1.9 < precoding.sum_rate(channels, shared, 10)
