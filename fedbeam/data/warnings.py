"""Warns of flags that are valid, but with which a file is probably misread."""

import logging

import numpy as np

from fedbeam.data.array_shape import unstated_planar_array
from fedbeam.data.dataset import Dataset, are_degrees
from fedbeam.data.split import has_position
from fedbeam.radio.channels import unit_power

logger = logging.getLogger(__name__)

_SAMPLE_ROWS = 256


def warn_if_planar(rows: Dataset) -> None:
    """Warn if no array was stated, and the default line does not suit the channels."""
    if planar := unstated_planar_array(rows):
        logger.warning(
            "%s is read as a line of antennas, but looks like a planar array. If it is, add "
            "--array %s and its --preset.",
            rows.source,
            planar,
        )


def warn_if_drowned(rows: Dataset, noise_floor_db: float | None) -> None:
    """Warn if the noise floor is above most rows, as when only the floor is in dBm."""
    if noise_floor_db is None or rows.kind == "image":
        return
    sample = rows.values[:: -(-len(rows) // _SAMPLE_ROWS)]
    if rows.kind == "power":
        best_db = sample.max(axis=1)
    else:  # No beam gains more than the number of antennas.
        best_db = unit_power(sample)[1] + 10 * np.log10(sample.shape[-1])
    if (median_db := np.median(best_db)) < noise_floor_db:
        logger.warning(
            "In most rows of %s even the best beam is below --noise-floor-db %g: the median is "
            "%.0f dB at most. The floor is in the file's own unit.",
            rows.source,
            noise_floor_db,
            median_db,
        )


def warn_of_position_unit(rows: Dataset, unit: str) -> None:
    """Warn if positions look like the other unit. Those of a UE that never moves tell nothing."""
    fixes = rows.columns["position"][has_position(rows), :2]
    looks_like = "degrees" if are_degrees(fixes) else "metres"
    if looks_like != unit and np.ptp(fixes, axis=0).any():
        logger.warning(
            "The positions of %s look like %s, but the model takes %s. See --position-unit.",
            rows.source,
            looks_like,
            unit,
        )
