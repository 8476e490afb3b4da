"""Choosing a beam from a noisy estimate of the whole channel."""

import json
from collections.abc import Mapping

import numpy as np

from fedbeam.bundle.predictor import as_pairs, band_scores
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.radio.codebooks import angle_index, beam_gain
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.codebook import Codebook
from fedbeam.tasks.tally import MODEL, Tally, best_three, tally_ranking
from fedbeam.tasks.task import Layers, Predict, one_hot


class WholeChannelTask:
    def __init__(self, codebook: Codebook, settings: ExampleSettings) -> None:
        self.codebook = codebook
        self._settings = settings
        columns = codebook.vectors.T
        self.tables: Mapping[str, Array] = {
            "codebook": np.ascontiguousarray(np.hstack([columns.real, columns.imag]))
        }

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        """Draw fresh noise for each use of a row, so that no noisy copy is ever stored."""
        channels = self._one_subcarrier(rows, rng)
        snr_db = rng.choice(np.asarray(self._settings.train_snr_db), len(rows))
        estimates = channels + draw_noise(snr_db, channels.shape[1:], rng)
        labels = self._labels(rows, self._power(channels))
        return {
            "channel": as_pairs(estimates[:, 0]),
            "target": one_hot(labels, len(self.codebook.vectors)),
        }

    def observe(self, rows: Dataset, rng: np.random.Generator) -> tuple[ComplexArray, ComplexArray]:
        """Return the rows at unit power, and their estimates at the SNR of scoring."""
        channels, _ = unit_power(rows.values)
        snr_db = np.full(len(rows), self._settings.snr_db)
        return channels, channels + draw_noise(snr_db, channels.shape[1:], rng)

    def score(
        self,
        rows: Dataset,
        predict: Predict,
        layers: Layers,
        rng: np.random.Generator,
        with_baselines: bool,
    ) -> dict[str, Tally]:
        channels, estimates = self.observe(rows, rng)
        power = self._power(channels)
        scores = {MODEL: band_scores(estimates, lambda channel: predict({"channel": channel}))}
        if with_baselines:
            scores |= {"matched_filter": self._power(estimates), "best_beam": power}
        labels = self._labels(rows, power)
        return {name: tally_ranking(best_three(scores[name]), labels, power) for name in scores}

    def metadata(self, layers: Layers) -> dict[str, str]:
        return {
            "codebook": json.dumps({"family": self.codebook.family, "grid": self.codebook.grid})
        }

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        return {"codebook": self.codebook.vectors}

    def _power(self, channels: ComplexArray) -> FloatArray:
        return np.asarray(beam_gain(channels, self.codebook.vectors).mean(axis=1))

    def _labels(self, rows: Dataset, power: FloatArray) -> IntArray:
        if self._settings.label == "direction":
            return angle_index(rows.columns["direction"], power.shape[1])
        return np.asarray(power.argmax(axis=1))

    @staticmethod
    def _one_subcarrier(rows: Dataset, rng: np.random.Generator) -> ComplexArray:
        """The models are narrowband: pick one subcarrier of each row, by its share of the power."""
        channels, _ = unit_power(rows.values)
        if channels.shape[1] == 1:
            return channels
        cumulative = (np.abs(channels) ** 2).sum(axis=2).cumsum(axis=1)
        picked = (cumulative > rng.random((len(rows), 1)) * cumulative[:, -1:]).argmax(axis=1)
        return unit_power(channels[np.arange(len(rows)), picked][:, None])[0]
