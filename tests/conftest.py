import os
import signal

import numpy as np
import pytest
from hypothesis import settings
from services import Service
from support import ROOT, fedbeam

from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiled models are kept between test runs, apart from the user's own.
os.environ.setdefault("FEDBEAM_CACHE", str(ROOT / ".tools" / "bundles"))

# A shell's background job inherits SIGINT as ignored, and so would the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def start():
    """Start `fedbeam ARGUMENTS --json` in the background."""
    services = []

    def start_service(*arguments, **options):
        services.append(Service([*arguments, "--json"], **options))
        return services[-1]

    yield start_service
    for service in services:
        service.end()


@pytest.fixture(scope="session")
def small_cell(tmp_path_factory):
    """A file of 16-antenna channels for four UEs, and beside it `ues/ue0.npz` to `ues/ue3.npz`."""
    folder = tmp_path_factory.mktemp("cell")
    fedbeam("data", "generate", "--array", 16, "--ues", 4, "--out", folder / "cell.npz")
    fedbeam("data", "split", folder / "cell.npz", "--out", folder / "ues")
    return folder / "cell.npz"


@pytest.fixture(scope="session")
def sample():
    return ROOT / "examples" / "munich_roof_ula64.npz"


@pytest.fixture(scope="session")
def channels(sample):
    """The sample's first rows that have a signal."""
    rows = np.load(sample)["h"][:1500]
    return rows[rows.any(axis=1)]


@pytest.fixture(scope="session")
def reports():
    """Sixty rounds whose accuracy rises noisily and then stalls, so that both tuners move."""
    rng = np.random.default_rng(3)
    return [
        RoundReport(
            accuracy=float(0.7 * (1 - 0.93**number) + 0.02 * rng.random()),
            costs=Costs(*map(float, rng.uniform(1, 100, 4))),
            hyperparameters=Hyperparameters(20, 25, 2),
            uplink_bytes=1000 + number,
            downlink_bytes=3000,
            data_bytes=10**6,
            round_s=0.5,
            num_connected=40,
            num_late=number % 2,
        )
        for number in range(60)
    ]
