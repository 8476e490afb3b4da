"""The root's step from one model to the next. Nothing is changed in place."""

import math
from collections.abc import Mapping

import numpy as np

from fedbeam.ndarrays import FloatArray
from fedbeam.settings.training import StepSettings

Slots = Mapping[str, FloatArray]
"""What an optimizer remembers; empty before the first round."""

_ADAM_SECOND_DECAY = 0.99
_ADAM_EPSILON = 1e-8


def rate_in_round(settings: StepSettings, number: int) -> float:
    rate = settings.rate * min(1, number / (settings.warmup_rounds or 1))
    if settings.rate_decay == "cosine":
        return rate * ((1 + math.cos(math.pi * (number - 1) / settings.rounds)) / 2)
    return rate


def step(
    settings: StepSettings, parameters: FloatArray, slots: Slots, gradient: FloatArray, number: int
) -> tuple[FloatArray, Slots]:
    """Return the model and the slots after round `number`, which counts from 1."""
    rate = rate_in_round(settings, number)
    if settings.server_optimizer == "sgd":
        return parameters - rate * gradient, {}
    if settings.server_optimizer == "momentum":
        return _momentum(parameters, slots, gradient, rate, settings.momentum)
    return _adam(parameters, slots, gradient, rate, settings.momentum, number)


def _momentum(
    parameters: FloatArray, slots: Slots, gradient: FloatArray, rate: float, momentum: float
) -> tuple[FloatArray, Slots]:
    """θ[t+1] = θ[t] − η·g + γ·(θ[t] − θ[t−1]), as in Elbir and Coleri."""
    velocity = momentum * slots.get("velocity", 0.0) - rate * gradient
    return parameters + velocity, {"velocity": velocity}


def _adam(
    parameters: FloatArray,
    slots: Slots,
    gradient: FloatArray,
    rate: float,
    momentum: float,
    number: int,
) -> tuple[FloatArray, Slots]:
    """Kingma and Ba's rule, with bias correction."""
    mean = momentum * slots.get("mean", 0.0) + (1 - momentum) * gradient
    square = _ADAM_SECOND_DECAY * slots.get("square", 0.0) + (1 - _ADAM_SECOND_DECAY) * gradient**2
    spread = np.sqrt(square / (1 - _ADAM_SECOND_DECAY**number)) + _ADAM_EPSILON
    return parameters - rate / (1 - momentum**number) * mean / spread, {
        "mean": mean,
        "square": square,
    }
