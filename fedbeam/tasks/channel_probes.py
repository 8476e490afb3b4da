"""Choosing a beam from the powers of a few probes, simulated on channels."""

import json

import numpy as np

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.metadata import pack_beams
from fedbeam.bundle.predictor import as_pairs
from fedbeam.bundle.runtime import column_inputs
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, ComplexArray, FloatArray
from fedbeam.radio import probes as radio
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.settings.task import MAX_PHASE_BITS, ExampleSettings
from fedbeam.tasks.beams import Trial
from fedbeam.tasks.channels import ChannelTask
from fedbeam.tasks.codebook import Codebook
from fedbeam.tasks.sweeps import Sweeps
from fedbeam.tasks.tally import MODEL
from fedbeam.tasks.task import Layers, Predict, soft_labels

# Radians for one unit of the parameter `phases`: they must move far faster than weights do.
_PHASE_GAIN = 15.0
# The deviation of the sine of the angle by which each use of a row turns it.
_TURN = 0.015
_LABEL_SHARPNESS = 4
# The graph always rounds; by this little, it changes nothing.
_FINEST_STEP_DB = 2.0**-12


class ChannelProbeTask(ChannelTask):
    """`fixed` probes, such as those of an exported model, take the place of the spec's kind."""

    def __init__(
        self,
        spec: ModelSpec,
        array: AntennaArray,
        codebook: Codebook,
        settings: ExampleSettings,
        fixed: ComplexArray | None = None,
    ) -> None:
        super().__init__(codebook, settings)
        self._spec, self._array = spec, array
        self._sweeps = Sweeps(codebook.grid, spec.input_shape[0])
        self._wide = self._formed(radio.wide_beams(codebook.vectors, self._sweeps.sector, array))
        self._fixed = self._fixed_probes() if fixed is None else self._formed(fixed)
        self.num_measurements = self._sweeps.num_measurements(has_wide_beams=True)
        self.tables = {**self.tables, **self._probe_tables()}
        self.noise += f", {settings.phase_bits}-bit phases" if settings.phase_bits else ""
        self.noise += f", {settings.power_step_db:g} dB steps" if settings.power_step_db else ""

    def probes(self, layers: Layers) -> ComplexArray:
        """Return the beams that the base station transmits, [num_probes, num_antennas]."""
        if self._fixed is not None:
            return self._fixed
        phase = self.tables["first_phases"] + self.tables["phase_gain"] * layers["phases"]
        return self._formed(np.exp(1j * phase) / np.sqrt(phase.shape[1]))

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        """Learned probes are applied inside the graph, so that their phases get a gradient."""
        channels, level_db = unit_power(rows.values)
        channels = channels * self._turns(len(rows), rng)[:, None]
        snr_db = self.training_snr_db(level_db, rng)
        gain, batch = self.band_gain(channels), column_inputs(rows.columns)
        batch |= {"target": soft_labels(gain, _LABEL_SHARPNESS), "beam_power": gain}
        if self._fixed is not None:
            power = radio.received_power(channels, self._fixed, snr_db, rng)
            return batch | {"power_db": self._reported(power, level_db)}
        channels = _some_subcarriers(channels, self._spec.num_subcarriers, rng)
        noise = draw_noise(snr_db, (channels.shape[1], self._spec.input_shape[0]), rng)
        return batch | {
            "channel": as_pairs(channels),
            "noise": as_pairs(noise),
            "level_db": level_db[:, None].astype(np.float32),
        }

    def observed_power(self, trial: Trial) -> FloatArray:
        return radio.relative_power(self._measure(trial, self.probes(trial.layers))[0])

    def rank(self, trial: Trial, predict: Predict, with_baselines: bool) -> dict[str, FloatArray]:
        swept = (self.codebook.vectors, self._wide) if with_baselines else ()
        probe_db, *swept_db = self._measure(trial, self.probes(trial.layers), *swept)
        scores = {MODEL: predict({"power_db": probe_db} | column_inputs(trial.rows.columns))}
        return scores | self._sweeps.scores(*swept_db) if with_baselines else scores

    def metadata(self, layers: Layers) -> dict[str, str]:
        described = {"kind": self._spec.probes, "count": self._spec.input_shape[0]}
        entries = {"probes": json.dumps(described | pack_beams(self.probes(layers)))}
        if self._spec.probes == "subset":
            entries["probe_beams"] = json.dumps(self._sweeps.subset.tolist())
        return super().metadata(layers) | entries

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        return super().artifacts(layers) | {"probes": self.probes(layers)}

    def _measure(self, trial: Trial, *beam_sets: ComplexArray) -> list[FloatArray]:
        channels, level_db = unit_power(trial.rows.values)
        snr_db = self.scoring_snr_db(level_db, trial)
        return [
            self._reported(radio.received_power(channels, beams, snr_db, trial.rng), level_db)
            for beams in beam_sets
        ]

    def _reported(self, power: FloatArray, level_db: FloatArray) -> FloatArray:
        return radio.in_steps(radio.to_db(power) + level_db[:, None], self.settings.power_step_db)

    def _formed(self, beams: ComplexArray) -> ComplexArray:
        return radio.quantize_phases(beams, self.settings.phase_bits).astype(np.complex64)

    def _fixed_probes(self) -> ComplexArray | None:
        if self._spec.probes == "subset":
            return self._formed(self.codebook.vectors[self._sweeps.subset])
        return self._wide if self._spec.probes == "wide" else None

    def _probe_tables(self) -> dict[str, Array]:
        if self._fixed is not None:
            return {"probes": as_pairs(self._fixed)}
        scalars = {
            "phase_gain": _PHASE_GAIN,
            "phase_step": 2 * np.pi / 2 ** (self.settings.phase_bits or MAX_PHASE_BITS),
            "power_step_db": self.settings.power_step_db or _FINEST_STEP_DB,
        }
        tables = {name: np.array([value], dtype=np.float32) for name, value in scalars.items()}
        return tables | {"first_phases": radio.chirp_phases(self._array, self._spec.input_shape[0])}

    def _turns(self, num_rows: int, rng: np.random.Generator) -> ComplexArray:
        """Return exp(jπ·m·ε) along each axis of the array: the row, seen from a little aside."""
        places = np.indices(self._array.grid, dtype=np.float32).reshape(len(self._array.grid), -1)
        slopes = rng.standard_normal((num_rows, len(places)), dtype=np.float32)
        phase = np.float32(np.pi * _TURN) * slopes @ places
        return np.stack([np.cos(phase), np.sin(phase)], axis=-1).view(np.complex64)[..., 0]


def _some_subcarriers(channels: ComplexArray, count: int, rng: np.random.Generator) -> ComplexArray:
    """Return `count` evenly spaced subcarriers, from a random start."""
    num_subcarriers = channels.shape[1]
    if num_subcarriers == count:
        return channels
    return channels[
        :, (np.arange(count) * num_subcarriers + rng.integers(num_subcarriers)) // count
    ]
