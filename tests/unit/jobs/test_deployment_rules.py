"""Which models the UEs should hold, and which old runs a server deletes."""

import json

import pytest
from job_cell import REJECT, TEAMS

from bs_server.jobs import deployment
from bs_server.jobs.deployment import canary_ues
from bs_server.jobs.retention import delete_old_runs
from fedbeam.errors import DivergedError, InputError


def runs_by_team(cell):
    """Return the run that each team's members hold, in ascending order."""
    held = [{cell.held_by(name)[0].run for name in team} for team in TEAMS]
    return sorted(run for (run,) in held)


def tidy(cell, num_kept):
    delete_old_runs(cell.store, cell.deployment, num_kept)
    return {
        job.id: sorted(int(path.name[4:]) for path in (cell.folder / job.id).glob("run-*"))
        for job in cell.store.all()
    }


def test_a_pin_holds_against_later_runs_and_jobs_and_across_a_restart(cell):
    job = cell.submit(repeat=4)
    cell.script = [None, REJECT]
    cell.wait(3)
    with pytest.raises(InputError, match="was worse"):
        cell.change("pin", job, 2)
    cell.change("pin", job, 1)
    cell.wait(1)
    later = cell.submit()
    cell.restart()
    cell.wait(20)

    assert cell.held_by() == [(job, 1)]
    with pytest.raises(InputError, match="pinned to run 1"):
        cell.change("roll_back", job)
    cell.change("unpin", job)
    assert cell.held_by() == [(later, 1)]


def test_a_rollback_passes_over_rejected_runs_and_the_next_run_starts_from_it(cell):
    job = cell.submit(repeat=4)
    cell.script = [None, REJECT]
    cell.wait(3)

    cell.change("roll_back", job)

    assert cell.held_by() == [(job, 1)]
    with pytest.raises(InputError, match="no earlier model"):
        cell.change("roll_back", job)
    cell.wait(1)
    assert (cell.ran("start"), cell.held_by()) == ([0, 1, 1, 1], [(job, 4)])


def test_a_run_that_began_from_a_withdrawn_model_begins_anew(cell):
    job = cell.submit(repeat=3)
    cell.script = [None, None, lambda _: cell.change("roll_back", job)]
    cell.wait(5)

    assert cell.ran("start") == [0, 1, 2, 1]
    assert (cell.store[job].state, cell.held_by()) == ("done", [(job, 3)])


def test_rolling_back_a_single_job_brings_back_its_owners_earlier_one(cell):
    first, bobs, second = cell.submit(), cell.submit("bob", ues=9), cell.submit()
    cell.wait(3)
    assert cell.held_by() == [(second, 1)]

    cell.change("roll_back", second)

    assert (cell.held_by(), cell.held_by(submitter="bob")) == ([(first, 1)], [])
    with pytest.raises(InputError, match="no model"):
        cell.change("roll_back", bobs)


@pytest.mark.parametrize(("action", "runs"), [("promote", [2] * 4), ("roll_back", [1] * 4)])
def test_a_canary_goes_to_whole_teams_until_the_operator_decides(cell, action, runs):
    job = cell.submit(repeat=2, canary_share=0.25)
    cell.wait(1)
    assert runs_by_team(cell) == [1] * 4
    cell.wait(1)
    cell.restart()
    assert runs_by_team(cell) == [1, 1, 1, 2]
    assert cell.held_by("a newcomer") == [(job, 1)]

    cell.change(action, job)

    assert (runs_by_team(cell), cell.store[job].accepted_run) == (runs, runs[0])
    with pytest.raises(InputError, match="no canary"):
        cell.change("promote", job)


def test_the_others_keep_the_earlier_jobs_model_beside_a_single_jobs_canary(cell):
    first, second = cell.submit(), cell.submit(canary_share=0.5)
    cell.wait(2)

    jobs = [cell.held_by(team[0])[0].job for team in TEAMS]

    assert (jobs.count(first), jobs.count(second)) == (2, 2)


@pytest.mark.parametrize(("num_teams", "share", "count"), [(4, 0.01, 1), (4, 0.99, 3), (1, 0.5, 1)])
def test_a_canary_has_a_team_and_leaves_one(num_teams, share, count):
    assert len(canary_ues(TEAMS[:num_teams], share)) == 3 * count


