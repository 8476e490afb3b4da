"""A job server's search for harmful updates, on a fake clock but with its real child process."""

import json

import numpy as np
import pytest
from job_cell import SHAPE
from toy_federation import BUNDLE, FIRST, SIZE, Network, toy_rounds, toy_settings, toy_ues

from bs_server.fleet.fleet import Fleet
from bs_server.jobs.harm import HarmSearch
from bs_server.jobs.reference import ConfinedReference
from bs_server.jobs.runs import owners_copy
from fedbeam.data.dataset import Dataset
from fedbeam.errors import InputError
from fedbeam.federation.server import Server
from fedbeam.jobs.calls import Call
from fedbeam.learning.model import Model
from fedbeam.settings.training import UeSettings


class JobServer:
    """Runs one job after another on five UEs, of which ue2 may flip its sign."""

    def __init__(self, validation):
        self.network = Network()
        self.fleet = Fleet(self.network, self.network.clock)
        settings = toy_settings(validation=validation)
        self._server = Server("root", settings, self.fleet.gate, clock=self.network.clock)
        self.fleet.watch(self._server, None, is_root=True)
        self.search = HarmSearch(settings)

    def run(self, sign):
        ues = toy_ues(5)
        ues[2].scale_gradient(sign)
        for ue in ues:
            self.network.join(ue)
        with (
            self._server.for_job(toy_settings(ues=5, rounds=10), self.fleet.gate) as server,
            self.search.during(Call("ticket", "abc", "alice", SHAPE, 1), server),
        ):
            list(toy_rounds(server))
        for ue in ues:
            self.network.cut(ue)
        self.fleet.gate.receive(0)

    def set_aside(self):
        return [
            each.text for each in self.fleet.status("", {}).troubles if each.kind == "set_aside"
        ]


@pytest.fixture
def held(tmp_path, monkeypatch):
    """No file can hold images as small as the toy model's."""
    images = np.uint8([[ue.centre, ue.curvature] for ue in toy_ues(5)]).reshape(-1, 2, 1, SIZE)
    columns = {"split": np.ones(5, int), "label": np.zeros(5, int)}
    rows = Dataset(kind="image", values=images, source="", columns=columns)
    monkeypatch.setattr("bs_server.jobs.harm.read_part", lambda *_: rows)
    return tmp_path


def test_a_finding_outlasts_its_run_until_a_clean_run_or_a_readmission(held):
    server = JobServer(held)

    server.run(sign=-1)
    (text,) = server.set_aside()
    assert text.startswith("ue2 has been set aside. In run 1 of job abc, its updates")

    server.run(sign=1)
    assert server.set_aside() == []

    server.fleet.incidents.note_of_sum("set_aside", "ue0&ue1", "It did harm.")
    server.fleet.set_excluded(["ue0"], False, "alice")
    assert server.set_aside() == []


def test_a_job_for_other_data_runs_with_no_search(tmp_path, caplog):
    np.savez(tmp_path / "powers.npz", power_db=np.random.default_rng(0).normal(size=(20, 8)))
    server = JobServer(tmp_path / "powers.npz")

    server.run(sign=-1)
    server.run(sign=-1)

    assert server.set_aside() == []
    assert caplog.text.count("Job abc has no search for harmful updates") == 1


def test_a_file_that_does_not_exist_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        JobServer(tmp_path / "absent.npz")


def test_a_model_that_fails_on_the_rows_ends_only_the_search(caplog):
    with ConfinedReference(Model(BUNDLE, UeSettings()), rows=None) as reference:
        assert np.isnan([reference(FIRST)[0], reference(FIRST)[0]]).all()

    assert caplog.text.count("The model failed on --validation") == 1


def test_a_jobs_owner_does_not_learn_who_was_set_aside(tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"set_aside": ["ue0&ue1&ue2"]}))

    assert json.loads(dict(owners_copy(tmp_path))["summary.json"]) == {"set_aside": ["unnamed 1"]}
