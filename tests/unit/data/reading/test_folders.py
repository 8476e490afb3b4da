"""Folders of files, and columns from files of their own."""

import numpy as np
import pytest

from fedbeam.errors import InputError


def test_files_are_joined_in_natural_order(tmp_path, read, save, channels):
    h = channels(38, 8)
    for name, rows in {"ue_10.npy": h[22:], "ue_2.npy": h[1:22], "ue_1.npy": h[0]}.items():
        save(name, rows)
    save("README.txt", "Three handsets")

    dataset = read(tmp_path, ue_from="file")

    np.testing.assert_array_equal(dataset.values[:, 0], h)
    assert dataset.columns["ue"].tolist() == ["ue_1"] + ["ue_2"] * 21 + ["ue_10"] * 16
    assert len(read(tmp_path, files="ue_?.npy")) == 22


def test_files_beside_the_data_become_its_columns(tmp_path, read, save, channels):
    h, position = channels(10, 4), np.arange(20.0).reshape(10, 2)
    for site, rows in {"a": slice(0, 5), "b": slice(5, 10)}.items():
        save(f"{site}_h_real.npy", h[rows].real)
        save(f"{site}_h_imag.npy", h[rows].imag)
        save(f"{site}_position.npy", position[rows])
        save(f"{site}_group.csv", "drive\n" + f"{site}\n" * 5)

    dataset = read(tmp_path)

    np.testing.assert_array_equal(dataset.values[:, 0], h)
    np.testing.assert_array_equal(dataset.columns["position"], position)
    assert dataset.columns["group"].tolist() == list("aaaaabbbbb")


def test_flags_point_at_variables_and_files(read, save, channels):
    rx = np.arange(15.0).reshape(3, 5)
    path = save("a.npz", h=channels(5, 4), rx=rx, group=[1, 2])
    owners = save("owners.csv", "007\n007\n8\n8\n9\n")

    dataset = read(path, position_from="rx", group_from="none", ue_from=owners)

    assert dataset.columns.keys() == {"position", "ue"}
    np.testing.assert_array_equal(dataset.columns["position"], rx.T)
    assert dataset.columns["ue"].tolist() == ["007", "007", "8", "8", "9"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"h": np.ones((5, 8), complex)}, "8 antennas"),
        ({"power": np.ones((5, 4))}, "powers of 4 beams"),
        ({"h": np.ones((5, 4), complex), "ue": 3}, "the columns ue"),
        ({"h": np.ones((5, 4), complex), "steering_sign": "-"}, "steering_sign -"),
    ],
)
def test_files_that_differ_are_named(tmp_path, read, save, channels, other, message):
    save("a.npz", h=channels(5, 4))
    save("b.npz", **other)

    with pytest.raises(InputError, match=rf"a\.npz has .*b\.npz has {message}.*--files"):
        read(tmp_path)


def test_an_empty_folder_is_refused(tmp_path, read):
    with pytest.raises(InputError, match="holds no files"):
        read(tmp_path)
