"""The scheduler's decisions, on a fake clock and with runs whose outcomes are scripted."""

import errno
import itertools

import pytest
from job_cell import SHAPE, UE

from bs_server.jobs import store as store_module
from bs_server.jobs.runs import num_excused
from bs_server.jobs.scheduler import LONGEST_PAUSE_S, REDIAL_S, retrying
from bs_server.jobs.store import JobStore
from fedbeam.errors import (
    DivergedError,
    FedbeamError,
    InputError,
    QuorumLostError,
    TransientError,
)
from fedbeam.jobs.calls import Fleet, UeProfile
from fedbeam.wire.serialization import read_shape
from fedbeam.wire.v1.federation_pb2 import Shape

OTHER_SHAPE = read_shape(Shape(kind="power", row_shape=[8]))
DAY_S = 86400


@pytest.fixture
def full_disk(monkeypatch):
    def refuse(path, content):
        raise TransientError(f"{path} cannot be written: No space left on device.")

    return lambda *_: monkeypatch.setattr(store_module, "write_whole", refuse)


def test_the_oldest_job_that_has_its_ues_runs_first(cell):
    short, first, second = cell.submit(ues=5), cell.submit(), cell.submit(ues=2)
    cell.wait(5)

    assert cell.ran("job") == [first, second]
    assert cell.ran("ues") == [4, 2]
    assert cell.store[short].state == "queued"
    assert "It needs 5 UEs" in cell.store[short].reason


def test_only_ues_that_list_the_submitter_and_whose_data_fits_count(cell):
    bobs = frozenset({"bob"})
    cell.fleet += Fleet({UeProfile(SHAPE, bobs): 2, UeProfile(OTHER_SHAPE, bobs): 1})
    listed, unlisted = cell.submit("bob"), cell.submit("mallory", participants=1)
    cell.wait(60)
    assert cell.store[unlisted].state == "queued"
    cell.wait(3)

    assert (cell.ran("job"), cell.ran("ues")) == ([listed], [2])
    assert cell.store[unlisted].state == "failed"
    assert (
        "6 of the 7 connected fits. --submitters lists mallory on 0" in cell.store[unlisted].reason
    )


def test_a_repeating_job_pauses_between_its_runs(cell):
    job = cell.submit(repeat=3, every_s=DAY_S)
    cell.wait(5 * DAY_S, step_s=3600)

    assert [round(at - 1000) for at in cell.ran("at")] == [0, DAY_S, 2 * DAY_S]
    assert (cell.store[job].state, cell.store[job].accepted_run) == ("done", 3)


@pytest.mark.parametrize(
    "error",
    [QuorumLostError("no ue7"), TransientError("full"), OSError(errno.ENOSPC, "full")],
    ids=repr,
)
def test_a_passing_failure_costs_a_repeating_job_no_run(cell, error):
    cell.script = [None, error]
    job = cell.submit(repeat=3)
    cell.wait(2)
    assert (cell.store[job].state, cell.store[job].runs) == ("queued", 1)
    assert "tried again" in cell.store[job].reason
    assert "ue7" not in cell.store[job].reason
    cell.wait(5)

    assert (cell.store[job].state, cell.store[job].runs, cell.store[job].reason) == ("done", 3, "")


@pytest.mark.parametrize(
    "error",
    [DivergedError("x"), InputError("x"), FedbeamError("x"), FileNotFoundError(), KeyError()],
    ids=repr,
)
def test_a_lasting_failure_ends_a_job_also_across_a_restart(cell, error):
    cell.script = [error]
    job = cell.submit(repeat=3)
    cell.wait(100)
    told = cell.store[job]
    cell.restart()
    cell.wait(100)

    assert (told.state, len(cell.attempts)) == ("failed", 1)
    assert cell.store[job] == told


def test_pauses_double_up_to_a_limit_and_let_other_jobs_run(cell):
    cell.script = [TransientError("full")] * 13
    cell.submit()
    cell.wait(5000)
    pauses = [round(b - a) for a, b in itertools.pairwise(cell.ran("at"))]
    assert pauses == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, *[LONGEST_PAUSE_S] * 3]

    cell.script, cell.attempts = [TransientError("full")] * 2, []
    failing, other = cell.submit(), cell.submit()
    cell.wait(10)
    assert cell.ran("job") == [failing, failing, other, failing]


def test_progress_makes_the_pause_short_again(cell):
    def advance_and_fail(on_round):
        on_round({"round": 2})
        raise QuorumLostError

    cell.script = [*[QuorumLostError()] * 4, advance_and_fail]
    cell.submit()
    cell.wait(100)

    assert [round(b - a) for a, b in itertools.pairwise(cell.ran("at"))] == [1, 2, 4, 8, 1]


def test_a_run_sits_out_a_long_outage_and_resumes_with_a_quorum(cell):
    def outage(_):
        cell.fleet = Fleet()
        raise QuorumLostError

    cell.script = [outage]
    job, behind = cell.submit(), cell.submit(repeat=2)
    cell.wait(DAY_S, step_s=60)
    cell.fleet = Fleet({UE: 1})
    cell.wait(1)
    assert cell.store[job].state == "queued"
    cell.fleet = Fleet({UE: 2})
    cell.wait(5)

    assert [cell.store[each].state for each in (job, behind)] == ["done", "done"]
    assert [each["ues"] for each in cell.attempts if each["job"] == job] == [4, 4]


