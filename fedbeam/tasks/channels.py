"""The tasks on channels: their codebook and simulated noise, and the model of a whole channel."""

import itertools
import json

import numpy as np

from fedbeam.bundle.metadata import pack_beams
from fedbeam.bundle.predictor import as_pairs, band_outputs
from fedbeam.bundle.runtime import column_inputs
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio import probes as radio
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.radio.codebooks import angle_index, beam_gain
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.beams import BOUND, BeamTask, Trial
from fedbeam.tasks.codebook import Codebook
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.reports import in_report_steps, with_error
from fedbeam.tasks.searches import Effort
from fedbeam.tasks.task import Layers, Predict, in_chunks, one_hot


class ChannelMeter:
    """Simulates a handset's reports on a trial's channels: |wᴴh + n|² in dB, in its steps."""

    def __init__(self, task: "ChannelTask", trial: Trial) -> None:
        self._task, self._rng = task, trial.rng
        self._channels, self._level_db = unit_power(trial.rows.values)
        self._snr_db = task.scoring_snr_db(self._level_db, trial)

    def codebook_db(self, beams: IntArray) -> FloatArray:
        return self.formed_db(self._task.codebook.vectors[beams])

    def formed_db(self, beams: ComplexArray) -> FloatArray:
        power = radio.received_power(self._channels, beams, self._snr_db, self._rng)
        return self._task.reported_db(power, self._level_db, self._rng)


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
        gain = beam_gain(channels, self.codebook.vectors)
        return gain[:, 0] if gain.shape[1] == 1 else np.asarray(gain.mean(axis=1))

    def meter(self, trial: Trial) -> ChannelMeter:
        return ChannelMeter(self, trial)

    def reported_db(
        self, power: FloatArray, level_db: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Return powers received on channels of unit power as the handset would report them."""
        power_db = with_error(radio.to_db(power) + level_db[:, None], self.settings, rng)
        return in_report_steps(power_db, self.settings)

    def training_snr_db(self, level_db: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the SNR of rows whose mean |h_m|² is `level_db`, for one use in training."""
        if self.settings.noise_floor_db is None:
            choices = np.asarray(self.settings.train_snr_db)
            return choices[rng.integers(len(choices), size=len(level_db))]
        return level_db - self.settings.noise_floor_db

    def scoring_snr_db(self, level_db: FloatArray, trial: Trial) -> FloatArray:
        if self.settings.noise_floor_db is None:
            return np.full(len(level_db), trial.snr_db)
        return level_db - self.settings.noise_floor_db

    def snr_bands(self) -> list[str]:
        if self.settings.noise_floor_db is None:
            return [f"{snr_db:g}" for snr_db in self.settings.report_snr_db]
        return _bands_between(self.settings.report_snr_db)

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


class WholeChannelTask(ChannelTask):
    """Choosing a beam from a noisy estimate of the whole channel: one measurement an antenna."""

    def efforts(self) -> dict[str, Effort]:
        estimate = Effort(self.codebook.vectors.shape[1])
        return {MODEL: estimate, "matched_filter": estimate, BOUND: Effort(None, None)}

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        """Draw fresh noise for each use of a row, so that no noisy copy is ever stored."""
        channels, level_db = unit_power(rows.values)
        channels = _one_subcarrier(channels, rng)
        snr_db = self.training_snr_db(level_db, rng)
        estimates = channels + draw_noise(snr_db, channels.shape[1:], rng)
        batch = column_inputs(rows.columns) | {"channel": as_pairs(estimates[:, 0])}
        if (labels := rows.columns.get("training_label")) is None:
            batch["beam_power"] = self.band_gain(channels)
            labels = self.labels(rows, batch["beam_power"])
        return batch | {"target": one_hot(labels, len(self.codebook.vectors))}

    def with_labels(self, rows: Dataset) -> Dataset:
        """With several subcarriers, a row's label depends on the one that a batch picks."""
        if rows.values.shape[1] > 1:
            return rows
        labels = [self.labels(chunk, self.true_power(chunk)) for chunk in in_chunks(rows)]
        return rows.with_column("training_label", np.concatenate(labels))

    def observed_power(self, trial: Trial) -> FloatArray:
        return self.band_gain(self._estimates(trial))

    def rank(self, trial: Trial, predict: Predict, with_baselines: bool) -> dict[str, FloatArray]:
        estimates = self._estimates(trial)
        scores = {
            MODEL: band_outputs(estimates, predict, column_inputs(trial.rows.columns))["scores"]
        }
        if with_baselines:
            scores["matched_filter"] = self.band_gain(estimates)
            scores[BOUND] = self.true_power(trial.rows)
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


def _bands_between(edges_db: tuple[float, ...]) -> list[str]:
    if not edges_db:
        return []
    inner = [f"{low:g} to {high:g}" for low, high in itertools.pairwise(edges_db)]
    return [f"below {edges_db[0]:g}", *inner, f"from {edges_db[-1]:g}"]
