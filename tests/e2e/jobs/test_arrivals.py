"""Data that keeps arriving, and jobs that repeat on it."""

import json
import shutil

import pytest


@pytest.fixture
def inbox(tmp_path, ues):
    (folder := tmp_path / "inbox").mkdir()
    shutil.copy2(ues[0], folder)
    return folder


def test_a_repeating_job_trains_on_new_files_and_never_hands_out_a_worse_model(site, inbox, ues):
    """Its rounds are asynchronous, since their own validation can be that of an earlier model."""
    site.serve()
    kept = site.folder / "kept"
    agent = site.start("agent", "--server", site.address, "--data", inbox, "--out", kept)
    site.await_ues(1)
    before = site.summary(site.submit(rounds=1))
    shutil.copy2(ues[1], inbox)
    (inbox / "ue2.npz").write_bytes(ues[2].read_bytes()[:5000])

    # Steps this noisy make the score wander, so that some runs end worse than they began.
    wandering = {"rounds": 4, "server_optimizer": "adam", "rate": 0.1, "asynchronous": True}
    job_id = site.submit(repeat=100, every_s=0.05, **wandering)
    next(job for job in site.operator.watch(job_id) if job.runs > job.accepted_run)
    job = site.operator.cancel(job_id)

    folders = [site.folder / "jobs" / job_id / f"run-{n + 1}" for n in range(job.runs)]
    runs = [json.loads((folder / "summary.json").read_text()) for folder in folders]
    assert runs[0]["data_bytes"] == pytest.approx(2 * before["data_bytes"], rel=0.1)
    assert "Skipping" in agent.log
    standing = runs[0]
    for run in runs[1:]:
        assert run["accepted"] == (run["compared"]["new"] >= run["compared"]["standing"])
        assert run["untrained"]["gain"] == pytest.approx(run["compared"]["standing"])
        standing = run if run["accepted"] else standing
    fetched = site.job("fetch", job_id, "--out", site.folder / "fetched")
    assert job.accepted_run == fetched["run"] == standing["run"]
    assert (kept / "model.onnx").read_bytes() == (site.folder / "fetched/model.onnx").read_bytes()
    site.operator.fetch(job_id, 2, site.folder / "second")
    assert '"run": 2' in (site.folder / "second/summary.json").read_text()


def test_a_ue_that_cannot_write_its_files_fails_no_job(site, ues):
    site.serve()
    job_id = site.submit(data=ues[0], rounds=3, keep=0.5)
    (obstacle := site.folder / "kept/jobs" / job_id).parent.mkdir(parents=True)
    obstacle.touch()
    agent = site.start(
        "agent", "--server", site.address, "--data", ues[0], "--out", site.folder / "kept"
    )

    agent.says("cannot be written.* will be tried again")
    obstacle.unlink()

    assert site.summary(job_id)["rounds"] == 3
    assert (obstacle / "model.onnx").exists()
