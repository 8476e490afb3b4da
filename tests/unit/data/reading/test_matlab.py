"""MATLAB's cells, DeepMIMO's layout and sparse matrices, in files of v5 and of v7.3."""

import struct as binary
import tracemalloc
import zlib
from pathlib import Path

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.errors import InputError

CASES = Path(__file__).parent / "matlab"
PLACES = np.arange(15.0).reshape(5, 3)


def cell(structs):
    elements = list(structs)
    array = np.empty((1, len(elements)), object)
    for index, element in enumerate(elements):
        array[0, index] = element
    return array


def struct_array(structs):
    structs = list(structs)
    array = np.empty((1, len(structs)), [(key, object) for key in structs[0]])
    for index, struct in enumerate(structs):
        array[0, index] = tuple(struct.values())
    return array


def station(channels, array=cell, places=PLACES):
    users = (
        {"path_params": {"power": np.ones((1, 2))}, "channel": h, "loc": place[None]}
        for h, place in zip(channels, places, strict=True)
    )
    return {"loc": np.ones((1, 3)), "user": array(users)}


@pytest.fixture(params=["v7", "v7.3"])
def save_mat(request, tmp_path):
    def save(**variables):
        if request.param == "v7":
            scipy.io.savemat(path := tmp_path / "a.mat", variables, do_compression=True)
        else:
            options = {"store_python_metadata": False, "truncate_existing": True}
            hdf5storage.savemat(path := tmp_path / "a.mat", variables, **options)
        return path

    return save


@pytest.mark.parametrize("stations", [cell, struct_array, lambda one: one[0]], ids=range(3))
@pytest.mark.parametrize("users", [cell, struct_array])
def test_users_become_rows_with_their_positions(read, save_mat, channels, stations, users):
    h = channels(5, 1, 8, 4)
    path = save_mat(any_name=stations([station(h, users)]), params={"num_paths": np.ones((1, 1))})

    dataset = read(path, preset="deepmimo")

    np.testing.assert_array_equal(dataset.values, h[:, 0].transpose(0, 2, 1))
    np.testing.assert_array_equal(dataset.columns["position"], PLACES)


def test_of_several_base_stations_none_is_guessed(read, save_mat, channels):
    h = channels(2, 5, 1, 8)
    path = save_mat(d=cell(map(station, h)))

    with pytest.raises(InputError, match=r"'d.bs1.h' .*'d.bs2.h' .*--variable"):
        read(path)
    second = read(path, variable="d.bs2.h")

    np.testing.assert_array_equal(second.values, h[1])
    np.testing.assert_array_equal(second.columns["position"], PLACES)


def test_nor_are_the_positions_of_stations_with_other_users(read, save_mat, channels):
    h = channels(5, 1, 8)
    path = save_mat(d=cell([station(h), station(h, places=-PLACES)]))

    with pytest.raises(InputError, match="--position-from"):
        read(path, variable="d.bs2.h")


def test_a_user_with_no_path_is_blocked_and_unequal_channels_are_refused(read, save_mat, channels):
    h = list(channels(3, 1, 8))

    blocked = read(save_mat(d=cell([station([np.zeros((0, 0)), np.zeros((1, 8)), *h])]))).blocked()

    assert blocked.tolist() == [True, True, False, False, False]
    with pytest.raises(InputError, match="element 4 is 1 x 8 x 2"):
        read(save_mat(d=cell([station([*h, channels(1, 8, 2), h[0]])])))


def test_other_cells_are_left_alone(read, save_mat, channels):
    people = cell([{"user": cell([{"age": np.ones((1, 1))}])}])

    assert len(read(save_mat(people=people, h=channels(9, 4)))) == 9
    with pytest.raises(InputError, match="MATLAB cell"):
        read(save_mat(people=people))


def test_deepmimo_paths_in_the_time_domain_are_summed(read, save_mat, channels):
    for counts in ([3, 1, 0, 2, 3], [2] * 5):
        paths = [channels(2, 8, count) for count in counts]
        users = (
            {"channel": h[..., 0] if h.shape[2] == 1 else h, "ToA": np.ones((1, h.shape[2]))}
            for h in paths
        )

        dataset = read(save_mat(d=cell([{"user": cell(users)}])), preset="deepmimo")

        np.testing.assert_allclose(dataset.values, [h.sum(axis=2) for h in paths], atol=1e-6)


def test_a_cell_that_holds_a_channel_for_each_user(read):
    assert read(CASES / "cell_of_channels.mat").values.shape == (5, 1, 16)


