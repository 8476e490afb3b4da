"""The same network, trained with no federation: on all rows, on one site's, or on one UE's."""

import logging
from collections.abc import Collection

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import DivergedError
from fedbeam.learning import server_optimizers
from fedbeam.learning.model import Model
from fedbeam.learning.schedule import Schedule
from fedbeam.ndarrays import FloatArray
from fedbeam.plurals import counted
from fedbeam.seeds import stream
from fedbeam.settings.training import FederationSettings, StepSettings, UeSettings
from fedbeam.tasks.beams import CENTRAL, SITE_ALONE, UE_ALONE
from fedbeam.tasks.metrics import MODEL, MetricSums, add_sums
from fedbeam.tasks.task import score_rows

logger = logging.getLogger(__name__)

_MAX_BATCH = 4096
Sums = dict[str, MetricSums]


class TrainingPlan(UeSettings, StepSettings, FederationSettings):
    """The settings of a federated run that central training follows."""


class PooledTraining:
    """Trains the model on some rows at once, which is what federation is compared with.

    It starts from the run's own first parameters. The run's optimizer takes one step for each local
    step, on a batch as large as those of all participants together. Nothing is quantized.
    """

    def __init__(self, bundle: Bundle, plan: TrainingPlan, rows: Dataset) -> None:
        self.bundle, self.plan = bundle, plan
        self._model = Model(bundle, UeSettings.of(plan))
        with np.errstate(all="ignore"):
            self._parameters = self._train(self._model, rows)
        if not np.isfinite(self._parameters).all():
            raise DivergedError.because(f"the model trained on {rows.source} is no longer finite")

    def score(self, rows: Dataset, name: str = CENTRAL, by_snr: bool = True) -> Sums:
        model, parameters = self._model, self._parameters
        layers, rng = self.bundle.layers(parameters), stream(self.plan.seed, "central score")
        sums = score_rows(model.task, rows, model.predict_with(parameters), layers, rng, by_snr)
        return {name + key.removeprefix(MODEL): sums[key] for key in sums if key.startswith(MODEL)}

    def _train(self, model: Model, rows: Dataset) -> FloatArray:
        plan, rng = self.plan, stream(self.plan.seed, "central")
        num_rounds = Schedule.for_rows(plan, len(rows)).last_round(plan)
        steps = StepSettings.of(plan, rounds=num_rounds * plan.edge_rounds * plan.local_steps)
        batch_size = min(plan.batch_size * (plan.participants or plan.ues), len(rows), _MAX_BATCH)
        parameters = self.bundle.first_parameters(plan.seed)
        slots: server_optimizers.Slots = {}
        for number in range(1, steps.rounds + 1):
            predict = model.predict_with(parameters)
            batch = model.task.draw_batch(rows, np.arange(len(rows)), batch_size, predict, rng)
            _, gradient = model.runtime.gradient(parameters, batch, rng)
            plain_step = parameters - plan.local_rate * gradient
            rate = Schedule().rate(steps, number)
            parameters, slots = server_optimizers.step(
                steps, parameters, slots, gradient, number, rate, model.shapes
            )
            if model.statistics is not None:
                parameters[model.statistics] = plain_step[model.statistics]
        return parameters


def trained_alone(
    bundle: Bundle, plan: TrainingPlan, site: Dataset, ues: Collection[Dataset], scored: Dataset
) -> Sums:
    """Score the model that a site trains on its own rows, and the mean of those that its UEs do."""
    logger.info("Training %s alone, and each of its %s.", site.source, counted(len(ues), "UE"))

    def alone(rows: Dataset, num_ues: int) -> PooledTraining:
        own = TrainingPlan.of(plan, ues=num_ues, participants=None)
        return PooledTraining(bundle, own, rows.take(rows_of(rows, Part.TRAIN)))

    total = add_sums(alone(ue, 1).score(scored, UE_ALONE, by_snr=False) for ue in ues)
    means = {
        name: MetricSums.of(sums.num_rows // len(ues), [each / len(ues) for each in sums.totals()])
        for name, sums in total.items()
    }
    return means | alone(site, len(ues)).score(scored, SITE_ALONE)
