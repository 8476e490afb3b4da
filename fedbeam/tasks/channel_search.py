"""Searches on channels: with learned probes, or with the codebook's own beams along drives."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.predictor import as_pairs
from fedbeam.bundle.search import Predict
from fedbeam.bundle.set_b import first_logits
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio import probes as radio
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.beams import Trial
from fedbeam.tasks.channels import ChannelTask
from fedbeam.tasks.codebook import Codebook
from fedbeam.tasks.probes import ChannelProbeTask, some_subcarriers
from fedbeam.tasks.reports import with_error
from fedbeam.tasks.search import SearchTask
from fedbeam.tasks.task import Layers
from fedbeam.tasks.tracker import TrackerTask

# In training, these shares of the searches get a position that is far off, or none. That keeps the
# model from trusting a position which its measurements contradict.
_WRONG_SHARE, _WRONG_BY_M, _MISSING_SHARE = 0.18, 40.0, 0.05


class _OnChannels(SearchTask, ChannelProbeTask):
    """What both searches on channels share."""

    def true_power_db(self, rows: Dataset) -> FloatArray:
        """A beam in an exact null counts as 90 dB down."""
        level_db = unit_power(rows.values)[1][:, None].astype(np.float32)
        return radio.to_db(np.maximum(self.true_power(rows), 1e-9)) + level_db

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        return ChannelTask.artifacts(self, layers)


class ChannelTrackerTask(TrackerTask, _OnChannels):
    """The tracker, whose measurements of the codebook's beams are simulated on channels."""

    def __init__(
        self,
        spec: ModelSpec,
        array: AntennaArray,
        codebook: Codebook,
        settings: ExampleSettings,
        probe_beams: IntArray | None = None,
    ) -> None:
        super().__init__(spec, array, codebook, settings, None, probe_beams)
        is_given = probe_beams is not None
        self.tables = {"first_logits": first_logits(spec.output_grid, self.probe_beams, is_given)}

    def probes(self, layers: Layers) -> ComplexArray:
        return self.codebook.vectors[self.set_b(layers)]


class ChannelSearchTask(_OnChannels):
    """A UE runs searches on its own channels, and learns from each stage that they have reached."""

    def __init__(
        self,
        spec: ModelSpec,
        array: AntennaArray,
        codebook: Codebook,
        settings: ExampleSettings,
        fixed: ComplexArray | None = None,
    ) -> None:
        """The nearest neighbours need fixed probes. Unless the model has those, they get chirps."""
        if fixed is None or len(fixed) != spec.input_shape[0]:
            chirps = np.exp(1j * radio.chirp_phases(array, spec.input_shape[0]))
            fixed = chirps / np.sqrt(array.num_antennas)
        super().__init__(spec, array, codebook, settings, fixed)
        self.tables = spec.direction_grid.beam_tables(codebook.vectors)

    def num_broadcast(self) -> int:
        return 0 if self.search_spec.use else self._spec.num_wide_probes

    def draw_batch(
        self,
        rows: Dataset,
        training: IntArray,
        size: int,
        predict: Predict,
        rng: np.random.Generator,
    ) -> dict[str, Array]:
        """Return a row for each stage of `size` searches, with the state in which it was asked."""
        chosen = rows.take(rng.choice(training, size, replace=False, shuffle=False))
        trial = self._training_trial(chosen, rng)
        # The first call takes in no answers, so there is nothing to learn from it.
        searches, states = (each[size:] for each in self._stages_reached(trial, predict))
        batch = self._stage_inputs(trial, searches, states)
        return batch | self._map_inputs(trial, rows.take(rng.choice(training, len(searches))))

    @property
    def keeps_rows_apart(self) -> bool:
        return True

    def batch_by_row(
        self, rows: Dataset, predict: Predict, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Return one stage of each row's search, drawn at random: the first only if no other."""
        trial = self._training_trial(rows, rng)
        searches, states = self._stages_reached(trial, predict)
        order = np.argsort(rng.random(len(searches)) + (np.arange(len(searches)) < len(rows)))
        own, places = np.unique(searches[order], return_index=True)
        return self._stage_inputs(trial, own, states[order[places]]) | self._map_inputs(trial, rows)

    def _training_trial(self, rows: Dataset, rng: np.random.Generator) -> Trial:
        if not self.search_spec.use:  # A position would no longer fit a channel that is turned.
            rows = replace(rows, values=rows.values * self._turns(len(rows), rng)[:, None])
        return Trial(rows, {}, rng, rng.choice(self.settings.train_snr_db))

    def _stage_inputs(self, trial: Trial, searches: IntArray, states: Array) -> dict[str, Array]:
        chosen, rng = trial.rows, trial.rng
        channels, level_db = unit_power(chosen.values)
        snr_db = self.scoring_snr_db(level_db, trial)[searches]
        shape = self._spec.most_probes, self._spec.num_subcarriers
        offset_db = np.repeat(level_db[searches, None], shape[0], axis=1).astype(np.float32)
        return {
            "state": states,
            "channel": as_pairs(some_subcarriers(channels, shape[1], rng)[searches]),
            "noise": as_pairs(draw_noise(snr_db, shape, rng)),
            "offset_db": with_error(offset_db, self.settings, rng),
            "beam_db": self.true_power_db(chosen)[searches],
        }

    def _map_inputs(self, trial: Trial, rows: Dataset) -> dict[str, Array]:
        if (position := self.positions(replace(trial, rows=rows))) is None:
            return {}
        position[trial.rng.random(len(rows)) < _MISSING_SHARE] = np.nan
        return {"position": position, "beam_db_at_position": self.true_power_db(rows)}

    def metadata(self, layers: Layers) -> dict[str, str]:
        """The probes are outputs of the model, and so need no place here."""
        return ChannelTask.metadata(self, layers) | {"probes": json.dumps({"kind": "learned"})}

    def _stages_reached(self, trial: Trial, predict: Predict) -> tuple[Array, Array]:
        """Search the rows, with no sweeps. Return the row and the state of every call."""
        rng, size, known = trial.rng, len(trial.rows), {}
        if self.search_spec.use:
            lot = rng.random((size, 1))
            error_m = np.where(lot < _WRONG_SHARE, _WRONG_BY_M, self.settings.position_error_m or 0)
            position = self.moved(trial.rows, error_m * rng.standard_normal((size, 2)))
            known["position"] = np.where(lot < 1 - _MISSING_SHARE, position, np.nan)
        searches, states = [], []

        def predict_without_sweeps(inputs: Mapping[str, Array]) -> Mapping[str, Array]:
            """Keep each request within bounds, so that no row's can fail the others' searches."""
            outputs, most = predict(inputs), self._spec.most_probes
            num_rows, num_beams = outputs["probabilities"].shape
            counts = (outputs["num_probes"] * (outputs["sweep"] == 0)).astype(np.int64)
            probes = np.ascontiguousarray(outputs["probes"], np.float32)
            return {
                "num_probes": counts.reshape(num_rows).clip(0, min(most, num_beams)),
                "probes": probes.reshape(num_rows, most, self._array.num_antennas, 2),
                "probabilities": outputs["probabilities"],
                "next_state": outputs["next_state"],
            }

        def note(rows: IntArray, inputs: Mapping[str, Array]) -> None:
            searches.append(rows)
            states.append(inputs["state"])

        accept_db = (self.settings.accept_db or 0) * rng.lognormal(-0.3, 0.7, size)
        self.search(trial, predict_without_sweeps, accept_db, note, None, **known)
        return np.concatenate(searches), np.concatenate(states)
