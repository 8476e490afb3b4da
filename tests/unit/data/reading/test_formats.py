"""Each binary format gives back what its own library wrote, and refuses damage by name."""

import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedbeam.data.reading import variable as variable_module
from fedbeam.data.reading.formats import list_variables
from fedbeam.errors import InputError


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip" if array.size < 999 else None)


def write_matlab_73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            parts = [array.real.T, array.imag.T]
            file[name] = (
                np.rec.fromarrays(parts, names="real,imag") if array.imag.any() else parts[0]
            )
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "c.npy": lambda path, h: np.save(path, h),
    "fortran.npy": lambda path, h: np.save(path, np.asfortranarray(h)),
    "big-endian.npy": lambda path, h: np.save(path, h.astype(h.dtype.newbyteorder(">"))),
    "plain.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "v6.mat": lambda path, h: scipy.io.savemat(path, {"h": h}),
    "v7.mat": lambda path, h: scipy.io.savemat(path, {"h": h}, do_compression=True),
    "v73.mat": write_matlab_73,
    "plain.h5": write_hdf5,
}
each_format = pytest.mark.parametrize("name", WRITERS)
ARRAYS = hnp.arrays(
    st.sampled_from(["c8", "c16", "f4", "f8", "i2", "u1", "i8"]),
    hnp.array_shapes(min_dims=2, max_dims=4, max_side=5),
    elements={"allow_nan": False, "allow_infinity": False},
)


@each_format
@given(array=ARRAYS, tile_entries=st.integers(1, 40))
def test_arrays_come_back_whatever_the_tiles(tmp_path_factory, name, array, tile_entries):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path, h=array)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variable_module, "_TILE_ENTRIES", tile_entries)
        (variable,) = list_variables(path)
        np.testing.assert_array_equal(variable.read(), array)


@each_format
@given(share=st.floats(0, 0.99))
def test_a_truncated_file_is_named(tmp_path_factory, read, channels, name, share):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path, h=channels(40, 8))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])

    with pytest.raises(InputError, match=name):
        read(path)


@pytest.mark.parametrize("name", ["c.npy", "plain.npz", "packed.npz", "v6.mat", "v7.mat"])
@given(place=st.integers(0, 300), byte=st.integers(0, 255))
def test_a_changed_byte_gives_data_or_a_message(
    tmp_path_factory, read, channels, name, place, byte
):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path, h=channels(10, 4))
    content = bytearray(path.read_bytes())
    content[place] = byte
    path.write_bytes(content)

    try:
        outcome = np.isfinite(read(path).values).all()
    except InputError as error:
        outcome = name in str(error)
    assert outcome


@each_format
def test_loading_needs_little_more_than_the_array(tmp_path, read, channels, name):
    h = channels(40_000, 64)
    WRITERS[name](tmp_path / name, h=h)

    tracemalloc.start()
    read(tmp_path / name)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    # scipy loads a variable whole, and holds its real and imaginary parts beside it for a moment.
    assert peak_bytes < (3.5 if name in ("v6.mat", "v7.mat") else 1.5) * h.nbytes


def test_nested_variables_are_found(tmp_path, read, channels):
    h, position = channels(9, 4), np.arange(27.0).reshape(9, 3)
    site = {
        "note": "text",
        "cells": np.array([1, "a"], object),
        "bs": {"h": h},
        "position": position,
    }
    scipy.io.savemat(tmp_path / "site.mat", {"site": site}, do_compression=True)
    write_hdf5(tmp_path / "site.h5", **{"site/bs/h": h, "site/position": position})

    for name in ("site.mat", "site.h5"):
        for flags in ({}, {"variable": "site/bs/h"}):
            dataset = read(tmp_path / name, **flags)
            np.testing.assert_array_equal(dataset.values[:, 0], h)
            np.testing.assert_array_equal(dataset.columns["position"], position)


def test_pickles_are_refused_only_where_they_are_needed(read, save, channels):
    objects = np.array([{"a": 1}], dtype=object)

    assert len(read(save("aside.npz", h=channels(9, 4), notes=objects))) == 9
    for path in (save("a.npy", objects), save("b.npz", h=objects), save("c.pkl", "x")):
        with pytest.raises(InputError, match=rf"{path.name} is a pickle"):
            read(path)


def test_sizes_past_the_limits_are_refused(tmp_path, read):
    with h5py.File(tmp_path / "hollow.h5", "w") as file:
        file.create_dataset("h", (10**9, 64), "c8", chunks=(16, 64))
    header = {"descr": "<c8", "fortran_order": False, "shape": (300_000, 64)}
    with (
        zipfile.ZipFile(tmp_path / "zeros.npz", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("h.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        member.write(bytes(300_000 * 64 * 8))

    for name in ("hollow.h5", "zeros.npz"):
        with pytest.raises(InputError, match=rf"{name} declares .* The limits are"):
            read(tmp_path / name)


def test_deep_nesting_is_refused(tmp_path, read, channels):
    nested = {"h": channels(9, 4)}
    for _ in range(20):
        nested = {"s": nested}
    scipy.io.savemat(tmp_path / "deep.mat", nested)
    write_hdf5(tmp_path / "deep.h5", **{"s/" * 20 + "h": channels(9, 4)})

    for name in ("deep.mat", "deep.h5"):
        with pytest.raises(InputError, match="deeper than the limit"):
            read(tmp_path / name)


def test_matlab_checksums_are_compared(tmp_path, read, channels):
    path = tmp_path / "h.mat"
    scipy.io.savemat(path, {"h": channels(9, 4)})
    header, matrix = path.read_bytes()[:128], path.read_bytes()[128:]
    packed = zlib.compress(matrix)[:-4] + bytes(4)
    path.write_bytes(header + struct.pack("<II", 15, len(packed)) + packed)

    with pytest.raises(InputError, match="incorrect data check"):
        read(path)


def test_an_npz_file_loads_no_other_format(save, channels):
    script = (
        "import sys, pathlib; from fedbeam.data.reading import read_dataset;"
        "from fedbeam.settings.data import ReadSettings;"
        "read_dataset(pathlib.Path(sys.argv[1]), ReadSettings.parse({}));"
        "print({'h5py', 'scipy', 'torch'} & set(sys.modules))"
    )
    path = save("ue.npz", h=channels(9, 4))

    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"
