"""What the tasks on channels share: a codebook, and simulated noise."""

import json

import numpy as np

from fedbeam.bundle.metadata import pack_beams
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio.channels import unit_power
from fedbeam.radio.codebooks import beam_gain
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.beams import BeamTask, Trial, bands_between
from fedbeam.tasks.codebook import Codebook
from fedbeam.tasks.task import Layers


class ChannelTask(BeamTask):
    """A row's SNR is its mean |h_m|² over the noise power: given, or set by one noise floor."""

    def __init__(self, codebook: Codebook, settings: ExampleSettings) -> None:
        super().__init__(settings)
        self.codebook = codebook
        columns = codebook.vectors.T
        self.tables = {"codebook": np.ascontiguousarray(np.hstack([columns.real, columns.imag]))}
        floor_db = settings.noise_floor_db
        self.noise = (
            f"SNR {settings.snr_db:g} dB in every row"
            if floor_db is None
            else f"one noise floor at {floor_db:g} dB"
        )

    def true_power(self, rows: Dataset) -> FloatArray:
        return self.band_gain(unit_power(rows.values)[0])

    def band_gain(self, channels: ComplexArray) -> FloatArray:
        """Return each beam's gain, averaged over the subcarriers."""
        return np.asarray(beam_gain(channels, self.codebook.vectors).mean(axis=1))

    def training_snr_db(self, level_db: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the SNR of rows whose mean |h_m|² is `level_db`, for one use in training."""
        if self.settings.noise_floor_db is None:
            return rng.choice(np.asarray(self.settings.train_snr_db), len(level_db))
        return level_db - self.settings.noise_floor_db

    def scoring_snr_db(self, level_db: FloatArray, trial: Trial) -> FloatArray:
        if self.settings.noise_floor_db is None:
            return np.full(len(level_db), trial.snr_db)
        return level_db - self.settings.noise_floor_db

    def snr_bands(self) -> list[str]:
        if self.settings.noise_floor_db is None:
            return [f"{snr_db:g}" for snr_db in self.settings.report_snr_db]
        return bands_between(self.settings.report_snr_db)

    def band_of(self, rows: Dataset) -> IntArray | None:
        if self.settings.noise_floor_db is None:
            return None
        snr_db = unit_power(rows.values)[1] - self.settings.noise_floor_db
        return np.digitize(snr_db, self.settings.report_snr_db)

    def metadata(self, layers: Layers) -> dict[str, str]:
        codebook = self.codebook
        own_beams = pack_beams(codebook.vectors) if codebook.family == "custom" else {}
        described = {"family": codebook.family, "grid": codebook.grid} | own_beams
        return super().metadata(layers) | {"codebook": json.dumps(described)}

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        return {"codebook": self.codebook.vectors}
