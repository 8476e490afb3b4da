import functools
import gc
import logging
import os
import re
import signal
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
from certificates import Pki
from hypothesis import settings
from services import Hold, Service
from support import ROOT, fedbeam
from xdist.scheduler import LoadFileScheduling

from fedbeam.run import bundles
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Or each of some hundred processes would parse the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Compiled models are kept between test runs, apart from the user's own.
os.environ.setdefault("FEDBEAM_CACHE", str(ROOT / ".tools" / "bundles"))

# A shell's background job inherits SIGINT as ignored, and so would the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_xdist_make_scheduler(config, log):
    return _ByFileOrFolder(config, log)


class _ByFileOrFolder(LoadFileScheduling):
    """Gives a worker a file at a time, or a whole folder if its files share their trained runs."""

    def _split_scope(self, nodeid):
        shared = re.match(r"tests/e2e/(probes|handsets|reports)/", nodeid)
        return shared[0] if shared else super()._split_scope(nodeid)


def pytest_collection_modifyitems(items):
    """Start with the tests that compile most models, and end with the short ones.

    Commands in other processes then find their models cached, and both workers finish together.
    """
    first = "e2e/probes", "unit/models", "e2e/runs", "e2e/handsets", "e2e", "formats"
    folders = [ROOT / "tests" / name for name in first]
    items.sort(key=lambda item: [not item.path.is_relative_to(folder) for folder in folders])


def pytest_collection_finish():
    """Spare the compiler two chores that would each take a fifth of its time."""
    gc.freeze()  # Or the collector walks through all of torch's objects again and again.
    gc.set_threshold(50_000)
    if "torch" in sys.modules:  # The exporter would build the same table of operators per graph.
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


@pytest.fixture(scope="session", autouse=True)
def compiler_in_this_process():
    """Spare each model that this process asks for the 5 s in which a child would load torch.

    A command in a process of its own, such as the manual's, still starts that child.
    """

    def compile_here(spec, **user_code):
        try:
            with warnings.catch_warnings():
                return bundles._compile_in_child(None, spec, **user_code)
        finally:
            logging.disable(logging.NOTSET)

    with mock.patch.object(bundles, "_compile", compile_here):
        yield


@pytest.fixture
def hold(tmp_path_factory):
    return Hold(tmp_path_factory.mktemp("hold") / "round")


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path / "certs")


@pytest.fixture
def other_pki(tmp_path):
    return Pki(tmp_path / "other")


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
def ues(small_cell):
    return sorted(small_cell.parent.glob("ues/*.npz"))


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
