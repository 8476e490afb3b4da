"""What a job server says when a new model is worse than the one that the UEs hold."""

import pytest
from job_cell import REJECT

from bs_server.jobs.status import setback_troubles


def troubles(cell, job_id, caller="alice"):
    job = cell.store[job_id]
    return [each.text for each in setback_troubles(job, cell.deployment.setback(job), caller, "")]


@pytest.mark.parametrize(("score", "is_trouble"), [(0.62, True), (0.77, False)])
def test_a_rejection_is_told_until_a_run_is_accepted(cell, caplog, score, is_trouble):
    caplog.set_level("INFO")
    cell.script, cell.test_score = [None, REJECT], score
    job = cell.submit(repeat=9, max_drop=0.05)
    cell.wait(2)
    cell.restart()

    said = f"Run 2 was rejected: it scores {score:.3f} against 0.780 for the standing model."
    assert str(cell.deployment.setback(cell.store[job])) == said
    assert said in caplog.text
    assert [said in text for text in troubles(cell, job)] == [True] * is_trouble
    assert not any("scores" in text for text in troubles(cell, job, "bob"))

    cell.wait(20)
    assert cell.store[job].setback is None


@pytest.mark.parametrize("cure", [("roll_back",), ("pin", 0)])
def test_replacing_another_jobs_better_model_is_a_trouble_until_the_owner_decides(cell, cure):
    better = cell.submit()
    cell.wait()
    cell.test_score = 0.59
    worse = cell.submit(max_drop=0.05)
    cell.wait()

    (text,) = troubles(cell, worse)
    assert text.endswith(f"replaced a better model of job {better}: it scores 0.590 against 0.780.")

    cell.change(cure[0], worse, *cure[1:])
    assert troubles(cell, worse) == []
