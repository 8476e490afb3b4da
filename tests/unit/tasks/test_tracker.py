"""The tracker's network and task together, in torch, with no compiling."""

import numpy as np
import pytest
import torch
from drives import NUM_BEAMS, drive_log

from fedbeam.bundle.manifest import ModelSpec, SearchSpec
from fedbeam.bundle.search import SearchResult, run_search
from fedbeam.data.dataset import NOT_MEASURED_DB, Dataset
from fedbeam.data.drives import with_steps
from fedbeam.errors import InputError
from fedbeam.models.network import build_network
from fedbeam.settings.task import ExampleSettings, TaskSettings
from fedbeam.tasks.choose import beam_task, choose_model, task_defaults
from fedbeam.tasks.reports import in_report_steps
from fedbeam.tasks.task import score_rows

BOTH = ("position", "history")


def log_rows(seed=0):
    log = drive_log(seed=seed)
    return with_steps(Dataset(kind="power", values=log.pop("power_db"), source="log", columns=log))


class Learner:
    def __init__(self, num_probes=4, probe_beams=None, **search):
        spec = ModelSpec(
            model="tracker",
            kind="power",
            input_shape=(num_probes,),
            output_grid=(NUM_BEAMS,),
            probes="subset",
            search=SearchSpec(**search),
        )
        settings = ExampleSettings.parse({"accept_db": 0.8, "position_error_m": 1})
        self.task = beam_task(spec, settings, None, probe_beams=probe_beams)
        self.network = build_network(spec)

    def tensors(self, inputs):
        return {name: torch.tensor(x) for name, x in {**inputs, **self.task.tables}.items()}

    def predict(self, inputs):
        size, ports = len(inputs["accept_db"]), self.network.ports
        blank = {port.name: torch.zeros(size, *port.shape) for port in ports}
        with torch.no_grad():
            return {
                k: x.numpy() for k, x in self.network.step(blank | self.tensors(inputs)).items()
            }

    def train(self, rows, num_steps=40):
        rng, optimizer = np.random.default_rng(0), torch.optim.Adam(self.network.parameters(), 0.03)
        for _ in range(num_steps):
            batch = self.task.draw_batch(rows, np.arange(len(rows)), 16, self.predict, rng)
            optimizer.zero_grad()
            self.network.loss(self.tensors(batch)).backward()
            optimizer.step()
        return self

    def score(self, rows):
        sums = score_rows(self.task, rows, self.predict, {}, np.random.default_rng(0), False)
        return sums["model"].means()

    def search(self, power_db):
        known = {"accept_db": np.float32([0.8])}
        return SearchResult.of(run_search(self.predict, lambda _, k: power_db[k], known))


def test_a_search_learns_from_partial_rows_and_only_audits_are_scored():
    rows = log_rows()
    far = np.abs(np.arange(NUM_BEAMS) - rows.values.argmax(axis=1)[:, None]) > 1
    rows.values[far & (np.arange(len(rows)) % 8 > 0)[:, None]] = NOT_MEASURED_DB

    learner = Learner(use=BOTH).train(rows)

    scores = learner.score(log_rows(seed=1))
    assert scores["loss_db"] < 0.5
    assert scores["measurements"] < NUM_BEAMS / 3
    assert learner.score(rows)["rows"] == len(rows) / 8


def test_looking_ahead_beats_holding_the_best_beam():
    test, learner = log_rows(seed=1), Learner(stages="one", use=BOTH, ahead=3).train(log_rows(), 60)
    by_drive = test.values.reshape(-1, 12, NUM_BEAMS)
    held = np.take_along_axis(by_drive[:, 3:], by_drive[:, :-3].argmax(axis=2)[..., None], axis=2)

    scores = learner.score(test)

    assert scores["rows"] == held.size
    assert scores["loss_db"] < 0.5 * np.mean(by_drive[:, 3:].max(axis=2) - held[..., 0])


def test_position_alone_measures_nothing():
    scores = Learner(stages="none", use=("position",)).train(log_rows()).score(log_rows(seed=1))

    assert "measurements" not in scores
    assert scores["top1"] > 0.5


def test_set_b_moves_to_the_beams_that_the_site_uses():
    rows = log_rows()
    rows.values[:, 8:] = -np.inf
    rows = rows.take(rows.values.max(axis=1) > -75)
    learner = Learner(stages="one").train(rows, 80)
    layers = {name: x.detach().numpy() for name, x in learner.network.named_parameters()}

    set_b = learner.task.set_b(layers)

    assert (learner.task.probe_beams < 8).sum() == 2
    assert (set_b < 8).sum() >= 3
    asked = learner.predict({"accept_db": np.zeros(1, np.float32)})["probe_beams"][0, :4]
    assert asked.tolist() == set_b.tolist()


def test_a_given_set_b_is_asked_for_in_its_order():
    learner = Learner(3, np.array([9, 0, 5]), stages="one").train(log_rows(), 3)

    outputs = learner.predict({"accept_db": np.zeros(1, np.float32)})

    assert outputs["probe_beams"][0, : outputs["num_probes"][0]].tolist() == [9, 0, 5]


def test_a_common_offset_changes_only_the_predicted_power():
    learner, power_db = Learner(), log_rows().values[0]

    found, shifted = learner.search(power_db), learner.search(power_db + 100)

    assert (found.beam, found.num_measurements) == (shifted.beam, shifted.num_measurements)
    assert shifted.power_db - found.power_db == pytest.approx(100, abs=0.01)


def test_where_nothing_is_heard_every_beam_is_tried_once():
    found = Learner().search(np.full(NUM_BEAMS, -np.inf, dtype=np.float32))

    assert (found.beam, found.num_measurements, found.power_db) == (-1, NUM_BEAMS, -np.inf)


def test_drives_too_short_to_look_ahead_are_refused():
    with pytest.raises(InputError, match="smaller --ahead"):
        Learner(stages="one", ahead=12).train(log_rows(), 1)


def test_set_b_is_given_in_the_names_of_the_data():
    shape = Dataset(
        kind="power", values=np.zeros((1, 4)), source="", beam_names=tuple("abcd")
    ).shape

    def chosen(names):
        settings = TaskSettings.parse({"probe_beams": names})
        spec, arrays = choose_model(settings.with_defaults(task_defaults(settings, shape)), shape)
        task = beam_task(spec, settings, None, probe_beams=arrays["probe_beams"])
        return task.metadata({})["probe_beams"]

    assert chosen("d,a") == "[3, 0]"
    with pytest.raises(InputError, match="has e, but the beams are a, b, c, d"):
        chosen("a,e")


def test_a_report_has_steps_of_1_db_and_of_2_below_the_strongest():
    settings = ExampleSettings.parse({"power_step_db": 1, "differential_step_db": 2})
    powers = np.float32([[-80.6, -83.2, -np.inf, -85.9], [-np.inf] * 4])

    assert in_report_steps(powers, settings).tolist() == [[-81, -83, -np.inf, -87], [-np.inf] * 4]