@pytest.mark.parametrize("num_users", [5, 16])
def test_a_cell_of_row_vectors_column_vectors_and_empty_ones(read, save_mat, channels, num_users):
    h = channels(num_users, 16) * (np.arange(num_users) != 1)[:, None]
    vectors = [h[0][None], np.zeros((0, 0)), *(row[:, None] for row in h[2:])]

    for stored in (cell(vectors), cell(vectors).T):
        np.testing.assert_array_equal(read(save_mat(H=stored)).values[:, 0], h)


def test_cells_of_matrices_of_powers_and_of_structs(read, save_mat, channels):
    h, power_db = channels(5, 8, 12), -np.arange(1.0, 41).reshape(5, 8)
    users = [{"h": row[:, :1], "position": at[None]} for row, at in zip(h, PLACES, strict=True)]

    np.testing.assert_array_equal(read(save_mat(H=cell(h)), array=8).values, h.transpose(0, 2, 1))
    np.testing.assert_array_equal(read(save_mat(rsrp=cell(power_db[:, None]))).values, power_db)
    for array in (cell, struct_array):
        dataset = read(save_mat(users=array(users)))
        np.testing.assert_array_equal(dataset.values[:, 0], h[..., 0])
        np.testing.assert_array_equal(dataset.columns["position"], PLACES)


@pytest.mark.parametrize("shape", [(16, 200), (32, 100), (64, 20), (4, 100), (16, 64), (64, 64)])
def test_the_name_h_does_not_vouch_for_rows_first(read, save_mat, channels, shape):
    with pytest.raises(InputError, match=f"--axes antenna,row   {shape[1]} rows of {shape[0]} "):
        read(save_mat(h=channels(*shape)))


def test_antennas_by_users(read):
    with pytest.raises(InputError, match="--axes antenna,row   200 rows"):
        read(CASES / "antennas_by_users.mat")
    assert len(read(CASES / "antennas_by_users.mat", array=16)) == 200


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_plain_array_is_read_without_a_second_copy(read, tmp_path, channels, is_packed):
    h = channels(30_001, 63)
    scipy.io.savemat(tmp_path / "a.mat", {"h": h, "ue": 7}, do_compression=is_packed)

    tracemalloc.start()
    rows = read(tmp_path / "a.mat")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    np.testing.assert_array_equal(rows.values[:, 0], h)
    assert peak < 1.5 * h.nbytes


def test_sparse_matrices_are_refused_by_name(read, tmp_path, channels):
    sparse = scipy.sparse.csc_array(channels(9, 4))
    scipy.io.savemat(tmp_path / "v5.mat", {"H": sparse})
    scipy.sparse.save_npz(tmp_path / "scipy.npz", sparse)
    hdf5storage.savemat(tmp_path / "v73.mat", {"fc": 28e9}, store_python_metadata=False)
    with h5py.File(tmp_path / "v73.mat", "a") as file:
        group = file.create_group("H")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=9)
        group.update(data=sparse.data, ir=sparse.indices, jc=sparse.indptr)

    for name in ("v5.mat", "v73.mat", "scipy.npz"):
        with pytest.raises(InputError, match="is a sparse matrix"):
            read(tmp_path / name)


def test_a_variable_past_the_limit_stops_only_those_who_need_it(read, tmp_path, channels):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"big": np.zeros((9, 9))})
    header, big = path.read_bytes()[:128], bytearray(path.read_bytes()[128:])
    big[4:8] = binary.pack("<I", 1 << 31)
    scipy.io.savemat(path, {"h": channels(9, 4)})
    packed = zlib.compress(big)
    path.write_bytes(
        header + binary.pack("<II", 15, len(packed)) + packed + path.read_bytes()[128:]
    )

    assert len(read(path)) == 9
    with pytest.raises(InputError, match="The limits are"):
        read(path, variable="big")


@given(place=st.integers(128, 900), byte=st.sampled_from([0, 1, 2, 5, 8, 14, 17, 99, 255]))
def test_damaged_cells_do_not_crash_scipy(tmp_path_factory, read, channels, place, byte):
    path = tmp_path_factory.getbasetemp() / "damaged.mat"
    site = {"note": "text", "gain": np.ones((2, 2)), "h": cell(channels(6, 1, 4))}
    scipy.io.savemat(path, {"site": site})
    content = bytearray(path.read_bytes())
    content[place] = byte
    path.write_bytes(content)

    try:
        outcome = read(path).values.size > 0
    except InputError as error:
        outcome = path.name in str(error)
    assert outcome
