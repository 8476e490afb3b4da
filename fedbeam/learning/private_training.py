"""DP-SGD (Abadi and others, 2016) on one UE, which trusts neither its server nor its teammates.

Whatever a server asks for, each update costs the same share of the run's budget. More local steps,
or a larger batch, only call for more noise.
"""

import functools
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedbeam.bundle.manifest import COLUMN_INPUTS
from fedbeam.bundle.rowwise.clipping import ClippedGradients
from fedbeam.bundle.rowwise.graph import RowwiseGraph, lanes_for
from fedbeam.bundle.rowwise.trace import Trace
from fedbeam.data.dataset import Column, Dataset, DataShape
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import InputError
from fedbeam.learning.local_training import LocalTrainer
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.learning.transforms import Turn
from fedbeam.ndarrays import Array, FloatArray, IntArray
from fedbeam.privacy.accounting import Budget, Cost, step_cost
from fedbeam.privacy.ledger import Ledger
from fedbeam.privacy.noise import poisson_sample, with_noise
from fedbeam.privacy.scores import SCORES_SHARE, noised_sums
from fedbeam.settings.models import recipe_for
from fedbeam.tasks.metrics import MODEL, MetricSums
from fedbeam.tasks.task import score_rows

logger = logging.getLogger(__name__)

_COUNT_SHARE = 0.02
_UPDATES_SHARE = 1 - _COUNT_SHARE - SCORES_SHARE
# Rows are scored one at a time, so a UE with more training rows than this scores only a sample.
_ROWS_TO_SCORE_ALL = 20_000
_DTYPES = {"channel": np.complex64, "power": np.float32, "image": np.uint8}


class PrivateTrainer(LocalTrainer):
    """A trainer whose every result is differentially private for each row, and is charged first.

    Args:
        num_updates: how many updates the server plans to ask of this UE.

    Attributes:
        num_rows: a noised count of its training rows, which stands in for the true one.
    """

    def __init__(
        self,
        name: str,
        rows: Dataset,
        model: Model,
        folder: Path | None,
        run: str,
        *,
        epsilon: float,
        num_updates: int,
        ledger: Ledger,
    ) -> None:
        super().__init__(name, rows, model, folder, run)
        self._graphs = RowwiseModel.shared(model, rows.shape)
        spec = model.bundle.manifest.spec
        self._norm = model.settings.clip_norm or recipe_for(spec.model, spec.kind).clip_norm
        self._budget, self._ledger, self._num_updates = Budget(epsilon), ledger, num_updates
        self._key = f"{run}:{epsilon}:{num_updates}"
        opened = ledger.open_run(self._key, self._budget, num_updates, self._noised_count)
        self._share, self.num_rows = opened.share, opened.num_rows
        self.batch_size = min(model.settings.batch_size, self.num_rows)
        # The server knows the run's seed, so not even simulated radio noise may come from it.
        self._rng = np.random.default_rng()
        self._last: tuple[object, FloatArray] | None = None
        self._warnings: set[str] = set()

    def draw_ahead(self, turn: Turn) -> None:
        """Its rows are sampled only once the ledger has been charged."""

    def descend(self, turn: Turn) -> tuple[float, FloatArray]:
        """Give no loss. A request that is repeated gets the same gradient again, at no cost."""
        asked = turn.round_key, turn.local_steps, turn.parameters.tobytes()
        if self._last and self._last[0] == asked and not self.model.settings.transforms:
            return 0.0, self._last[1].copy()
        num_steps, self._chance = turn.local_steps, min(1, self.batch_size / self.num_rows)
        share = self._share * _UPDATES_SHARE / (self._num_updates * num_steps)
        self._noise = self._budget.noise_for(share, self._chance)
        cost = num_steps * step_cost(self._chance, self._noise)
        if not self._ledger.charge(self._key, "update", cost):
            self._warn_once(
                "has made all the updates that its --epsilon was planned for. Its further ones in "
                "this run are empty."
            )
            return 0.0, np.zeros_like(turn.parameters)
        self._last = asked, super().descend(turn)[1]
        return 0.0, self._last[1].copy()

    def evaluate(self, parameters: FloatArray, part: Part) -> Metrics:
        """Score only the model, only on the test rows, and only once."""
        noise = self._budget.noise_for(self._share * SCORES_SHARE)
        if part != Part.TEST or not self._ledger.charge(self._key, "scores", step_cost(1.0, noise)):
            return Metrics({}, 0)
        sample = poisson_sample(rows_of(self._rows, part), _ROWS_TO_SCORE_ALL / self.num_rows)
        by_row = []
        for row in sample:
            with suppress(Exception):  # The failure, and its text, would tell of this row.
                own, (rng,) = self._rows.take(row[None]), self._rng.spawn(1)
                by_row.append(self._graphs.score(parameters, own, rng))
        return Metrics({MODEL: noised_sums(by_row, noise, self.model.task.num_sums)}, 1)

    def finish(self) -> None:
        self._ledger.close_run(self._key)

    def _batch_gradient(self, parameters: FloatArray, turn: Turn) -> tuple[float, FloatArray]:
        total = self._clipped_sum(parameters, poisson_sample(self._training, self._chance))
        noised = with_noise(total, self._noise * self._norm) / (self._chance * self.num_rows)
        return 0.0, noised.astype(np.float32)

    def _clipped_sum(self, parameters: FloatArray, sample: IntArray) -> Array:
        """If anything fails, find the rows that it fails on, and tell only the UE's own log."""
        try:
            if len(sample):
                rows = self._rows.take(sample)
                return self._graphs.clipped_sum(parameters, rows, self._norm, self._rng)
        except Exception as error:
            self._warn_once(f"leaves out the rows on which a step fails ({type(error).__name__}).")
        total = np.zeros(len(parameters))
        for half in np.array_split(sample, 2) if len(sample) > 1 else ():
            total += self._clipped_sum(parameters, half)
        return total

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning("%s %s", self._name, warning)

    def _noised_count(self, share: float) -> tuple[int, Cost]:
        """Gradients are divided by the count, so it is kept from falling below its own noise."""
        noise = self._budget.noise_for(share * _COUNT_SHARE)
        count = with_noise(np.array([len(self._training)], np.float64), noise)[0]
        return math.ceil(max(count, noise)), step_cost(1.0, noise)


