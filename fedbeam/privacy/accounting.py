"""The Rényi accountant: what a noised sum costs, and the ε that costs add up to.

The cost of a step is from Mironov, Talwar and Zhang (2019), and its conversion to ε from Canonne,
Kamath and Steinke (2020). Neighbouring data sets differ by adding or removing one row.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

DELTA = 1e-5
ORDERS = np.array([*range(2, 65), 80, 96, 128, 160, 192, 256])
Cost = NDArray[np.float64]
"""A Rényi divergence at each of the `ORDERS`. The costs of several steps add."""

# Below this cost, rounding could pass for a saving by sampling, so none is claimed.
_NEGLIGIBLE = 1e-9
_CONVERSION = np.log1p(-1 / ORDERS) - np.log(DELTA * ORDERS) / (ORDERS - 1)
_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(ORDERS[-1] + 1)])


def _divergence(chance: float, noise: float, order: int) -> float:
    """Return log Σₖ C(α, k)·(1 − q)^(α − k)·qᵏ·exp((k² − k)/2σ²), over α − 1."""
    unsampled = order / (2 * noise**2)
    if chance == 1 or unsampled < _NEGLIGIBLE:
        return unsampled
    k = np.arange(order + 1)
    terms = _LOG_FACTORIALS[order] - _LOG_FACTORIALS[k] - _LOG_FACTORIALS[order - k]
    terms += (order - k) * math.log1p(-chance) + k * math.log(chance) + (k * k - k) / (2 * noise**2)
    return max(0.0, float(np.logaddexp.reduce(terms))) / (order - 1)


@functools.lru_cache(maxsize=4096)
def step_cost(chance: float, noise: float) -> Cost:
    """Return the cost of one sum, to which each row adds a vector of norm 1 with this chance.

    `noise` is the standard deviation of the Gaussian noise in each value of the sum.
    """
    return np.array([_divergence(chance, noise, int(order)) for order in ORDERS])


def epsilon_of(cost: Cost) -> float:
    return float((cost + _CONVERSION).min()) if cost.any() else 0.0


class Budget:
    """An ε, as the most that may be spent at one order: that which suits it best with no sampling.

    A server chooses each step after seeing the last. Stopping at a limit is sound against that only
    at an order which is fixed beforehand (Feldman and Zrnic, 2021).
    """

    def __init__(self, epsilon: float) -> None:
        self.epsilon, self._at = epsilon, int(np.argmax((epsilon - _CONVERSION) / ORDERS))
        self._limit = float(epsilon - _CONVERSION[self._at])

    @property
    def whole(self) -> Cost:
        """The cost of spending it all on one sum of all rows."""
        return np.asarray(self._limit * ORDERS / ORDERS[self._at] * (1 - 1e-9))

    def covers(self, cost: Cost) -> bool:
        return bool(cost[self._at] <= self._limit)

    def room_for(self, cost: Cost, spent: Cost) -> float:
        """Return how many times this cost fits into what is left."""
        return float((self._limit - spent[self._at]) / cost[self._at])

    def noise_for(self, share: float, chance: float = 1.0) -> float:
        """Return the least noise with which one step costs at most this share of the budget."""
        return _least_noise(int(ORDERS[self._at]), share * self._limit * (1 - 1e-6), chance)


@functools.lru_cache(maxsize=4096)
def _least_noise(order: int, cost: float, chance: float) -> float:
    too_little, enough = 0.0, math.sqrt(order / (2 * cost))  # Sampling only lowers the cost.
    while cost > _NEGLIGIBLE and enough - too_little > 1e-4 * enough:
        if _divergence(chance, middle := (too_little + enough) / 2, order) <= cost:
            enough = middle
        else:
            too_little = middle
    return enough
