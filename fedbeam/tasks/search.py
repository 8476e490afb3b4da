"""Tasks whose model runs a search: it says what to measure, and may use position and history."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedbeam.bundle.manifest import SearchSpec
from fedbeam.bundle.search import OnCall, Predict, run_search
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, FloatArray, IntArray
from fedbeam.tasks.beams import NEIGHBOURS, Rankings, Trial, on_curve
from fedbeam.tasks.metrics import MODEL, Ranked
from fedbeam.tasks.probes import ProbeTask
from fedbeam.tasks.searches import Effort

CURVE_ACCEPT_DB = (0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 2.0, 4.0)
"""The values of `accept_db` at which the curve of dB lost against measurements is scored."""


class SearchTask(ProbeTask):
    """Scores a model by running its search. It is mixed into the task of channels or of powers.

    Subclasses make their batches in `draw_batch`, from the calls that a search has made.
    """

    is_detailed = has_curves = True

    @property
    def search_spec(self) -> SearchSpec:
        return self._spec.search or SearchSpec()

    @property
    def keeps_rows_apart(self) -> bool:
        return False

    @abstractmethod
    def true_power_db(self, rows: Dataset) -> FloatArray:
        """Return `true_power` in dB, at the offset at which the meter reports."""

    def efforts(self) -> dict[str, Effort]:
        """A search's own measurements and stages are counted when it is scored."""
        efforts, stages = super().efforts(), self.search_spec.stages
        if stages == "none":
            return efforts | {MODEL: Effort(0, 0)}
        if stages == "many":
            return efforts | {MODEL: replace(efforts[MODEL], broadcast=self.num_broadcast())}
        return efforts

    def methods(self) -> dict[str, Effort]:
        return super().methods() | {NEIGHBOURS: Effort(self._spec.input_shape[0])}

    def num_broadcast(self) -> int:
        """Return how many probes of a search in stages are the same for all UEs."""
        return 0

    def search(
        self,
        trial: Trial,
        predict: Predict,
        accept_db: float | FloatArray,
        on_call: OnCall | None = None,
        next_rows: IntArray | None = None,
        **known: Array,
    ) -> dict[str, Array]:
        """Run `run_search` on the trial's rows, with its noise on all powers and positions."""
        known["accept_db"] = np.full(len(trial.rows), accept_db, dtype=np.float32)
        if "position" not in known and (position := self.positions(trial)) is not None:
            known["position"] = position

        def measure(rows: IntArray, request: Array) -> FloatArray:
            meter = self.meter(replace(trial, rows=trial.rows.take(rows)))
            return meter.formed_db(request) if request.ndim == 3 else meter.codebook_db(request)

        return run_search(predict, measure, known, next_rows, on_call)

    def rank_by_model(self, trial: Trial, predict: Predict, with_curve: bool) -> Rankings:
        """A search in stages also gives the points of its curve, at the SNR of the main scores."""
        accepted = {MODEL: self.settings.accept_db or 0.0}
        if with_curve and trial.snr_db == self.settings.snr_db:
            accepted |= self._curve()
        ranked = self.rank_at_each(trial, predict, sorted(set(accepted.values())))
        return {name: ranked[accept_db] for name, accept_db in accepted.items()}

    def score_names(self, with_baselines: bool) -> list[str]:
        return [*super().score_names(with_baselines), *(self._curve() if with_baselines else ())]

    def _curve(self) -> dict[str, float]:
        """Return the accepted dB of each point of the model's curve, by the point's name."""
        points = sorted({*CURVE_ACCEPT_DB, self.settings.accept_db or 0.0})
        has_curve = self.search_spec.stages == "many"
        return {on_curve(MODEL, accept_db): accept_db for accept_db in points if has_curve}

    def rank_at_each(
        self, trial: Trial, predict: Predict, accepted: list[float]
    ) -> dict[float, Ranked]:
        return {x: self.rank_at(trial.aside("search"), predict, x) for x in accepted}

    def rank_at(self, trial: Trial, predict: Predict, accept_db: float) -> Ranked:
        return self.as_ranked(self.search(trial, predict, accept_db), trial.rows)

    def as_ranked(self, found: Mapping[str, Array], truth: Dataset) -> Ranked:
        """Return what a search has found, with its chosen beam ranked first."""
        chosen = np.arange(len(truth)), found["beam"].clip(min=0)
        scores = found["probabilities"].copy()
        scores[chosen] = np.inf
        return Ranked(
            scores,
            measurements=found["num_measurements"],
            stages=found["num_stages"],
            probability=found["probabilities"][chosen],
            expected_loss_db=found["expected_loss_db"],
            power_error_db=found["beam_power_db"] - self.true_power_db(truth)[chosen],
        )