@pytest.mark.parametrize("cause", ["outage", "restart"])
def test_a_new_run_does_not_start_with_the_first_ue_that_is_back(cell, cause):
    cell.submit(repeat=2, every_s=5)
    cell.wait(1)
    cell.fleet = Fleet()
    cell.wait(100) if cause == "outage" else cell.restart()
    cell.fleet = Fleet({UE: 1})
    cell.wait(REDIAL_S - 2)
    cell.fleet = Fleet({UE: 3})
    cell.wait(5)

    assert cell.ran("ues") == [4, 3]


@pytest.mark.parametrize(("earlier_runs", "state"), [(0, "failed"), (1, "done")])
def test_ues_that_cannot_run_a_model_fail_it_only_if_it_has_never_run(cell, earlier_runs, state):
    def three_fail(_):
        cell.fleet = Fleet({UE: 1, UeProfile(SHAPE, UE.submitters, cell.call.ticket, "Crash."): 3})

    cell.script = [*[None] * earlier_runs, three_fail]
    job = cell.submit(repeat=2)
    cell.wait(earlier_runs + 1)
    assert "3 of 4 UEs cannot run it. Crash." in cell.store[job].reason
    cell.wait(5)

    assert cell.store[job].state == state


def test_a_job_is_not_called_failed_until_that_is_on_disk(cell, full_disk, monkeypatch):
    def fill_the_disk_and_diverge(_):
        full_disk()
        raise DivergedError("Diverged.")

    cell.script = [fill_the_disk_and_diverge, DivergedError("Diverged.")]
    job = cell.submit()
    cell.wait(100)
    assert cell.store[job].state == JobStore(cell.folder)[job].state == "queued"
    assert "No space left" in cell.store[job].reason
    monkeypatch.undo()
    cell.wait(100)

    assert cell.store[job].state == JobStore(cell.folder)[job].state == "failed"


def test_a_run_that_could_not_be_recorded_is_counted_once(cell, full_disk, monkeypatch):
    cell.script = [full_disk]
    job = cell.submit()
    cell.wait(10)
    assert (cell.store[job].state, cell.store[job].runs) == ("queued", 0)
    monkeypatch.undo()
    cell.wait(100)

    assert (cell.store[job].state, cell.store[job].runs) == ("done", 1)


def test_a_restart_shows_the_round_that_a_job_had_reached(cell):
    def train_until_killed(on_round):
        for number in range(2, 8):
            cell.now += 3
            on_round({"round": number})
        raise KeyboardInterrupt

    cell.script = [train_until_killed]
    job = cell.submit()
    with pytest.raises(KeyboardInterrupt):
        cell.wait()
    cell.restart()

    assert (cell.store[job].state, cell.store[job].last_round) == ("queued", {"round": 7})


def test_a_job_that_is_cancelled_in_its_run_stays_cancelled(cell):
    job = cell.submit(repeat=3)
    cell.script = [lambda _: cell.store.update(job, state="cancelled")]
    cell.wait(10)

    assert (cell.store[job].state, cell.store[job].runs, len(cell.attempts)) == ("cancelled", 0, 1)


def test_a_cancelled_job_is_retried_from_its_checkpoint_and_a_failed_one_anew(cell):
    job = cell.submit(repeat=3)
    cell.script = [None, lambda _: cell.store.update(job, state="cancelled"), DivergedError("x")]
    checkpoint = cell.folder / job / "run-2/checkpoint"

    for state in ("cancelled", "failed"):
        cell.wait(5)
        assert (cell.store[job].state, cell.store[job].runs) == (state, 1)
        checkpoint.touch()
        cell.store.amend(job, **retrying(cell.store[job], cell.now))
        cell.restart()
        cell.wait(REDIAL_S + 5)
        assert checkpoint.exists() == (state == "cancelled")

    assert (cell.store[job].state, cell.store[job].runs) == ("done", 3)
    assert cell.store[job].num_restarts == 1
    with pytest.raises(InputError, match="is done"):
        retrying(cell.store[job], cell.now)


def test_a_failure_stays_counted_when_its_job_is_retried(cell):
    cell.script = [DivergedError("x"), TransientError("full")]
    job = cell.submit()
    cell.wait()
    cell.store.amend(job, **retrying(cell.store[job], cell.now))
    cell.wait(5)

    assert (cell.store[job].state, cell.scheduler.num_failures) == ("done", 1)


@pytest.mark.parametrize(
    ("given", "num_here", "num_awaited"),
    [({}, 9, 8), ({}, 7, 7), ({}, 2, 4), ({"ues": 8}, 7, 8)],
)
def test_a_run_waits_for_no_ue_that_has_gone_if_it_has_a_quorum(cell, given, num_here, num_awaited):
    call, settings = cell.plan(job := cell.store[cell.submit(**given)])

    excused = num_excused(job, call, settings.of(settings, ues=8), Fleet({UE: num_here}))

    assert 8 - excused == num_awaited
