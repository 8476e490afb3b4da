"""The tracker's task: it measures the codebook's own beams, along drives."""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.readings import as_readings, as_state
from fedbeam.bundle.search import Predict
from fedbeam.bundle.set_b import first_logits, likeliest_beams
from fedbeam.data.dataset import NOT_MEASURED_DB, Dataset
from fedbeam.data.drives import in_whole_stretches
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, FloatArray, IntArray
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.beams import Trial
from fedbeam.tasks.metrics import Ranked
from fedbeam.tasks.probes import MeasuredProbeTask
from fedbeam.tasks.rehearsal import as_if_elsewhere, draw_routes, position_errors_m, replay
from fedbeam.tasks.search import SearchTask
from fedbeam.tasks.task import Layers

# How often a replay calls the model. In shorter ones, the starts of drives would count too much.
_CALLS_OF_A_SEARCH, _CALLS = 32, 10
# Training counts no loss as worse than this, so that one deep miss does not swamp a batch.
_MOST_LOSS_DB = 30.0
_ROWS_PER_CHUNK = 2048
_ANY_LOSS_DB = 1e6


class TrackerTask(SearchTask):
    """Trains the tracker on the states that it meets, and scores it on whole drives."""

    def draw_batch(
        self,
        rows: Dataset,
        training: IntArray,
        size: int,
        predict: Predict,
        rng: np.random.Generator,
    ) -> dict[str, Array]:
        """For each of `size`, a batch holds one replay of a search, or shorter ones of a drive."""
        search, rows = self.search_spec, rows.take(training)
        has_history = "history" in search.use
        if search.stages == "many":
            shape = size, _CALLS_OF_A_SEARCH
        else:
            shape = (size, _CALLS) if has_history else (size * _CALLS, 1)
        if not (routes := draw_routes(rows, shape, search.ahead, has_history, rng)):
            raise InputError(
                f"{rows.source}: a UE has no drive with two training rows {search.ahead} steps "
                "apart. Give a smaller --ahead, or fewer --ues."
            )
        met, every = rows.take(routes.rows.ravel()), np.arange(self._spec.num_classes)
        trial = Trial(met, {}, rng, float(rng.choice(np.asarray(self.settings.train_snr_db))))
        readings, known = as_readings(self.meter(trial).codebook_db(every[None])), {}
        if "position" in search.use:
            usual_m = self.settings.position_error_m or 0
            errors_m = position_errors_m(routes, usual_m, search.stages != "none", rng)
            known["position"] = self.moved(met, errors_m.reshape(-1, 2))

        by_step, is_probe = known | self._truth(met), np.zeros(len(every), dtype=np.bool_)
        if search.ahead:
            later = self._truth(rows.take(routes.later.ravel()))
            by_step |= {f"later_{name}": values for name, values in later.items()}
        if search.stages == "many":
            readings, by_step = as_if_elsewhere(routes, readings, by_step, rng)
        if search.stages == "one":
            blank = {"accept_db": np.zeros(1, np.float32)} | {k: x[:1] for k, x in known.items()}
            is_probe[predict(blank)["probe_beams"][0, : len(self.probe_beams)]] = True
            draws = rng.random((len(met), len(self.probe_beams), 1), dtype=np.float32)
            by_step |= {"all_readings": readings, "draws": draws}
        if shape[1] == 1:
            return by_step | {"readings": readings * is_probe}
        calls = replay(predict, routes, readings, is_probe, known, rng)
        return calls | {name: values[calls["step"]] for name, values in by_step.items()}

    def chunks(self, rows: Dataset) -> Iterator[Dataset]:
        return in_whole_stretches(rows, _ROWS_PER_CHUNK)

    def rank_at_each(
        self, trial: Trial, predict: Predict, accepted: list[float]
    ) -> dict[float, Ranked]:
        """Drives are searched step by step, so a copy for each accepted loss runs beside the rest.

        A partial row cannot answer a search. Its readings are given, for the history's sake.
        """
        rows, trial = trial.rows, trial.aside("search")
        copy, original = np.divmod(np.arange(len(accepted) * len(rows)), len(rows))
        known, following = {}, self.following(rows)
        if (position := self.positions(trial)) is not None:
            known["position"] = position[original]
        if following is not None:
            following = np.where(
                following[original] < 0, -1, following[original] + copy * len(rows)
            )
        if (is_partial := rows.partial()).any():
            known["state"] = as_state(as_readings(rows.values) * is_partial[:, None])[original]
        accept_db = np.where(is_partial[original], _ANY_LOSS_DB, np.array(accepted)[copy])
        copies = replace(trial, rows=replace(rows, columns={}).take(original))
        found = self.search(copies, predict, accept_db, None, following, **known)

        truth, ranked = rows.take(self.target_rows(rows)), {}
        for number, accept in enumerate(accepted):
            own = {name: values[copy == number] for name, values in found.items()}
            ranked[accept] = self.as_ranked(own, truth)
            if self.search_spec.stages == "none":  # With nothing measured, no power is predicted.
                ranked[accept] = ranked[accept]._replace(power_error_db=None)
        return ranked

    def probe_db(self, trial: Trial) -> FloatArray:
        return self.meter(trial).codebook_db(self.set_b(trial.layers)[None])

    def set_b(self, layers: Layers) -> IntArray:
        """Return the fixed probes as they are learned so far, or else those that the task has."""
        if "fixed.logits" not in layers:
            return self.probe_beams
        return likeliest_beams(self.tables["first_logits"], layers["fixed.logits"])

    def metadata(self, layers: Layers) -> dict[str, str]:
        entries = super().metadata(layers) | {
            "probe_beams": json.dumps(self.set_b(layers).tolist())
        }
        unused = () if self.search_spec.stages == "one" else ("probes", "probe_beams")
        return {key: value for key, value in entries.items() if key not in unused}

    def _truth(self, rows: Dataset) -> dict[str, Array]:
        """A beam not heard counts as just below the weakest of all, where the floor must be."""
        power_db = self.true_power_db(rows)
        floor_db = power_db.min(where=power_db > NOT_MEASURED_DB, initial=np.inf) - 1
        best_db = power_db.max(axis=1, keepdims=True)
        return {
            "loss_db": np.minimum(best_db - np.maximum(power_db, floor_db), _MOST_LOSS_DB),
            "is_measured": (power_db != NOT_MEASURED_DB).astype(np.float32),
            "best": as_readings(best_db),
        }


class MeasuredTrackerTask(TrackerTask, MeasuredProbeTask):
    """The tracker on measured powers."""

    def __init__(
        self, spec: ModelSpec, settings: ExampleSettings, probe_beams: IntArray | None = None
    ) -> None:
        super().__init__(spec, settings, probe_beams)
        is_given = probe_beams is not None
        self.tables = {"first_logits": first_logits(spec.output_grid, self.probe_beams, is_given)}

    def true_power_db(self, rows: Dataset) -> FloatArray:
        return rows.values
