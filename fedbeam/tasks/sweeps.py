"""The ways to choose a beam from received powers with no learning."""

import math

import numpy as np

from fedbeam.ndarrays import FloatArray, IntArray
from fedbeam.radio.probes import sectors, spread_beams
from fedbeam.tasks.tally import MODEL


class Sweeps:
    """Three sweeps of a codebook, for a handset that may measure M probes.

    strongest_probe: the strongest of M evenly spread beams.
    two_stage_sweep: one beam for each of M sectors, then every beam of the strongest sector.
    exhaustive_sweep: the strongest of all beams.
    """

    def __init__(self, beam_grid: tuple[int, ...], num_probes: int) -> None:
        self.sector = sectors(beam_grid, num_probes)
        self.subset: IntArray = spread_beams(beam_grid, num_probes)

    def num_measurements(self, has_wide_beams: bool) -> dict[str, int | None]:
        """Without wide beams the first stage measures the subset, and so one beam of the second."""
        num_probes, num_beams = len(self.subset), len(self.sector)
        second_stage = math.ceil(num_beams / num_probes) - (not has_wide_beams)
        return {
            MODEL: num_probes,
            "strongest_probe": num_probes,
            "two_stage_sweep": num_probes + second_stage,
            "exhaustive_sweep": num_beams,
        }

    def scores(self, beam_db: FloatArray, sector_db: FloatArray) -> dict[str, FloatArray]:
        """Return each sweep's scores: the powers that it has measured, and −inf for the rest.

        Args:
            beam_db: [num_rows, num_beams], the reported power of each beam.
            sector_db: [num_rows, num_probes], that of each beam of the first stage.
        """
        is_probe = np.isin(np.arange(len(self.sector)), self.subset)
        in_best_sector = self.sector == sector_db.argmax(axis=1)[:, None]
        return {
            "strongest_probe": np.where(is_probe, beam_db, -np.inf),
            "two_stage_sweep": np.where(in_best_sector, beam_db, -np.inf),
            "exhaustive_sweep": beam_db,
        }
