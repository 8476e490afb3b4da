"""The root's loop: ask the cohort for updates, step the model, validate. It knows no transport."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedbeam.errors import DivergedError
from fedbeam.learning import optimizers
from fedbeam.learning.cohort import Counts, census
from fedbeam.learning.tier import Outcome, Tier
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Scores, TrainOrder
from fedbeam.ndarrays import BoolArray, FloatArray
from fedbeam.settings.commands import RunSettings
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

# Multiples of the loss at chance. Adam's first steps can overshoot it a few times over.
_EXPLODED_LOSS = 100.0
_FAILED_FINAL_LOSS = 2.0
# The difference of two such values is still a float32.
_LARGEST_PARAMETER = 1e37


@dataclass(frozen=True, kw_only=True)
class History:
    """What a run has to remember besides its arrays. Everything is a total since round 1."""

    num_rounds: int = 0
    costs: Costs = field(default_factory=Costs)
    counts: Counts = field(default_factory=Counts)
    train_seconds: float = 0.0
    first_loss: float = 0.0
    untrained: Scores | None = None
    validation: Scores | None = None
    reached_target: bool = False
    tuner: bytes = b""
    edge_tuners: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Progress:
    """A run between two rounds: all that is needed to go on from there.

    `version` is the model: what members hold, and what is scored and exported. `goal` is where the
    optimizer has got to. They differ by what the last change's encoding lost; the next adds it.
    """

    version: Version
    goal: FloatArray
    slots: optimizers.Slots
    history: History


@dataclass(frozen=True)
class Round:
    progress: Progress
    report: RoundReport
    loss: float
    scores: Scores | None


def first_hyperparameters(settings: RunSettings) -> Hyperparameters:
    everyone = math.ceil(settings.ues / 2) if settings.asynchronous else settings.ues
    return Hyperparameters(
        settings.participants or everyone, settings.local_steps, settings.edge_rounds
    )


def is_finished(history: History, settings: RunSettings) -> bool:
    return history.reached_target or history.num_rounds >= settings.rounds


def run_rounds(tier: Tier, settings: RunSettings, progress: Progress) -> Iterator[Round]:
    """Yield each round from `progress` on, until the target or the last round."""
    history = progress.history
    tuner_client = tier.advise_from(
        first_hyperparameters(settings), history.tuner or None, settings
    )
    earlier_counts, clock_zero = history.counts, time.perf_counter() - history.train_seconds
    if history.untrained is None:
        history = replace(history, untrained=tier.validate(progress.version))
    while not is_finished(history, settings):
        number = history.num_rounds + 1
        tier.rounds.edge_tuners = history.edge_tuners
        order = TrainOrder(
            (number,), _with_late_joiners(tuner_client.hyperparameters, tier, settings)
        )
        outcome = tier.train(progress.version, order, order.round_key)
        goal, slots = _step(settings, progress, outcome, number, tier.model.statistics)
        version = tier.model.downlink.towards(progress.version, goal, at_edge=False)
        is_last = number == settings.rounds
        scores = tier.validate(version) if is_last or number % settings.eval_every == 0 else None
        report = tier.report(outcome, scores)
        epochs = {c.name: c.update.edge for c in outcome.average.contributions if c.update.edge}
        history = replace(
            history,
            num_rounds=number,
            costs=history.costs + outcome.costs,
            counts=earlier_counts + tier.cohort.counts,
            train_seconds=time.perf_counter() - clock_zero,
            first_loss=history.first_loss or outcome.average.loss,
            validation=scores or history.validation,
            reached_target=tier.meets_target(scores),
            tuner=tuner_client.state(),
            edge_tuners={**history.edge_tuners, **{n: e.tuner_state for n, e in epochs.items()}},
        )
        _check_loss(outcome.average.loss, _EXPLODED_LOSS, history, tier)
        progress = Progress(version, goal, slots, history)
        yield Round(progress, report, outcome.average.loss, scores)


def score_on_test_rows(tier: Tier, progress: Progress) -> Scores:
    """Test the trained model, unless it has diverged: a round's loss is from before its step."""
    test, history = tier.rounds.test(progress.version), progress.history
    if test.loss is not None and not history.reached_target:
        _check_loss(test.loss, _FAILED_FINAL_LOSS, history, tier)
    return test


def _with_late_joiners(
    hyperparameters: Hyperparameters, tier: Tier, settings: RunSettings
) -> Hyperparameters:
    """Unless K was chosen, by the user or a tuner, UEs beyond `ues` take part too."""
    if settings.participants or settings.active_tuner or settings.asynchronous:
        return hyperparameters
    return replace(hyperparameters, participants=max(settings.ues, census(tier.cohort).num_ues))


def _step(
    settings: RunSettings,
    progress: Progress,
    outcome: Outcome,
    number: int,
    statistics: BoolArray | None,
) -> tuple[FloatArray, optimizers.Slots]:
    """Over the local rate, the change is the mean gradient of one step, or the sum over several."""
    with np.errstate(all="ignore"):
        gradient = outcome.average.change / settings.local_rate
        parameters, slots = optimizers.step(
            settings, progress.goal, progress.slots, gradient, number
        )
    if statistics is not None:  # They are averaged, whatever the optimizer.
        parameters[statistics] = (progress.goal - outcome.average.change)[statistics]
    if not np.abs(parameters).max() < _LARGEST_PARAMETER:
        raise DivergedError.because(f"the model has overflowed in round {number}")
    return parameters, slots


def _check_loss(loss: float, most: float, history: History, tier: Tier) -> None:
    at_chance = max(history.first_loss, tier.model.bundle.manifest.loss_at_chance)
    if loss >= most * at_chance:
        raise DivergedError.because(
            f"a loss of {history.first_loss:.3g} became {loss:.3g} in round {history.num_rounds}"
        )
