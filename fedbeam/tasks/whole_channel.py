"""Choosing a beam from a noisy estimate of the whole channel."""

import numpy as np

from fedbeam.bundle.predictor import as_pairs, band_scores
from fedbeam.bundle.runtime import column_inputs
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.radio.codebooks import angle_index
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.beams import Trial
from fedbeam.tasks.channels import ChannelTask
from fedbeam.tasks.codebook import Codebook
from fedbeam.tasks.tally import MODEL
from fedbeam.tasks.task import Predict, one_hot


class WholeChannelTask(ChannelTask):
    def __init__(self, codebook: Codebook, settings: ExampleSettings) -> None:
        super().__init__(codebook, settings)
        num_antennas = codebook.vectors.shape[1]
        self.num_measurements = {
            MODEL: num_antennas,
            "matched_filter": num_antennas,
            "best_beam": None,
        }

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        """Draw fresh noise for each use of a row, so that no noisy copy is ever stored."""
        channels, level_db = unit_power(rows.values)
        channels = _one_subcarrier(channels, rng)
        snr_db = self.training_snr_db(level_db, rng)
        estimates = channels + draw_noise(snr_db, channels.shape[1:], rng)
        power = self.band_gain(channels)
        return column_inputs(rows.columns) | {
            "channel": as_pairs(estimates[:, 0]),
            "target": one_hot(self.labels(rows, power), len(self.codebook.vectors)),
            "beam_power": power,
        }

    def observed_power(self, trial: Trial) -> FloatArray:
        return self.band_gain(self._estimates(trial))

    def rank(self, trial: Trial, predict: Predict, with_baselines: bool) -> dict[str, FloatArray]:
        estimates = self._estimates(trial)
        scores = {MODEL: band_scores(estimates, predict, column_inputs(trial.rows.columns))}
        if with_baselines:
            scores["matched_filter"] = self.band_gain(estimates)
            scores["best_beam"] = self.true_power(trial.rows)
        return scores

    def labels(self, rows: Dataset, power: FloatArray) -> IntArray:
        if self.settings.label == "direction":
            return angle_index(rows.columns["direction"], power.shape[1])
        return super().labels(rows, power)

    def _estimates(self, trial: Trial) -> ComplexArray:
        channels, level_db = unit_power(trial.rows.values)
        snr_db = self.scoring_snr_db(level_db, trial)
        return channels + draw_noise(snr_db, channels.shape[1:], trial.rng)


def _one_subcarrier(channels: ComplexArray, rng: np.random.Generator) -> ComplexArray:
    """The models are narrowband: pick one subcarrier of each row, by its share of the power."""
    if channels.shape[1] == 1:
        return channels
    cumulative = (np.abs(channels) ** 2).sum(axis=2).cumsum(axis=1)
    picked = (cumulative > rng.random((len(channels), 1)) * cumulative[:, -1:]).argmax(axis=1)
    return unit_power(channels[np.arange(len(channels)), picked][:, None])[0]
