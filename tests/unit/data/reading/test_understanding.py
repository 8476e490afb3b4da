"""Variable, axes and unit are taken where they are evident, and asked for where they are not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.data.reading import read_codebook
from fedbeam.errors import InputError


@pytest.mark.parametrize("shape", [(5, 64), (32, 64), (500, 32), (300, 100), (1, 64), (64,)])
def test_plain_arrays_need_no_flag(read, save, channels, shape):
    h = channels(*shape)

    np.testing.assert_array_equal(read(save("site.npy", h)).values, h.reshape(-1, 1, shape[-1]))


@pytest.mark.parametrize("shape", [(64, 64), (64, 100), (64, 5), (16, 256)])
def test_the_name_h_vouches_for_the_convention(read, save, channels, shape):
    assert read(save("a.npz", h=channels(*shape))).values.shape == (shape[0], 1, shape[1])
    with pytest.raises(InputError, match="--axes antenna,row"):
        read(save("b.npz", H12=channels(*shape)))


def test_a_size_settles_doubts_and_only_a_stated_one_beats_the_convention(read, save, channels):
    expect = read(save("model.npz", h=channels(3, 64))).shape
    doubtful, plain = save("a.npz", h=channels(64, 2000)), save("b.npz", h=channels(64, 32))

    with pytest.raises(InputError, match="2000 rows of 64 antennas"):
        read(doubtful)
    assert len(read(doubtful, expect)) == len(read(doubtful, array="8x8")) == 2000
    assert read(plain, expect).values.shape == (64, 1, 32)
    assert read(plain, array=64).values.shape == (32, 1, 64)
    with pytest.raises(InputError, match="--array says 16"):
        read(plain, array=16)


@given(order=st.permutations(range(5)))
def test_axes_in_any_order(tmp_path_factory, read, channels, order):
    h = channels(6, 5, 3, 4)
    axes = ("row", "subcarrier", "path", "antenna", "part")
    path = tmp_path_factory.getbasetemp() / "turned.npy"
    np.save(path, np.stack([h.real, h.imag], axis=-1).transpose(order)[:, None])

    dataset = read(path, axes=",".join(axes[axis] for axis in order))

    np.testing.assert_allclose(dataset.values, h.sum(axis=2), atol=1e-6)


def test_wideband_exports(read, save, channels):
    h = channels(30, 2, 8, 5)
    by_subcarrier = h.transpose(0, 1, 3, 2).reshape(30, 10, 8)
    path = save("deepmimo.npy", h)

    with pytest.raises(InputError, match="30 rows of 8 antennas on 10 subcarriers"):
        read(path)
    for flags in (
        {"preset": "deepmimo"},
        {"array": 8},
        {"axes": "row,receiver,antenna,subcarrier"},
    ):
        np.testing.assert_array_equal(read(path, **flags).values, by_subcarrier)


def test_sionna_paths_are_not_taken_for_subcarriers(read, save, channels):
    path = save("a.npy", channels(30, 1, 1, 8, 5, 1))

    with pytest.raises(InputError, match="path"):
        read(path, array=8, preset="sionna")
    assert read(path, axes="row,antenna,path").values.shape == (30, 1, 8)


def test_stored_conventions_yield_to_stated_ones(read, save, channels):
    stored = {"array": "2x4", "steering_sign": "-", "axes": "row,subcarrier,antenna"}

    dataset = read(save("a.npz", h=channels(3, 5, 8), **stored), steering_sign="+")

    assert dataset.values.shape == (3, 5, 8)
    assert dataset.conventions.stated() == {"array": "2x4", "steering_sign": "+"}


def test_real_and_imaginary_parts_apart(read, save, channels):
    h = channels(9, 4)
    for path, flags in [
        (save("a.npz", H_real=h.real, H_imag=h.imag), {}),
        (save("b.npz", i=h.real, q=h.imag), {"variable": "i,q"}),
        (save("c.npy", h.real), {"imag_from": save("d.npy", h.imag)}),
        (save("e.npy", np.stack([h.real, h.imag], axis=-1)), {}),
    ]:
        np.testing.assert_array_equal(read(path, **flags).values[:, 0], h)


def test_a_real_array_is_no_channel(read, save, channels):
    real = channels(9, 4).real
    for path in (save("a.npz", h=real), save("b.npy", real), save("H_real.npy", np.abs(real))):
        with pytest.raises(InputError, match="Channels are complex"):
            read(path)


def test_several_candidates_are_named(read, save, channels):
    path = save("a.npz", up=channels(9, 4), down=channels(12, 4), rx=np.ones((9, 3)), fc=28e9)

    with pytest.raises(InputError, match=r"'up' \(9 x 4\), 'down' \(12 x 4\)\. .*--variable"):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'down'"):
        read(path, variable="dwon")
    assert len(read(path, variable="down")) == 12


def test_a_known_name_decides_only_if_it_holds_a_table(read, save, channels):
    h = channels(9, 4)

    assert read(save("a.npz", h=h, other=h[:5], power=np.ones(9))).values.shape == (9, 1, 4)
    with pytest.raises(InputError, match=r"'power' \(9\), 'other' \(9 x 4\)"):
        read(save("b.npz", other=h, power=np.ones(9)))


@pytest.mark.parametrize(
    ("name", "row", "flags", "row_db"),
    [
        ("power", [1, 0.1, 0], {}, [0, -10, -np.inf]),
        ("power", [1e4, 10, -np.inf], {}, [40, 10, -np.inf]),
        ("power", [-60, 3, -np.inf], {}, [-60, 3, -np.inf]),
        ("power", [10, 100, 1], {"power_unit": "db"}, [10, 100, 1]),
        ("power", [10, 100, 1], {"power_unit": "linear"}, [10, 20, 0]),
        ("snr_dB", [10, 100, 1], {}, [10, 100, 1]),
        ("power_db", [10, 100, 1], {"power_unit": "linear"}, [10, 100, 1]),
    ],
)
def test_units_of_power(read, save, name, row, flags, row_db):
    dataset = read(save("a.npz", **{name: [row]}), **flags)

    assert dataset.values.dtype == np.float32
    np.testing.assert_allclose(dataset.values, [row_db], atol=1e-5)


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"power": [[10, 30]]}, {}, "--power-unit linear or --power-unit db"),
        (
            {"power": [[1, 1], [1, -3]]},
            {"power_unit": "linear"},
            "row 1, entry 1: -3.0 is negative",
        ),
        ({"power": [[1, 1], [np.inf, 1]]}, {}, "row 1, entry 0: inf is no power"),
        (
            {"rsrp": [[-80, -90], [-70, 32000], [-1, -2]]},
            {},
            "row 1, entry 1: 32000.0 is no possible",
        ),
        ({"h": [[1j, 1], [1, np.nan]]}, {}, "row 1, entry 1: NaN"),
        ({"h": [[1j, 1], [1e300, 1]]}, {}, "row 1, entry 0: .* given and finite"),
        ({"h": [[1j, 1]]}, {"power_unit": "db"}, "is complex"),
        ({"h": np.ones((0, 4), complex)}, {}, "is empty"),
        ({"h": np.ones((5, 4, 3), complex)}, {"axes": "row,antenna"}, "a word for each axis"),
        ({"h": [[1j, 1], [1, 1]], "split": [0, 3]}, {}, "row 1: 3 is none of"),
        ({"h": [[1j, 1], [1, 1]], "group": [1, 2, 3]}, {}, "should be 2 values"),
    ],
)
def test_bad_values_are_located(read, save, arrays, flags, message):
    with pytest.raises(InputError, match=rf"a\.npz.*{message}"):
        read(save("a.npz", **arrays), **flags)


def test_codebooks_are_rows_of_norm_one(save, channels):
    beams = channels(12, 8)
    unit = beams / np.linalg.norm(beams, axis=1, keepdims=True)

    for stored in (beams, beams.T):
        np.testing.assert_allclose(read_codebook(save("w.npy", stored), 8), unit, atol=1e-6)
    with_zero = beams * (np.arange(12) != 3)[:, None]
    for stored, message in [(beams.real, "is real"), (beams[:, :7], "x 8"), (with_zero, "row 3")]:
        with pytest.raises(InputError, match=message):
            read_codebook(save("w.npy", stored), 8)
