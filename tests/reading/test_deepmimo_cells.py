"""DeepMIMO's MATLAB layout, as scipy writes v5 and as hdf5storage writes v7.3."""

import hdf5storage
import numpy as np
import pytest
import scipy.io

from fedbeam.errors import InputError

PLACES = np.arange(15.0).reshape(5, 3)


def cell(structs):
    return np.array([list(structs)], dtype=object)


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
    with pytest.raises(InputError, match=r"\(1, 8, 2\) for user 4.*OFDM"):
        read(save_mat(d=cell([station([*h, channels(1, 8, 2), h[0]])])))


def test_other_cells_are_left_alone(read, save_mat, channels):
    people = cell([{"user": cell([{"age": np.ones((1, 1))}])}])

    assert len(read(save_mat(people=people, h=channels(9, 4)))) == 9
    with pytest.raises(InputError, match="is a MATLAB cell"):
        read(save_mat(people=people))
