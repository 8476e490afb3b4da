"""Data that keeps arriving, and jobs that repeat on it."""

import json
import shutil

import numpy as np
import pytest

from fedbeam.settings.commands import AgentSettings
from ue_agent import local_data
from ue_agent.local_data import LocalDataset


@pytest.fixture(autouse=True)
def no_watching(monkeypatch):
    """No file grows unless a test makes it, so there is nothing to wait for."""
    monkeypatch.setattr(local_data, "_STEADY_S", 0)


@pytest.fixture
def inbox(tmp_path, ues):
    (folder := tmp_path / "inbox").mkdir()
    shutil.copy2(ues[0], folder)
    return folder


def hold(folder, **flags):
    return LocalDataset(
        "ue", AgentSettings.parse({"server": "127.0.0.1:1", "data": folder} | flags)
    )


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


def test_a_half_written_file_is_read_once_it_is_whole_and_moves_no_row(inbox, ues):
    (inbox / "a.npz").write_bytes(ues[1].read_bytes()[:5000])
    data = hold(inbox)
    before = data.rows

    shutil.copy2(ues[1], inbox / "a.npz")
    after = data.refresh()

    assert (len(before), len(after)) == (500, 1000)
    np.testing.assert_array_equal(after.columns["split"][500:], before.columns["split"])


def test_a_file_of_other_data_or_the_loss_of_all_files_harms_nothing(inbox, ues):
    data = hold(inbox)
    np.savez(inbox / "a.npz", h=np.ones((40, 8), dtype=complex))
    shutil.copy2(ues[1], inbox)
    assert len(data.refresh()) == 1000

    shutil.rmtree(inbox)
    assert len(data.refresh()) == 1000


def test_a_table_that_is_still_growing_is_skipped(tmp_path, monkeypatch):
    rows = [",".join(map(str, row)) + "\n" for row in np.random.default_rng(0).random((900, 8))]
    (tmp_path / "a.csv").write_text("".join(rows[:100]))
    data = hold(tmp_path, power_unit="linear")
    (tmp_path / "b.csv").write_text("".join(rows[100:150]))

    with monkeypatch.context() as patch:  # The file grows while the agent watches it.
        patch.setattr("time.sleep", lambda _: (tmp_path / "b.csv").write_text("".join(rows[100:])))
        assert len(data.refresh()) == 100
    assert len(data.refresh()) == 900
