"""A simulation on several cores: the same model as on one, and workers that end with the run."""

import re
import sys

import pytest
from services import is_alive, until
from support import TRAIN

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")

# It forks at once, and lets each UE say if it is in a worker.
_WITNESS = """
import logging, os
import fedbeam
from fedbeam.simulation import cores

cores.FORK_AFTER_S, PARENT = 0, os.getpid()

class Witness(fedbeam.UpdateTransform):
    options = {"fail_at": 0}

    def transform(self, update, turn):
        if os.getpid() != PARENT and turn.round_key == (2,):
            logging.getLogger("fedbeam").warning("In worker %d.", os.getpid())
        if os.getpid() != PARENT and turn.round_key == (self.options["fail_at"],):
            raise KeyError("in a worker")
        return update
"""


@pytest.fixture
def simulate(small_cell, tmp_path):
    (witness := tmp_path / "witness.py").write_text(_WITNESS)
    # One bit brings error feedback, which is state that each UE must keep in its own process.
    flags = "--in-process", "--bits", 1, "--transforms", f"{witness}:Witness"
    return *TRAIN, "--data", small_cell, *flags


def test_the_number_of_cores_changes_neither_the_model_nor_the_bytes(simulate, start, tmp_path):
    one, three = (
        start(*simulate, "--rounds", 9, "--cores", count, "--out", tmp_path / str(count), "--json")
        for count in (1, 3)
    )
    alone, spread = one.result(), three.result()

    assert [len(set(re.findall(r"In worker \d+", run.log))) for run in (one, three)] == [0, 2]
    for key in ("parameters_sha256", "uplink_bytes", "downlink_bytes", "test"):
        assert spread[key] == alone[key]


def test_a_plug_ins_error_in_a_worker_names_its_line(simulate, start, tmp_path):
    run = start(*simulate, "--cores", 2, "--options", "fail_at=3", "--out", tmp_path / "run")

    run.result(status=2)
    assert "witness.py, line 15, in transform: KeyError" in run.log


@pytest.mark.parametrize("victim", ["a worker", "the command"])
def test_no_process_outlives_a_killed_one(simulate, start, tmp_path, victim):
    run = start(*simulate, "--cores", 3, "--rounds", 10**8, "--out", tmp_path / "run")
    run.says("In worker")
    first, second = run.process.children()

    if victim == "a worker":
        first.kill()
        run.result(status=1)
        assert "A process of simulated UEs has died" in run.log
    else:
        run.process.kill()
    until(lambda: not is_alive(first) and not is_alive(second), "the workers to end")
