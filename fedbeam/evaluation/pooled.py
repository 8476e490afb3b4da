"""The comparisons that need many UEs' rows in one place, as only `train` and `evaluate` have."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.errors import DivergedError
from fedbeam.evaluation.curves import tuned_curves
from fedbeam.learning import server_optimizers
from fedbeam.learning.model import Model
from fedbeam.ndarrays import ComplexArray, FloatArray, IntArray
from fedbeam.plurals import counted
from fedbeam.radio import precoding
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.radio.codebooks import beam_gain
from fedbeam.seeds import stream
from fedbeam.settings.training import FederationSettings, StepSettings, UeSettings
from fedbeam.tasks.beams import CENTRAL, MOST_FREQUENT, NEIGHBOURS, BeamTask, Trial
from fedbeam.tasks.channels import WholeChannelTask
from fedbeam.tasks.metrics import MODEL, MetricSums, add_sums, best_of
from fedbeam.tasks.probes import ProbeTask
from fedbeam.tasks.results import Results, merge_tables, score_tables
from fedbeam.tasks.task import Task, in_chunks, sample, score_rows

_NUM_NEIGHBOURS = 5
# The search takes time in proportion to the product of these two.
MAX_REFERENCE_ROWS = 10_000
MAX_SCORED_ROWS = 20_000
_MAX_TUNING_ROWS = 2_000
NUM_DRAWS = 100
MAX_USERS = 8
logger = logging.getLogger(__name__)

_MAX_BATCH = 4096


def with_comparisons(
    results: Results,
    task: Task,
    training: Dataset,
    validation: Dataset,
    scored: Dataset,
    central: "PooledTraining | None",
    seed: int,
) -> Results:
    """Add the methods that are fitted on `training`, and the searches that `validation` tunes.

    `task` is that of the exported model, so it has the trained probes. It stays tuned.
    """
    sums = central.score(training, scored) if central else {}
    if isinstance(task, BeamTask) and len(training):
        sums |= _score_fitted(task, training, scored, stream(seed, "pooled baselines"))
    if isinstance(task, ProbeTask) and len(validation):
        rng = stream(seed, "tuned searches")
        if retuned := task.tune(sample(validation, _MAX_TUNING_ROWS, rng), rng):
            rank = functools.partial(task.search_scores, names=retuned)
            chunks = in_chunks(sample(scored, MAX_SCORED_ROWS, rng))
            sums |= add_sums(
                task.score_methods(rows, rank, {}, rng, by_snr=True) for rows in chunks
            )
    results = merge_tables(results, score_tables(task, sums))
    if isinstance(task, ProbeTask) and task.has_curves and len(validation) and results["test"]:
        budget, rng = results["test"]["measurements"], stream(seed, "curves")
        results = merge_tables(
            results, tuned_curves(task, training, validation, scored, budget, rng)
        )
    return results


def sum_rates(
    task: BeamTask,
    predictor: BeamPredictor,
    users: Sequence[ComplexArray],
    link_snr_db: float,
    seed: int,
) -> Results:
    """Return the `sum_rate` of each method, for whole narrowband channels at one SNR."""
    has_one_snr = task.settings.noise_floor_db is None
    if not isinstance(task, WholeChannelTask) or not has_one_snr or users[0].shape[1] > 1:
        return {}
    if predictor.extra_inputs:  # The users that are drawn here are channels alone.
        return {}
    rates = mean_sum_rates(
        [channels[:, 0] for channels in users if len(channels)],
        predictor.predict,
        task.codebook.vectors,
        task.settings.snr_db,
        [link_snr_db],
        stream(seed, "sum rate"),
    )
    return {"link_snr_db": link_snr_db, "sum_rate": rates[link_snr_db]}


def _score_fitted(
    task: BeamTask, reference: Dataset, rows: Dataset, rng: np.random.Generator
) -> dict[str, MetricSums]:
    """Score two baselines that are fitted on `reference`, which must not hold any of `rows`.

    most_frequent_beam: the beam that is best most often, with no measurement.
    nearest_neighbours: the beam of highest mean relative power in the 5 reference rows whose
        observed amplitudes, at norm 1, are nearest.
    """
    patterns, powers = [], []
    for chunk in in_chunks(sample(reference, MAX_REFERENCE_ROWS, rng)):
        patterns.append(_pattern(task, Trial(chunk, {}, rng, task.settings.snr_db)))
        powers.append((power := task.true_power(chunk)) / power.max(axis=1, keepdims=True))
    known, known_power = np.concatenate(patterns).T.copy(), np.concatenate(powers)
    wins = np.bincount(known_power.argmax(axis=1), minlength=known_power.shape[1]).astype(float)

    def rank(trial: Trial) -> dict[str, FloatArray]:
        nearest = best_of(_pattern(task, trial) @ known, min(_NUM_NEIGHBOURS, len(known_power)))
        return {
            MOST_FREQUENT: np.tile(wins, (len(trial.rows), 1)),
            NEIGHBOURS: known_power[nearest].mean(axis=1),
        }

    chunks = in_chunks(sample(rows, MAX_SCORED_ROWS, rng))
    return add_sums(task.score_methods(chunk, rank, {}, rng, by_snr=True) for chunk in chunks)


def _pattern(task: BeamTask, trial: Trial) -> FloatArray:
    power = task.observed_power(trial)
    total = np.maximum(power.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return np.asarray(np.sqrt(power / total), dtype=np.float32)


def mean_sum_rates(
    channels_by_ue: Sequence[ComplexArray],
    choose_beams: Callable[[ComplexArray], IntArray],
    codebook: ComplexArray,
    snr_db: float,
    link_snrs_db: Sequence[float],
    rng: np.random.Generator,
) -> dict[float, dict[str, float]]:
    """Return each method's mean in bit/s/Hz, for each link SNR.

    The mean is over draws of one channel from each of up to 8 UEs, scaled to ‖h‖² = N. Beams are
    chosen once, from noisy estimates at `snr_db`; the baseband stage and the rate use the true
    channels.
    """
    num_antennas = codebook.shape[1]
    num_users = min(MAX_USERS, len(channels_by_ue), num_antennas)
    drawn = [
        channels_by_ue[ue][rng.integers(len(channels_by_ue[ue]))]
        for _ in range(NUM_DRAWS)
        for ue in rng.choice(len(channels_by_ue), num_users, replace=False)
    ]
    flat = unit_power(np.array(drawn)[:, None])[0][:, 0]
    noisy = flat + draw_noise(np.full(len(flat), snr_db), (num_antennas,), rng)
    channels, estimates = (rows.reshape(NUM_DRAWS, num_users, -1) for rows in (flat, noisy))
    beams = {
        MODEL: codebook[choose_beams(noisy).reshape(NUM_DRAWS, num_users)],
        "matched_filter": codebook[beam_gain(estimates, codebook).argmax(axis=-1)],
        "somp": codebook[precoding.somp_beams(estimates, codebook)],
        "best_beam": codebook[beam_gain(channels, codebook).argmax(axis=-1)],
        "phase_only": precoding.phase_only_beams(channels),
    }
    precoders = {name: precoding.hybrid_precoder(channels, beams[name]) for name in beams}
    precoders["digital"] = precoding.digital_precoder(channels)
    return {
        link_snr_db: {
            name: float(precoding.sum_rate(channels, precoder, link_snr_db).mean())
            for name, precoder in precoders.items()
        }
        for link_snr_db in link_snrs_db
    }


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
