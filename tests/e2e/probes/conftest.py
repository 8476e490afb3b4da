import numpy as np
import pytest
from support import TRAIN, fedbeam_json

from fedbeam.run.train import train
from fedbeam.settings.commands import TrainSettings


@pytest.fixture(scope="session")
def learned(sample, tmp_path_factory):
    """The README's example, with default settings: its folder and its summary."""
    out = tmp_path_factory.mktemp("learned")
    return out, fedbeam_json(*TRAIN, "--data", sample, "--probes", 8, "--in-process", "--out", out)


@pytest.fixture(scope="session")
def powers_db(channels):
    """All 64 beams over a floor, as a receiver's sweep would give them."""
    power = np.abs(np.fft.fft(channels)) ** 2
    return (10 * np.log10(power / power.max(axis=1, keepdims=True) + 1e-3) - 70).astype(np.float32)


@pytest.fixture(scope="session")
def quick_run(tmp_path_factory):
    """Train briefly on some arrays. Returns the run's folder, its summary and its data file."""

    def run(arrays, **flags):
        folder = tmp_path_factory.mktemp("quick")
        np.savez(folder / "data.npz", **arrays)
        usual = {
            "in_process": True,
            "ues": 2,
            "rounds": 60,
            "report": False,
            "min_deadline_s": 60,
            "out": folder / "run",
        }
        summary = train(TrainSettings.parse(usual | {"data": folder / "data.npz"} | flags))
        return folder / "run", summary, folder / "data.npz"

    return run


@pytest.fixture(scope="session")
def measured(quick_run, powers_db):
    return quick_run({"power": powers_db}, power_unit="db", rounds=150)
