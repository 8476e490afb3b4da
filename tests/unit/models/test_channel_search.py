"""The search on channels, run in torch, so that each array costs no compilation."""

import numpy as np
import pytest
import torch

from fedbeam.data.dataset import Dataset
from fedbeam.data.warnings import warn_of_position_unit
from fedbeam.errors import InputError
from fedbeam.models.network import build_network
from fedbeam.models.search.simulation import draw_paths
from fedbeam.radio.directions import DirectionGrid
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.data import ArraySettings
from fedbeam.tasks.beams import Trial
from fedbeam.tasks.choose import beam_task, choose_model, task_defaults
from fedbeam.tasks.metrics import chosen_share


def planned(rows, **flags):
    settings = RunSettings.parse(flags)
    settings = settings.with_defaults(task_defaults(settings, rows.shape))
    return settings, *choose_model(settings, rows.shape)


def channels(array, num_subcarriers=1):
    conventions = ArraySettings.parse({"array": array})
    grid = DirectionGrid(tuple(map(int, array.split("x"))), 2)
    values = draw_paths(grid, 200, np.random.default_rng(1))[1][:, None].repeat(num_subcarriers, 1)
    columns = {"position": np.zeros((200, 2))}
    return Dataset(
        kind="channel", values=values, source="", columns=columns, conventions=conventions
    )


@pytest.mark.parametrize("shape", [(8,), (5,), (4, 6)])
@pytest.mark.parametrize("oversampling", [2, 3])
def test_turning_a_probe_shifts_its_pattern_to_the_places_of_the_frame(shape, oversampling):
    grid = DirectionGrid(shape, oversampling)
    paths, turns = (np.exp(1j * grid.phases(x)) for x in (grid.directions, grid.anchors))
    probe = np.exp(2j * np.pi * np.random.default_rng(0).random(grid.num_anchors))

    patterns = np.abs((probe * turns).conj() @ paths.T)

    in_frames = np.take_along_axis(patterns, grid.turned(), axis=1)
    np.testing.assert_allclose(in_frames, np.tile(patterns[0], (len(turns), 1)), atol=1e-4)


@pytest.mark.parametrize(
    ("array", "num_subcarriers", "flags"),
    [
        ("16", 1, {"search": True, "beams": "32", "codebook": "angle"}),
        ("4x4", 3, {"search": True, "phase_bits": 3, "power_step_db": 1}),
        ("4", 1, {"search": True, "use": "position", "noise_floor_db": -20}),
        ("16", 1, {"probes": 8, "use": "position"}),
    ],
)
def test_a_briefly_trained_search_finds_good_beams_and_gives_its_site_gradients(
    array, num_subcarriers, flags
):
    rows, rng, asked = channels(array, num_subcarriers), np.random.default_rng(2), []
    settings, spec, _ = planned(rows, simulation_steps=40, **flags)
    network, task = build_network(spec), beam_task(spec, settings, None)

    def as_tensors(inputs):
        return {name: torch.tensor(values) for name, values in (task.tables | inputs).items()}

    def predict(inputs):
        blank = {
            p.name: np.zeros((len(inputs["accept_db"]), *p.shape), "f") for p in network.ports[:2]
        }
        outputs = {
            k: x.detach().numpy() for k, x in network.step(as_tensors(blank | inputs)).items()
        }
        asked.append(outputs["probes"][:, 0].view(np.complex64)[..., 0])
        return outputs

    found = task.search(Trial(rows, {}, rng, 20), predict, settings.accept_db or 0)
    network.loss(as_tensors(task.draw_batch(rows, np.arange(200), 16, predict, rng))).backward()

    # A guess has a gain of 0.5 on four antennas, and less on more.
    assert chosen_share(task.true_power(rows), found["beam"][:, None]).mean() > 0.7
    np.testing.assert_allclose(found["probabilities"].sum(axis=1), 1, atol=1e-3)
    probes = np.concatenate(asked)
    np.testing.assert_allclose(np.abs(probes), probes.shape[1] ** -0.5, atol=1e-5)
    if settings.phase_bits:
        np.testing.assert_allclose(np.angle(probes**2**settings.phase_bits), 0, atol=1e-3)
    gradients = torch.cat([layer.grad.flatten() for layer in network.parameters()])
    assert gradients.isfinite().all()
    assert gradients.any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"search": True, "probes": 8}, "Leave out --probes"),
        ({"search": True, "model": "mlp"}, "do not go with --model mlp"),
        ({"model": "search"}, "needs --search"),
        ({"search": True, "probe_kind": "wide"}, "learns its probes"),
        ({"use": "history", "probe_kind": "learned"}, "beams of the codebook"),
        ({"probes": 0}, "0 with --use position"),
        ({"probes": 8, "accept_db": 1}, "--accept-db applies only"),
        ({"search": True, "position_error_m": 3}, "--position-error-m applies only"),
        ({"probes": 8, "simulation_steps": 3}, "--simulation-steps applies only"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        planned(channels("16"), **flags)


@pytest.mark.parametrize(
    ("flags", "model", "stages"),
    [
        ({"search": True, "use": "position"}, "search", "many"),
        ({"probes": 4, "use": "position"}, "search", "one"),
        ({"use": "position"}, "tracker", "none"),
        ({"search": True, "use": "position,history"}, "tracker", "many"),
        ({"search": True, "probe_kind": "subset"}, "tracker", "many"),
        ({"ahead": 2}, "tracker", "one"),
    ],
)
def test_the_flags_choose_the_model(flags, model, stages):
    spec = planned(channels("16"), **flags)[1]

    assert (spec.model, spec.search.stages) == (model, stages)


@pytest.mark.parametrize(
    ("step", "unit", "warns"),
    [(1e-5, "metres", True), (1, "degrees", True), (1, "metres", False), (0, "metres", False)],
)
def test_a_ue_warns_of_positions_in_the_other_unit(step, unit, warns, caplog):
    rows = channels("4").with_column("position", 48 + step * np.arange(400.0).reshape(200, 2))

    warn_of_position_unit(rows, unit)

    assert ("--position-unit" in caplog.text) == warns
