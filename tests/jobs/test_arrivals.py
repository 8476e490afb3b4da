"""Data that keeps arriving, and jobs that repeat on it."""

import json
import shutil
import threading
import time

import numpy as np
import pytest

from fedbeam.settings.commands import AgentSettings
from ue_agent.holdings import Holdings


@pytest.fixture
def inbox(tmp_path, ues):
    (folder := tmp_path / "inbox").mkdir()
    shutil.copy2(ues[0], folder)
    return folder


def hold(folder, **flags):
    return Holdings("ue", AgentSettings.parse({"server": "127.0.0.1:1", "data": folder} | flags))


def test_a_repeating_job_trains_on_new_files_and_never_hands_out_a_worse_model(site, inbox, ues):
    """Its rounds are asynchronous, since their own validation can be that of an earlier model."""
    site.serve()
    kept = site.folder / "kept"
    agent = site.start("agent", "--server", site.address, "--data", inbox, "--out", kept)
    site.await_ues(1)
    earlier = site.outcome(site.submit("--rounds", 1))
    shutil.copy2(ues[1], inbox)
    (inbox / "ue2.npz").write_bytes(ues[2].read_bytes()[:5000])

    # Steps this noisy make the score wander, so that some runs end worse than they began.
    wandering = "--rounds", 4, "--server-optimizer", "adam", "--rate", 0.1, "--asynchronous"
    job = site.outcome(job_id := site.submit("--repeat", 11, "--every-s", 0.05, *wandering))

    folders = [site.folder / "jobs" / job_id / f"run-{n}" for n in range(1, 12)]
    runs = [json.loads((folder / "summary.json").read_text()) for folder in folders]
    before = json.loads((site.folder / "jobs" / earlier.id / "run-1/summary.json").read_text())
    assert runs[0]["data_bytes"] == pytest.approx(2 * before["data_bytes"], rel=0.1)
    assert "Skipping" in agent.log
    assert 1 < job.accepted_run < 11
    standing = runs[0]
    for run in runs[1:]:
        assert run["accepted"] == (run["compared"]["new"] >= run["compared"]["standing"])
        assert run["untrained"]["gain"] == pytest.approx(run["compared"]["standing"])
        standing = run if run["accepted"] else standing
    fetched = site.job("fetch", job_id, "--out", site.folder / "fetched")
    assert job.accepted_run == fetched["run"] == standing["run"]
    assert (kept / "model.onnx").read_bytes() == (site.folder / "fetched/model.onnx").read_bytes()
    assert site.job("fetch", job_id, "--run", 2, "--out", site.folder / "second")["run"] == 2


def test_a_half_written_file_is_read_once_it_is_whole_and_moves_no_row(inbox, ues):
    (inbox / "a.npz").write_bytes(ues[1].read_bytes()[:5000])
    holdings = hold(inbox)
    before = holdings.rows

    shutil.copy2(ues[1], inbox / "a.npz")
    after = holdings.refresh()

    assert (len(before), len(after)) == (500, 1000)
    np.testing.assert_array_equal(after.columns["split"][500:], before.columns["split"])


def test_a_file_of_other_data_or_the_loss_of_all_files_harms_nothing(inbox, ues):
    holdings = hold(inbox)
    np.savez(inbox / "a.npz", h=np.ones((40, 8), dtype=complex))
    shutil.copy2(ues[1], inbox)
    assert len(holdings.refresh()) == 1000

    shutil.rmtree(inbox)
    assert len(holdings.refresh()) == 1000


def test_a_table_that_is_still_growing_is_skipped(tmp_path):
    rows = [",".join(map(str, row)) + "\n" for row in np.random.default_rng(0).random((900, 8))]
    (tmp_path / "a.csv").write_text("".join(rows[:100]))
    holdings, done = hold(tmp_path, power_unit="linear"), threading.Event()

    def log_slowly():
        with (tmp_path / "b.csv").open("a", buffering=1) as file:
            while not done.is_set():
                file.write(rows.pop())
                time.sleep(0.02)

    (tmp_path / "b.csv").write_text("".join(rows[100:150]))
    (writer := threading.Thread(target=log_slowly)).start()
    meanwhile = len(holdings.refresh())
    done.set()
    writer.join()

    assert meanwhile == 100
    assert len(holdings.refresh()) == 150 + 900 - len(rows)