class RowwiseModel:
    """A model whose graphs see one row at a time. It is built, and checked, on a made-up row."""

    def __init__(self, model: Model, shape: DataShape) -> None:
        manifest = model.bundle.manifest
        model.check_protectable()
        self._model, self._inference = model, dict[frozenset[str], RowwiseGraph]()
        self._num_lanes = lanes_for(model.settings.batch_size)
        columns: dict[Column, Array] = {"direction": np.zeros(1), "label": np.zeros(1, np.int64)}
        columns["position"] = np.ones((1, *COLUMN_INPUTS["position"]))
        values: Array = np.ones((1, *shape.row_shape), _DTYPES[shape.kind])
        row = Dataset(kind=shape.kind, values=values, source="", columns=columns)
        parameters, rng = np.zeros(manifest.num_parameters, np.float32), np.random.default_rng(0)
        self.score(parameters, row, rng)
        batch = self._batch(parameters, row, rng)
        trace = Trace(model.bundle.gradient_graph, self._shared(parameters), batch)
        self.gradients = ClippedGradients(trace, manifest.num_parameters, self._num_lanes)

    @classmethod
    @functools.lru_cache(maxsize=1)
    def shared(cls, model: Model, shape: DataShape) -> "RowwiseModel":
        """Return one for all the UEs of a process."""
        return cls(model, shape)

    def clipped_sum(
        self, parameters: FloatArray, rows: Dataset, norm: float, rng: np.random.Generator
    ) -> Array:
        batch = self._batch(parameters, rows, rng)
        return self.gradients.sum(self._shared(parameters), batch, norm)

    def score(self, parameters: FloatArray, row: Dataset, rng: np.random.Generator) -> MetricSums:
        predict = functools.partial(self._predict, parameters)
        layers = self._model.bundle.layers(parameters)
        return score_rows(self._model.task, row, predict, layers, rng, with_baselines=False)[MODEL]

    def _batch(
        self, parameters: FloatArray, rows: Dataset, rng: np.random.Generator
    ) -> dict[str, Array]:
        batch = self._model.task.batch_by_row(
            rows, functools.partial(self._predict, parameters), rng
        )
        return self._model.runtime.with_masks(batch, rng)

    def _predict(self, parameters: FloatArray, inputs: Mapping[str, Array]) -> dict[str, Array]:
        shared, plain = self._shared(parameters), self._model.runtime.inference
        inputs, names = plain.with_blanks(inputs), plain.output_names
        if (given := frozenset(inputs)) not in self._inference:
            trace = Trace(self._model.bundle.inference_graph, shared, inputs)
            if "num_probes" in names:
                _check_stages_fit(trace)
            self._inference[given] = RowwiseGraph(trace, names, self._num_lanes)
        chunks = zip(*self._inference[given].run(shared, inputs), strict=True)
        return {name: np.concatenate(each)[:, 0] for name, each in zip(names, chunks, strict=True)}

    def _shared(self, parameters: FloatArray) -> dict[str, Array]:
        bundle = self._model.bundle
        return {**bundle.frozen, **self._model.task.tables, **bundle.layers(parameters)}


def _check_stages_fit(trace: Trace) -> None:
    """Otherwise a whole batch would fail if any one of its rows went on to a second stage."""
    for taken, given in (("state", "next_state"), ("power_db", "probabilities")):
        kinds = {
            (x.shape, x.dtype)
            for x in (trace.values.get(taken), trace.values.get(given))
            if x is not None
        }
        if len(kinds) > 1:
            raise InputError(f"The model's output {given} does not fit its input {taken}.")
