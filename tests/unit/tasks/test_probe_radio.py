import numpy as np
import pytest

from fedbeam.radio import probes
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.codebooks import beam_gain, dft_codebook

ARRAYS = [AntennaArray(num_columns=64), AntennaArray(num_columns=8, num_rows=8)]


@pytest.mark.parametrize("grid", [(64,), (61,), (8, 8), (4, 16)])
@pytest.mark.parametrize("count", [2, 7, 8, 11, 16, 61])
def test_each_sector_holds_one_of_the_spread_beams(grid, count):
    sector = probes.sectors(grid, count)

    assert sector[probes.spread_beams(grid, count)].tolist() == list(range(count))
    assert len(sector) == np.prod(grid)


@pytest.mark.parametrize("array", ARRAYS)
def test_a_wide_beam_shares_its_power_equally_among_its_sector(array):
    codebook, sector = dft_codebook(array, array.grid), probes.sectors(array.grid, 8)

    gain = beam_gain(codebook, probes.wide_beams(codebook, sector, array))

    np.testing.assert_allclose(gain, (sector[:, None] == np.arange(8)) / 8, atol=1e-6)


@pytest.mark.parametrize("array", ARRAYS)
def test_the_first_learned_probes_leave_no_direction_unheard(array):
    beams = np.exp(1j * probes.chirp_phases(array, 8)) / 8

    heard = beam_gain(dft_codebook(array, array.grid), beams).sum(axis=1)

    assert heard.min() > heard.mean() / 4  # Within 6 dB of the mean.


def test_quantized_phases_are_the_nearest_of_the_grid():
    beams = np.exp(1j * np.deg2rad([[10, 80, -100, 170]])) / 2

    np.testing.assert_allclose(2 * probes.quantize_phases(beams, 2), [[1, 1j, -1j, -1]], atol=1e-9)


def test_noise_adds_its_power_to_each_probe():
    channels = np.ones((20_000, 1, 4), dtype=np.complex64)
    beams = np.array([[1, 1, 1, 1], [1, -1, 1, -1]]) / 2

    power = probes.received_power(channels, beams, np.full(20_000, 10.0), np.random.default_rng(0))

    # Each mean has a relative standard error under 1/√20,000 = 0.7%.
    np.testing.assert_allclose(power.mean(axis=0), [4.1, 0.1], rtol=0.03)


def test_steps_keep_a_probe_that_was_not_heard():
    assert probes.in_steps(np.array([-70.9, -71.1, -np.inf]), 2).tolist() == [-70, -72, -np.inf]
