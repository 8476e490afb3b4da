"""Choosing a beam from the measured powers of a few evenly spread beams."""

import json

import numpy as np

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.runtime import column_inputs
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.radio.probes import in_steps, relative_power
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.beams import BeamTask, Trial
from fedbeam.tasks.sweeps import Sweeps
from fedbeam.tasks.tally import MODEL
from fedbeam.tasks.task import Layers, Predict, soft_labels

# Measured neighbours differ by tenths of a dB, so their labels must be sharper than a channel's.
_LABEL_SHARPNESS = 12
# Keeps the model from telling a few drives apart by their last decimals.
_JITTER_DB = 0.05


class MeasuredProbeTask(BeamTask):
    """The rows hold their own noise, so none is added when they are scored."""

    def __init__(self, spec: ModelSpec, settings: ExampleSettings) -> None:
        super().__init__(settings)
        self._grid = spec.output_grid
        self._sweeps = Sweeps(spec.output_grid, spec.input_shape[0])
        self.tables = {}
        self.num_measurements = self._sweeps.num_measurements(has_wide_beams=False)
        floor_db, step_db = settings.noise_floor_db, settings.power_step_db
        self.noise = "powers as measured"
        self.noise += f", not heard below {floor_db:g} dB" if floor_db is not None else ""
        self.noise += f", {step_db:g} dB steps" if step_db else ""

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        probe_db = rows.values[:, self._sweeps.subset]
        jitter_db = _JITTER_DB * rng.standard_normal(probe_db.shape, dtype=np.float32)
        power = self.true_power(rows)
        return column_inputs(rows.columns) | {
            "power_db": self._reported(probe_db + jitter_db),
            "target": soft_labels(power, _LABEL_SHARPNESS),
            "beam_power": power,
        }

    def true_power(self, rows: Dataset) -> FloatArray:
        return relative_power(rows.values)

    def observed_power(self, trial: Trial) -> FloatArray:
        return relative_power(self._reported(trial.rows.values[:, self._sweeps.subset]))

    def rank(self, trial: Trial, predict: Predict, with_baselines: bool) -> dict[str, FloatArray]:
        beam_db = self._reported(trial.rows.values)
        probe_db = np.ascontiguousarray(beam_db[:, self._sweeps.subset])
        scores = {MODEL: predict({"power_db": probe_db} | column_inputs(trial.rows.columns))}
        return scores | self._sweeps.scores(beam_db, probe_db) if with_baselines else scores

    def metadata(self, layers: Layers) -> dict[str, str]:
        return super().metadata(layers) | {
            "codebook": json.dumps({"family": "measured", "grid": self._grid}),
            "probes": json.dumps({"kind": "subset", "count": len(self._sweeps.subset)}),
            "probe_beams": json.dumps(self._sweeps.subset.tolist()),
        }

    def _reported(self, power_db: FloatArray) -> FloatArray:
        if self.settings.noise_floor_db is not None:
            power_db = np.where(power_db < self.settings.noise_floor_db, -np.inf, power_db)
        return in_steps(power_db, self.settings.power_step_db)
