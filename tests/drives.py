"""A small log of drives, for the tests of the tracker."""

import numpy as np

NUM_BEAMS = 16


def drive_log(num_drives=40, num_steps=12, seed=0):
    """Cars pass a base station on a straight road, and each beam's power falls off with angle."""
    rng = np.random.default_rng(seed)
    speed = rng.choice([-3.0, 3.0], (num_drives, 1))
    x = (rng.uniform(-25, 25, (num_drives, 1)) + speed * (np.arange(num_steps) - 6)).ravel()
    off_beam = np.degrees(np.arctan2(x, 40))[:, None] - np.linspace(-50, 50, NUM_BEAMS)
    return {
        "power_db": (-70 - np.minimum(0.06 * off_beam**2, 25)).astype(np.float32),
        "position": np.column_stack([x, np.full(len(x), 40.0)]),
        "group": np.repeat(np.arange(num_drives), num_steps),
    }
