"""How a tracker keeps the powers that it has been told, as one number for each beam.

A reading is 0 for a beam not measured, `NOT_HEARD` for one not heard, and else its power in dB plus
`OFFSET_DB`. So a blank state holds no readings, and the largest reading is the strongest beam's.
"""

import numpy as np

from fedbeam.data.dataset import NOT_MEASURED_DB
from fedbeam.ndarrays import FloatArray

OFFSET_DB = 2000.0
NOT_HEARD = 500.0
WEAKEST_DB = -1000.0
"""A power below this counts as not heard."""
NUM_STATE_PARTS = 3
"""A state holds the readings, the beams in the order of the request, and 1 for each one asked."""


def as_readings(power_db: FloatArray) -> FloatArray:
    readings = np.where(power_db > WEAKEST_DB, power_db + OFFSET_DB, NOT_HEARD)
    return np.asarray(readings * (power_db != NOT_MEASURED_DB), dtype=np.float32)


def as_state(readings: FloatArray) -> FloatArray:
    """Return the state of a tracker that holds these readings, and has asked for no more."""
    state = np.zeros((len(readings), NUM_STATE_PARTS * readings.shape[1]), dtype=np.float32)
    state[:, : readings.shape[1]] = readings
    return state
