"""Small logs in the shapes that handsets, spreadsheets and public data sets give them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import fedbeam

from fedbeam.errors import InputError

CASES = Path(__file__).parent / "cases"
# Most of the files hold these same eight sweeps.
SWEEPS = np.loadtxt(CASES / "numeric-header-read-as-row/rsrp_from1.csv", "f4", delimiter=",")[1:]


@pytest.mark.parametrize(
    ("name", "beam_names"),
    [
        ("label-column-joins-beams/in.csv", range(16)),
        ("numeric-header-read-as-row/rsrp_from1.csv", range(1, 17)),
        ("numeric-header-read-as-row/rsrp_angles.csv", range(-45, 46, 6)),
        ("pandas-header-with-label/in.csv", ()),
        ("windows-encodings/ansi.csv", range(16)),
        ("windows-encodings/unicode.txt", range(16)),
        ("empty-ue-file/ues", range(16)),
        ("txt-folder-message/logs", range(16)),
    ],
)
def test_the_same_sweeps_in_other_tables(read, name, beam_names):
    rows = read(CASES / name)

    np.testing.assert_array_equal(rows.values, SWEEPS)
    assert rows.beam_names == (tuple(map(str, beam_names)) or None)


@pytest.mark.parametrize(
    "name",
    ["nan-for-missed-beam/in.csv", "nan-for-missed-beam/in.mat", "unavailable-marker-wins/in.csv"],
)
def test_missed_beams_are_not_heard(read, name):
    powers = read(CASES / name).values

    is_heard = powers > -np.inf
    assert not is_heard.all()
    np.testing.assert_array_equal(powers[is_heard], SWEEPS[is_heard])
    np.testing.assert_array_equal(powers.argmax(axis=1), SWEEPS.argmax(axis=1))


@pytest.mark.parametrize(
    "marker", [2147483647, 32767, 65535, 255, 127, 99, 9.91e37, 0, -200, -999, -3276.8, -1e30]
)
@pytest.mark.parametrize("is_linear", [False, True])
def test_a_marker_of_no_reading_is_not_heard(read, save, marker, is_linear):
    is_missed = SWEEPS < -115
    powers = np.where(is_missed, marker, 10 ** (SWEEPS / 10) if is_linear else SWEEPS)

    rows = read(save("a.npz", power=powers))

    np.testing.assert_allclose(rows.values, np.where(is_missed, -np.inf, SWEEPS), atol=1e-4)


@pytest.mark.parametrize(
    ("powers", "unit"),
    [([[0, -40], [-45, 0]], "db"), ([[0, -1], [5, 12]], "db"), ([[99, 255], [300, 80]], "linear")],
)
def test_a_marker_among_like_values_is_a_power(read, save, powers, unit):
    assert np.isfinite(read(save("a.npz", power=powers), power_unit=unit).values).all()


@pytest.mark.parametrize(
    ("powers", "message"),
    [
        (np.round(10 * SWEEPS), "tenths"),
        (np.where(SWEEPS < -115, 1e38, 10 ** (SWEEPS / 10)), "far above all other powers"),
    ],
)
def test_impossible_powers_are_refused(read, save, powers, message):
    with pytest.raises(InputError, match=message):
        read(save("a.npz", power=powers))


def test_rows_at_the_floor_are_blocked(read):
    path = CASES / "floor-rows-count-as-beam-0/in.csv"

    is_at_floor = np.loadtxt(path, delimiter=",", skiprows=1).max(axis=1) == -156

    assert is_at_floor.sum() == 4
    np.testing.assert_array_equal(read(path).blocked(), is_at_floor)


def test_a_long_log(read):
    rows = read(CASES / "long-format-log/in.csv")

    np.testing.assert_array_equal(rows.values, SWEEPS[:4])
    assert rows.columns["time"].shape == (4,)


def test_sectors_with_a_gap(read):
    rows = read(CASES / "sector-ids-with-gap/in.csv")

    assert rows.beam_names == tuple(map(str, [*range(1, 32), 61, 62, 63]))


def test_a_column_of_powers_is_one_row(read):
    path = CASES / "one-column-text-file/sweep_power.txt"

    np.testing.assert_allclose(read(path).values, [10 * np.log10(np.loadtxt(path))], atol=1e-4)


def test_a_deepsense_download(tmp_path, read):
    folder = shutil.copytree(CASES / "deepsense-download-layout/scenario", tmp_path / "scenario")
    powers = [np.loadtxt(folder / f"unit1/mmWave_data/mmWave_power_{n}.txt") for n in range(1, 7)]
    (folder / "unit2/GPS_data/gps_location_2.txt").unlink()

    rows = read(folder)

    np.testing.assert_allclose(rows.values, 10 * np.log10(powers), atol=1e-4)
    np.testing.assert_array_equal(rows.columns["position"][:2], [[10.5, 20.5001], [np.nan] * 2])
    assert rows.columns["group"][0] == 1
    table = folder / "scenario1.csv"
    table.write_text(table.read_text().replace("./unit1/mmWave", "../scenario/unit1/mmWave"))
    with pytest.raises(InputError, match=r"line 2, column 'unit1_pwr_60ghz': .* is no file in"):
        read(folder)


def test_inspect_gives_beams_by_name_and_says_how_it_read():
    done = fedbeam("data", "inspect", CASES / "beams-numbered-from-1/in.csv")

    assert "most often beam 7 in" in done.stdout
    assert "as 8 rows: powers of 16 beams (1 to 16) in dB" in done.stderr


def test_an_empty_log_is_left_out_with_a_note(read, caplog):
    with caplog.at_level("INFO"):
        rows = read(CASES / "empty-ue-file/ues", ue_from="file")

    assert set(rows.columns["ue"]) == {"a", "b"}
    assert "Left out: c.csv (no rows)" in caplog.text
