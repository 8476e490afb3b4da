import numpy as np
import pytest
from support import ROOT, fedbeam


@pytest.fixture(scope="session")
def hostile():
    return "=1+<img src=x onerror=alert(1)> $\\oops{$ &amp; 漢"


@pytest.fixture(scope="session")
def probe_run(tmp_path_factory, hostile):
    """A tuned run with learned probes, edges and positions, whose data file is gone.

    Its folder and its data file have hostile names.
    """
    folder = tmp_path_factory.mktemp("probes")
    with np.load(ROOT / "examples/munich_roof_ula64.npz") as munich:
        data = folder / f"{hostile}.npz"
        np.savez(data, h=munich["h"][::4], position=munich["position"][::4])
    flags = "--probes", 8, "--rounds", 12, "--edges", 2, "--tuner", "fedtune", "--in-process"
    fedbeam("train", "--data", data, *flags, "--out", folder / hostile)
    data.unlink()
    return folder / hostile


@pytest.fixture(scope="session")
def train(small_cell):
    def run(out, *flags, **options):
        usual = "--data", small_cell, "--rounds", 20, "--in-process", "--out", out
        return fedbeam("train", *usual, *flags, **options)

    return run


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory, train):
    train(out := tmp_path_factory.mktemp("plain") / "plain")
    return out
