import functools

import numpy as np
import pytest

from fedbeam.run.train import train
from fedbeam.settings.commands import TrainSettings

_FLAGS = {
    "beamspace": {},
    "probe": {"probes": 4, "phase_bits": 2},
    "measured": {"probes": 8, "power_unit": "db"},
    "mlp": {"model": "mlp"},
    "flhb": {"model": "flhb", "rounds": 8},
}


@pytest.fixture(scope="session")
def channels(small_cell):
    return np.load(small_cell)["h"]


@pytest.fixture(scope="session")
def run_of(small_cell, channels, tmp_path_factory):
    """Return the folder of a short run of a built-in model; `measured` learns from beam powers."""
    home = tmp_path_factory.mktemp("handsets")
    np.save(home / "powers.npy", 20 * np.log10(np.abs(np.fft.fft(channels))))

    @functools.cache
    def trained(name):
        data = home / "powers.npy" if name == "measured" else small_cell
        flags = {
            "data": data,
            "out": home / name,
            "in_process": True,
            "rounds": 60,
            "report": False,
        }
        train(TrainSettings.parse(flags | _FLAGS[name]))
        return home / name

    return trained


@pytest.fixture(scope="session")
def rows_for(channels):
    """Return 301 rows of a model's own input. Rows 0 to 2 hold no signal, a NaN and infinity."""

    def rows(predictor):
        if not predictor.spec.probes:
            values = channels[::6][:301] * np.float32(1e-6)
            values[0], values[1, 3], values[2, 5] = 0, np.nan, np.inf
            return values
        beams = predictor.probes
        if beams is None:
            beams = np.fft.ifft(np.eye(16))[predictor.probe_beams]
        power_db = 20 * np.log10(np.abs(channels[::6][:301] @ beams.conj().T)) - 90
        power_db[np.arange(0, 301, 3), power_db[::3].argmin(axis=1)] = -np.inf
        power_db[0], power_db[1, 3], power_db[2, 1] = -np.inf, np.nan, np.inf
        return power_db.astype(np.float32)

    return rows


@pytest.fixture(scope="session")
def for_python():
    """Return those rows as Python takes them. It refuses +inf, and reads NaN as not heard."""
    return lambda rows: rows[[0, 0, 0, *range(3, len(rows))]]
