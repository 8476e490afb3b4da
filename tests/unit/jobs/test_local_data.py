"""What an agent makes of the files that arrive in its folder."""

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


def held(folder, **flags):
    return LocalDataset(
        "ue", AgentSettings.parse({"server": "127.0.0.1:1", "data": folder} | flags)
    )


def test_a_half_written_file_is_read_once_it_is_whole_and_moves_no_row(inbox, ues):
    (inbox / "a.npz").write_bytes(ues[1].read_bytes()[:5000])
    data = held(inbox)
    before = data.rows

    shutil.copy2(ues[1], inbox / "a.npz")
    after = data.refresh()

    assert (len(before), len(after)) == (500, 1000)
    np.testing.assert_array_equal(after.columns["split"][500:], before.columns["split"])


def test_a_file_of_other_data_or_the_loss_of_all_files_harms_nothing(inbox, ues):
    data = held(inbox)
    np.savez(inbox / "a.npz", h=np.ones((40, 8), dtype=complex))
    shutil.copy2(ues[1], inbox)
    assert len(data.refresh()) == 1000

    shutil.rmtree(inbox)
    assert len(data.refresh()) == 1000


def test_a_table_that_is_still_growing_is_skipped(tmp_path, monkeypatch):
    rows = [",".join(map(str, row)) + "\n" for row in np.random.default_rng(0).random((900, 8))]
    (tmp_path / "a.csv").write_text("".join(rows[:100]))
    data = held(tmp_path, power_unit="linear")
    (tmp_path / "b.csv").write_text("".join(rows[100:150]))

    with monkeypatch.context() as patch:  # The file grows while the agent watches it.
        patch.setattr("time.sleep", lambda _: (tmp_path / "b.csv").write_text("".join(rows[100:])))
        assert len(data.refresh()) == 100
    assert len(data.refresh()) == 900
