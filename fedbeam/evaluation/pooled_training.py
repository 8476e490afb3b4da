"""The central model: the same network, trained on all UEs' rows in one place."""

import logging
from dataclasses import dataclass

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import Dataset
from fedbeam.errors import DivergedError
from fedbeam.learning import server_optimizers
from fedbeam.learning.model import Model
from fedbeam.ndarrays import FloatArray
from fedbeam.plurals import counted
from fedbeam.seeds import stream
from fedbeam.settings.training import FederationSettings, StepSettings, UeSettings
from fedbeam.tasks.beams import CENTRAL
from fedbeam.tasks.metrics import MODEL, MetricSums
from fedbeam.tasks.task import score_rows

logger = logging.getLogger(__name__)

_MAX_BATCH = 4096


class TrainingPlan(UeSettings, StepSettings, FederationSettings):
    """The settings of a federated run that central training follows."""


@dataclass(frozen=True)
class PooledTraining:
    """Trains the model on all UEs' rows at once, which is what federation is compared with.

    The run's optimizer takes one step for each local step, on a batch as large as those of all
    participants together. Nothing is quantized.
    """

    bundle: Bundle
    plan: TrainingPlan

    def score(self, training: Dataset, scored: Dataset) -> dict[str, MetricSums]:
        model = Model(self.bundle, UeSettings.of(self.plan))
        with np.errstate(all="ignore"):
            parameters = self._train(model, training)
        if not np.isfinite(parameters).all():
            raise DivergedError.because("the central model is no longer finite")
        predict = model.predict_with(parameters)
        layers, rng = self.bundle.layers(parameters), stream(self.plan.seed, "central score")
        sums = score_rows(model.task, scored, predict, layers, rng, with_baselines=True)
        return {
            CENTRAL + name.removeprefix(MODEL): each
            for name, each in sums.items()
            if name.startswith(MODEL)
        }

    def _train(self, model: Model, rows: Dataset) -> FloatArray:
        plan, rng = self.plan, stream(self.plan.seed, "central")
        steps = StepSettings.of(plan, rounds=plan.rounds * plan.edge_rounds * plan.local_steps)
        batch_size = min(plan.batch_size * (plan.participants or plan.ues), len(rows), _MAX_BATCH)
        logger.info(
            "Training centrally: %s on %d rows each.", counted(steps.rounds, "step"), batch_size
        )
        parameters = self.bundle.first_parameters(plan.seed)
        slots: server_optimizers.Slots = {}
        for number in range(1, steps.rounds + 1):
            predict = model.predict_with(parameters)
            batch = model.task.draw_batch(rows, np.arange(len(rows)), batch_size, predict, rng)
            _, gradient = model.runtime.gradient(parameters, batch, rng)
            plain_step = parameters - plan.local_rate * gradient
            parameters, slots = server_optimizers.step(steps, parameters, slots, gradient, number)
            if model.statistics is not None:
                parameters[model.statistics] = plain_step[model.statistics]
        return parameters