def test_a_job_of_format_1_has_its_accepted_model_deployed(cell):
    job = cell.submit()
    cell.wait(1)
    stored = json.loads((record := cell.folder / job / "job.json").read_text())
    del stored["deployed"]
    record.write_text(json.dumps(stored | {"format_version": 1}))
    cell.restart()

    assert cell.held_by() == [(job, 1)]


def test_old_runs_go_but_none_that_is_in_use_or_would_be_after_a_rollback(cell):
    job = cell.submit(repeat=9)
    cell.script = [None] * 5 + [REJECT] * 3
    cell.wait(8)
    cell.change("pin", job, 2)
    (cell.folder / job / "run-9").mkdir()

    assert tidy(cell, 1) == {job: [2, 4, 5, 8, 9]}
    with pytest.raises(InputError, match="has been deleted"):
        cell.change("pin", job, 3)
    cell.change("unpin", job)
    cell.change("roll_back", job)
    assert cell.held_by() == [(job, 4)]


def test_jobs_that_are_over_go_with_their_last_run_and_each_owner_counts_alone(cell):
    waiting = cell.submit("bob", repeat=2)
    *_, fallback, in_use = (cell.submit() for _ in range(5))
    cell.wait(5)
    failed = cell.submit()
    cell.script = [DivergedError("x")]
    cell.wait(1)

    assert tidy(cell, 1) == {waiting: [], fallback: [1], in_use: [1], failed: [1]}
    assert len(list(cell.folder.iterdir())) == 4


def test_a_long_job_keeps_a_bounded_number_of_runs_and_a_bounded_record(cell, monkeypatch):
    monkeypatch.setattr(deployment, "MAX_ROLLBACKS", 5)
    job, sizes = cell.submit(repeat=1000), []
    for _ in range(2):
        for _ in range(15):
            cell.wait(1)
            kept = tidy(cell, 3)[job]
        sizes.append((cell.folder / job / "job.json").stat().st_size)

    assert kept == [28, 29, 30]
    assert sizes[1] < 1.05 * sizes[0]


def fail_a_job(cell):
    cell.submit()
    cell.script = [DivergedError("x")]
    cell.wait(1)


def test_the_newest_model_stays_while_a_pin_holds_it_back(cell):
    pinned = cell.submit(repeat=2)
    cell.wait(2)
    cell.change("pin", pinned, 2)
    newest = cell.submit()
    cell.wait(1)
    fail_a_job(cell)

    tidy(cell, 1)
    cell.change("unpin", pinned)

    assert cell.held_by() == [(newest, 1)]


def test_a_job_that_stays_keeps_the_model_that_rollbacks_would_reach(cell):
    first = cell.submit(repeat=2, canary_share=0.25)
    cell.wait(2)
    second = cell.submit(repeat=2)
    cell.wait(2)

    kept = tidy(cell, 3)
    cell.change("roll_back", second)
    cell.change("roll_back", second)

    assert cell.held_by("a newcomer") == [(first, 1)]
    assert 1 in kept[first]


def test_a_pinned_run_stays_even_if_its_jobs_bundle_cannot_be_read(cell):
    job = cell.submit()
    cell.wait(1)
    cell.change("pin", job, 1)
    fail_a_job(cell)
    (cell.folder / job / "model.bundle").write_text("damaged")
    cell.restart()

    assert tidy(cell, 1).get(job) == [1]


def test_only_the_runs_that_ues_use_are_current(cell):
    def current():
        return [cell.deployment.current_runs(job) for job in cell.store.all()]

    first = cell.submit(repeat=9, every_s=1000)
    cell.wait()
    second = cell.submit(repeat=2)
    cell.wait(2)
    assert current() == [[], [2]]

    cell.submit(canary_share=0.25)
    cell.wait()
    assert current() == [[], [2], [1]]
    everything = {each.model for each in cell.deployment.releases}
    assert [bool(r.only_ues) for r in cell.deployment.releases.foremost(everything)] == [True]

    cell.change("pin", second, 1)
    assert current() == [[], [1], []]
    assert (first, 1) in cell.held_by()
