"""The parts of examples/ray_trace.py that need no Sionna."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT

example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "ray_trace.py")))


def test_walks_keep_their_speed_and_stay_in_the_streets():
    streets = SimpleNamespace(position=np.zeros(3), serves=lambda at: (at % 40 < 10).any(axis=1))

    walks = example.draw_walks(streets, 50, 60, np.random.default_rng(0))

    assert streets.serves(walks.reshape(-1, 2)).all()
    np.testing.assert_allclose(np.linalg.norm(np.diff(walks, axis=1), axis=2), 30 / 3.6 * 0.16)


def test_a_direct_path_is_strongest_in_the_beam_that_points_along_it():
    tilt, azimuth = np.radians([20, -33.75])
    left, up = np.cos(tilt) * np.sin(azimuth), -np.sin(tilt)
    antenna = np.arange(32)  # Sionna counts down each column of 4, from the top.
    h = np.exp(1j * np.pi * (antenna // 4 * left - antenna % 4 * up))

    gains = np.abs(example.panel_beams().conj() @ h) ** 2

    assert (gains.argmax(), gains.max()) == (16 * 2 + 3, pytest.approx(32))
