"""Training says when a file is probably misread, and is quiet otherwise."""

import re

import numpy as np
import pytest
from support import ROOT, shared

from fedbeam.run.federation import gather_federation
from fedbeam.settings.commands import TrainSettings

LINE = ROOT / "examples/munich_roof_ula64.npz"


@pytest.fixture
def warnings_of(caplog):
    def gather(data, **flags):
        caplog.clear()
        gather_federation(TrainSettings.parse({"data": data, **flags}))
        return " ".join(each.getMessage() for each in caplog.records if each.levelname == "WARNING")

    return gather


def test_a_planar_array_that_is_read_as_a_line(warnings_of):
    planar = shared("data/formats/deepmimo_v4_upa8x8.npy")

    assert "--array 8x8" in warnings_of(planar)
    assert warnings_of(planar, array="8x8") == ""
    assert warnings_of(LINE) == ""


def test_a_noise_floor_above_the_signal(warnings_of, tmp_path):
    powers = tmp_path / "powers.npz"
    np.savez(powers, power_db=np.random.default_rng(0).uniform(-120, -100, (500, 16)))

    # The sample's median antenna has -100 dB, and 64 antennas gain 18 dB.
    assert re.search("the median is -8[123] dB", warnings_of(LINE, noise_floor_db=-70))
    assert "below --noise-floor-db -90" in warnings_of(powers, noise_floor_db=-90)
    assert warnings_of(LINE, noise_floor_db=-90) == warnings_of(powers, noise_floor_db=-110) == ""
