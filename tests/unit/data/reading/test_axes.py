"""Where the shape does not tell the axes, the question offers the right answer."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.data.reading.axes import find_layout, stated_layout
from fedbeam.data.reading.formats import list_variables
from fedbeam.data.reading.variable import Variable
from fedbeam.errors import InputError
from fedbeam.radio.arrays import AntennaArray

CASES = Path(__file__).parent / "matlab"
MEANINGS = [
    {"row": (300, 1000, 2500), "antenna": (4, 16, 64)},
    {"row": (300, 1000), "antenna": (16, 64), "subcarrier": (12, 32, 128)},
    {"row": (300, 1000), "antenna": (4, 8), "antenna 2": (8, 16)},
    {"row": (300, 1000), "antenna": (16, 64), "subcarrier": (12, 32), "subcarrier 2": (2, 4)},
    {"row": (300, 1000), "beam": (6, 34, 64)},
    {"row": (10, 300), "beam": (4, 8), "beam 2": (6, 64)},
    {"row": (300, 500), "row 2": (7, 40), "beam": (4, 8), "beam 2": (6, 64)},
]


@given(data=st.data(), name=st.sampled_from(["h", "power", "x"]), is_matlab=st.booleans())
def test_the_advice_includes_the_right_axes(data, name, is_matlab):
    meaning = data.draw(st.sampled_from(MEANINGS))
    order = data.draw(st.permutations(list(meaning)))
    axes = tuple(word.split()[0] for word in order)
    shape = tuple(data.draw(st.sampled_from(meaning[word])) for word in order)
    last, dtype = ("beam", "f4") if "beam" in axes else ("antenna", "c8")
    width = math.prod(size for axis, size in zip(axes, shape, strict=True) if axis == last)
    needed = data.draw(st.sampled_from([None, width]))
    variable = Variable(
        path=Path("a"), name=name, shape=shape, dtype=np.dtype(dtype), fill=id, is_matlab=is_matlab
    )

    try:
        found = find_layout(variable, last, None, needed, None)
        offered = [found.axes]
    except InputError as error:
        offered = [tuple(each.split(",")) for each in re.findall(r"--axes (\S+)", str(error))]

    assert axes in offered


def test_beam_pairs_with_the_samples_last(read):
    with pytest.raises(InputError, match="--axes beam,beam,row   300 rows of 24 beams"):
        read(CASES / "beam_pairs.mat")


def test_the_stated_numbering_of_beam_pairs_is_the_real_one(read):
    (grid,) = list_variables(CASES / "beam_pair_order.mat")

    numbering = stated_layout(grid, ("beam", "beam", "row")).numbering

    assert "the last axis runs fastest, so (2, 1) is beam 6," in numbering
    assert set(read(grid.path, axes="beam,beam,row").values.argmax(axis=1)) == {6}


def test_a_wideband_file_of_another_size_names_the_mismatch(read, save, channels):
    expect = read(save("model.npz", h=channels(3, 64))).shape

    with pytest.raises(InputError, match=r"30 x 16 x 12, but the model .* 64 antennas"):
        read(save("a.npz", h=channels(30, 16, 12)), expect)


@pytest.mark.parametrize("flags", [{"preset": "deepmimo"}, {"array": 16}])
@pytest.mark.parametrize("is_padded", [False, True])
def test_deepmimo_paths_are_not_taken_for_subcarriers(read, save, channels, flags, is_padded):
    rng = np.random.default_rng(0)
    gains = channels(40, 5, 1) * (np.arange(5)[:, None] < (1 if is_padded else 5))
    gains[:3] = channels(3, 5, 1)
    paths = gains * AntennaArray(num_columns=16).steering(rng.uniform(-1, 1, (40, 5)))
    delays = np.exp(2j * np.pi * rng.uniform(size=(40, 5, 1)) * np.arange(5))
    time_domain = save("td.npy", paths.transpose(0, 2, 1)[:, None])

    with pytest.raises(InputError, match="add --axes row,antenna,path"):
        read(time_domain, **flags)
    summed = read(time_domain, axes="row,antenna,path").values[:, 0]
    np.testing.assert_allclose(summed, paths.sum(axis=1), atol=1e-5)
    for count in (1, 5):  # With a single path, subcarriers are plane waves too.
        ofdm = np.einsum("rpa,rpk->rak", paths[:, :count], delays[:, :count])[:, None]
        assert read(save("ofdm.npy", ofdm), **flags).values.shape == (40, 5, 16)
