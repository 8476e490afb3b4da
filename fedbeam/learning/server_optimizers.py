"""The root's step from one model to the next. Nothing is changed in place."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from fedbeam.ndarrays import FloatArray
from fedbeam.settings.training import StepSettings

Slots = Mapping[str, FloatArray]
"""What an optimizer remembers; empty before the first round."""

_ADAM_SECOND_DECAY = 0.99
_ADAM_EPSILON = 1e-8
# Muon leaves a layer with fewer rows or columns than this to Adam.
_MUON_LEAST_SIDE = 8
# The root mean square of Muon's step over its rate. Adam's is about the same.
_MUON_STEP = 0.4
# Directions this far below the usual size are mostly rounding noise, and are not lengthened fully.
_MUON_DAMPING = 0.05


def step(
    settings: StepSettings,
    parameters: FloatArray,
    slots: Slots,
    gradient: FloatArray,
    number: int,
    rate: float,
    shapes: Sequence[tuple[int, ...]] = (),
) -> tuple[FloatArray, Slots]:
    """Return the model and the slots after round `number`, which counts from 1.

    `rate` is that of this round, and `shapes` are those of the model's layers.
    """
    momentum = settings.momentum
    if settings.server_optimizer == "sgd":
        return parameters - rate * gradient, {}
    if settings.server_optimizer == "momentum":
        return _momentum(parameters, slots, gradient, rate, momentum)
    stepped, slots = _adam(parameters, slots, gradient, rate, momentum, number)
    if settings.server_optimizer == "muon":
        nesterov = momentum * slots["mean"] / (1 - momentum**number) + (1 - momentum) * gradient
        bounds = itertools.accumulate(map(math.prod, shapes), initial=0)
        for (start, end), shape in zip(itertools.pairwise(bounds), shapes, strict=True):
            if len(shape) > 1 and min(shape[0], math.prod(shape[1:])) >= _MUON_LEAST_SIDE:
                direction = _orthogonalized(nesterov[start:end].reshape(shape[0], -1))
                stepped[start:end] = parameters[start:end] - rate * direction.ravel()
    return stepped, slots


def _orthogonalized(matrix: FloatArray) -> FloatArray:
    """Return the direction of Muon (Jordan and others, 2024): U·Vᵀ, for the matrix U·S·Vᵀ.

    A gradient is dominated by a few directions. With all of them made equally long, the weak ones
    are learned in as few rounds as the strong ones.
    """
    if not 0 < (largest := np.abs(matrix).max()) < np.inf:
        return matrix
    left, sizes, right = np.linalg.svd(matrix / largest, full_matrices=False)
    sizes /= np.sqrt(sizes**2 + _MUON_DAMPING**2 * np.mean(sizes**2))
    return np.asarray(_MUON_STEP * math.sqrt(max(matrix.shape)) * (left * sizes) @ right)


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
