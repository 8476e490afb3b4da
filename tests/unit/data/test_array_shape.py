"""A stated array is refused where the channels contradict it, and nowhere else."""

import itertools

import numpy as np
import pytest
from support import ROOT, shared

from fedbeam.data.array_shape import check_array
from fedbeam.data.dataset import Dataset
from fedbeam.data.prepare import read_part
from fedbeam.data.split import Part
from fedbeam.errors import InputError
from fedbeam.radio.channels import complex_normal, unit_power
from fedbeam.run import train
from fedbeam.settings.commands import AgentSettings, TrainSettings
from fedbeam.settings.data import ArraySettings, ReadSettings
from ue_agent.local_data import LocalDataset


def rows(h, **conventions):
    values = h.astype(np.complex64)[:, None]
    stated = ArraySettings.parse(conventions)
    return Dataset(kind="channel", values=values, source="a.npy", conventions=stated)


def draw(array, num_paths=1, spread=0.0, preset="deepmimo", seed=0):
    rng = np.random.default_rng(seed)
    size = np.prod([int(side) for side in array.split("x")])
    antennas = ArraySettings.parse({"array": array, "preset": preset}).antenna_array(size)
    angles = rng.uniform([[[-1]], [[-0.5]]], [[[1]], [[0]]], (2, 400, 1))
    paths = antennas.steering(*(angles + spread * rng.normal(size=(2, 400, num_paths))))
    return (complex_normal((400, num_paths, 1), rng) * paths).sum(axis=1)


def hard_versions(h):
    """Yield the same array's channels with noise, uncalibrated, from few spots, and in few rows."""
    rng = np.random.default_rng(1)
    h = unit_power(h[h.any(axis=1)][:400, None])[0][:, 0]
    for noise in (0, 0.3, 1):
        noisy = h + noise * complex_normal(h.shape, rng)
        yield from (noisy, noisy[:40], noisy * np.exp(1j * rng.normal(size=h.shape[1])))
        yield np.tile(h[:4], (50, 1)) + noise * complex_normal((200, h.shape[1]), rng)


@pytest.mark.parametrize("preset", ["deepmimo", "sionna"])
@pytest.mark.parametrize(
    ("true", "stated"),
    [("4x8", "8x4"), ("8x4", "4x8"), ("2x16", "16x2"), ("8x8", "4x16"), ("4x8", 32), ("64", "8x8")],
)
def test_a_wrong_shape_is_refused_with_the_right_one(true, stated, preset):
    with pytest.raises(InputError, match=rf"not fit --array {stated}: .* --array {true}\b"):
        check_array(rows(draw(true, preset=preset), array=stated, preset=preset))


def test_a_wrong_element_order_is_refused_with_the_right_one():
    with pytest.raises(InputError, match=r"has 4 rows, .* --element-order vertical-first"):
        check_array(rows(draw("4x8", preset="sionna"), array="4x8"))


def test_a_planar_model_states_the_array_for_rows_that_do_not():
    h = draw("4x8")

    check_array(rows(h), rows(h, array="4x8").shape)
    check_array(rows(h), rows(h, array=32).shape)
    with pytest.raises(InputError, match="the model, which has --array 8x4"):
        check_array(rows(h), rows(h, array="8x4").shape)


@pytest.mark.parametrize("array", ["4", "16", "64", "8x1", "2x2", "2x4", "4x8", "16x2"])
def test_right_shapes_pass_however_rich_or_noisy_the_channels(array):
    for num_paths, spread in [(1, 0), (2, 1), (20, 0.05), (20, 1)]:
        for h in hard_versions(draw(array, num_paths, spread)):
            check_array(rows(h, array=array))


def test_ray_traced_arrays_and_their_parts_pass_and_a_turned_one_does_not():
    line = np.load(ROOT / "examples/munich_roof_ula64.npz")["h"]
    for size in (8, 64):
        for h in hard_versions(line[:, :size]):
            check_array(rows(h, array=size))
    panel = np.load(shared("data/formats/deepmimo_v4_upa8x8.npy")).reshape(-1, 8, 8)
    for down, across in itertools.product((2, 4, 8), repeat=2):
        for h in hard_versions(panel[:, :down, :across].reshape(len(panel), -1)):
            check_array(rows(h, array=f"{down}x{across}", preset="deepmimo"))
    with pytest.raises(InputError, match="those of --array 4x8"):
        check_array(rows(panel[:, :4].reshape(-1, 32), array="8x4", preset="deepmimo"))


def test_a_validation_file_must_fit_the_runs_array(tmp_path):
    np.save(path := tmp_path / "a.npy", draw("4x8"))
    right, wrong = (rows(draw("4x8"), array=array).shape for array in ("4x8", "8x4"))

    assert len(read_part(path, ReadSettings.parse({}), right, Part.VALIDATION)) == 400
    with pytest.raises(InputError, match="those of --array 4x8"):
        read_part(path, ReadSettings.parse({}), wrong, Part.VALIDATION)


def test_an_agent_refuses_a_wrong_shape(tmp_path):
    np.save(tmp_path / "h.npy", draw("4x8"))
    flags = {"data": tmp_path / "h.npy", "array": "8x4", "preset": "deepmimo"}

    with pytest.raises(InputError, match="--array 4x8"):
        LocalDataset("ue", AgentSettings.parse(flags | {"server": "127.0.0.1:1"}))


def test_training_refuses_a_wrong_shape_but_a_begun_run_goes_on(tmp_path, monkeypatch):
    np.save(tmp_path / "h.npy", draw("4x8"))
    flags = {"data": tmp_path / "h.npy", "array": "8x4", "preset": "deepmimo", "ues": 2}

    with pytest.raises(InputError, match="--array 4x8"):
        train.plan(TrainSettings.parse(flags | {"out": tmp_path, "resume": True}))
    monkeypatch.setattr(train, "resumed_bundle", lambda settings: tmp_path / "model.bundle")
    assert train.plan(TrainSettings.parse(flags))[0].array == "8x4"
