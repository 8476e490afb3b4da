"""Files as others saved them give the reference values that come with them."""

import numpy as np
import pytest
from support import shared

from fedbeam.errors import InputError


def first_beams(dataset):
    heard = dataset.values[~dataset.blocked()][:5, 0]
    return np.abs(np.fft.fft(heard, 64)).argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("name", "flags", "shape", "num_blocked", "beams"),
    [
        ("formats/user_target_4600.mat", {}, (1, 1, 8), 0, [7]),
        ("formats/O1_60_BS3_BS4_new.mat", {"axes": "row,antenna"}, (16, 1, 16), 0, [0] * 5),
        ("formats/H_real_O1.npy", {"array": 32}, (500, 1, 32), 0, [27, 24, 26, 24, 25]),
        ("formats/H_imag_O1.npy", {"axes": "antenna,row"}, (500, 1, 32), 0, [27, 24, 26, 24, 25]),
        ("formats/deepmimo_v4_ula64.npy", {}, (250, 1, 64), 64, [55, 1, 19, 55, 60]),
        ("formats/deepmimo_v4_upa8x8.npy", {}, (250, 1, 64), 64, [55, 63, 22, 55, 63]),
        ("sionna/munich_roof_ula64.npz", {}, (8000, 1, 64), 2206, [55, 1, 19, 55, 60]),
        ("sionna/etoile_street_ula64.npz", {}, (8000, 1, 64), 1376, [42, 31, 4, 7, 35]),
        ("sionna/munich_roof_upa8x8.npz", {}, (4000, 1, 64), 1071, [15, 2, 10, 2, 6]),
    ],
)
def test_channel_files(read, name, flags, shape, num_blocked, beams):
    dataset = read(shared(f"data/{name}"), **flags)

    assert (dataset.kind, dataset.values.shape) == ("channel", shape)
    assert dataset.values.dtype == np.complex64
    assert dataset.values.flags.c_contiguous
    assert dataset.blocked().sum() == num_blocked
    assert first_beams(dataset) == beams


def test_matlab_columns_keep_their_elements(read):
    near_field = read(shared("data/formats/H_fc.mat")).values
    target = read(shared("data/formats/user_target_4600.mat")).values

    assert near_field.shape == (1, 1, 256)
    np.testing.assert_allclose(np.abs(near_field), 1 / 16, rtol=1e-6)
    assert near_field[0, 0, 0] == pytest.approx(-0.0624859 - 0.00132772j, abs=1e-7)
    assert target[0, 0, 1] == pytest.approx(0.26294183 + 0.23635058j, abs=1e-7)


@pytest.mark.parametrize("name", ["O1_60_BS3_BS4_new.mat", "H_real_O1.npy"])
def test_doubtful_axes_are_asked_for(read, name):
    with pytest.raises(InputError, match=r"(?s)--axes row,antenna.*--axes antenna,row"):
        read(shared(f"data/formats/{name}"))


def test_a_deepsense_scenario_finds_its_drives_and_positions(read):
    folder = shared("data/deepsense6g")
    dataset = read(folder / "scenario3_unit1_pwr_60ghz_1-1487.npy")
    calibrated = read(folder, files="scenario3_*", position_from="unit2_loc_cal")

    assert (dataset.kind, dataset.values.shape) == ("power", (1487, 64))
    assert len(set(dataset.columns["group"])) == 52
    for rows, kind in ((dataset, "unit2_loc"), (calibrated, "unit2_loc_cal")):
        stored = np.load(folder / f"scenario3_{kind}_1-1487.npy")
        np.testing.assert_array_equal(rows.columns["position"], stored)


def test_all_deepsense_scenarios_keep_their_best_beams_and_their_drives_apart(read):
    folder = shared("data/deepsense6g")
    linear = np.concatenate([np.load(file) for file in sorted(folder.glob("*pwr*"))])

    dataset = read(folder)

    assert len(dataset) == 22_828
    np.testing.assert_allclose(dataset.values, 10 * np.log10(linear), atol=1e-5)
    np.testing.assert_array_equal(dataset.values.argmax(axis=1), linear.argmax(axis=1))
    assert len(set(dataset.columns["group"])) == 29 + 33 + 52 + 72 + 29 + 12 + 62 + 83 + 136
