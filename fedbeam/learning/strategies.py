"""The built-in strategies. They use nothing that a user's own strategy could not."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

import numpy as np

from fedbeam import plugins
from fedbeam.errors import InputError, suggest
from fedbeam.learning.codecs import Codec
from fedbeam.learning.strategy import RoundInfo, Strategy
from fedbeam.learning.transforms import UpdateTransform
from fedbeam.learning.updates import ClientUpdate, weighted_sum
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.base import flag
from fedbeam.settings.commands import RunSettings

S = TypeVar("S", bound=RunSettings)


class Paper(Strategy):
    """Elbir and Coleri's rule: θ[t+1] = θ[t] − η·g + γ·(θ[t] − θ[t−1]), for the mean gradient g."""

    requires: ClassVar = {"server_optimizer": "momentum"}


class FedAvg(Strategy):
    """McMahan et al. (2017): the next model is the row-weighted mean of the clients' models."""

    requires: ClassVar = {"server_optimizer": "sgd"}


class FedProx(Strategy):
    """Li et al. (2020): FedAvg, with μ/2·‖θ − θ[t]‖² added to each client's loss."""

    requires: ClassVar = {"server_optimizer": "sgd", "transforms": ("proximal",)}


class FedAdam(Strategy):
    """Reddi et al. (2021), algorithm 2, for the clients' mean step Δ and the server's rate η.

    m ← β₁·m + (1 − β₁)·Δ,  v ← β₂·v + (1 − β₂)·Δ²,  θ ← θ + η·m/(√v + τ)
    """

    requires: ClassVar = {"server_optimizer": "adam"}
    options: ClassVar = {"beta2": 0.99, "tau": 1e-3}
    mean: FloatArray | float = 0.0
    square: FloatArray | float

    def __init__(self) -> None:
        self.square = self.options["tau"] ** 2

    def apply(self, parameters: FloatArray, change: FloatArray, round: RoundInfo) -> FloatArray:
        beta1, beta2, tau = round.settings.momentum, self.options["beta2"], self.options["tau"]
        self.mean = beta1 * self.mean - (1 - beta1) * change
        self.square = beta2 * self.square + (1 - beta2) * change**2
        return np.asarray(parameters + round.rate * self.mean / (np.sqrt(self.square) + tau))


class FedBuff(Strategy):
    """Nguyen et al. (2022): step by the mean of the next K updates, each over √(1 + staleness)."""

    requires: ClassVar = {"server_optimizer": "sgd", "asynchronous": True}

    def aggregate(self, updates: Sequence[ClientUpdate], round: RoundInfo) -> FloatArray:
        weights = [each.step_length / (1 + each.staleness) ** 0.5 for each in updates]
        return weighted_sum(updates, np.array(weights) / len(updates))


class Scaffold(Strategy):
    """Karimireddy et al. (2020), option II: control variates correct the clients' drift.

    A client's variate changes by its mean corrected gradient less the server's variate c. So the
    server can follow c, the mean of all the variates, from the updates alone.
    """

    requires: ClassVar = {"server_optimizer": "sgd", "transforms": ("control_variates",)}
    variate: FloatArray | None = None

    def broadcast(self) -> FloatArray | None:
        return self.variate

    def apply(self, parameters: FloatArray, change: FloatArray, round: RoundInfo) -> FloatArray:
        variate = np.zeros_like(change) if self.variate is None else self.variate
        one_turn = round.settings.local_rate * round.local_steps
        self.variate = variate + round.share * (change - round.step_length * variate) / one_turn
        return super().apply(parameters, change, round)


Strategy.built_in.update(
    {each.__name__.lower(): each for each in (Paper, FedAvg, FedAdam, FedBuff, FedProx, Scaffold)}
)


def strategy_class(settings: RunSettings) -> type[Strategy]:
    name = settings.strategy
    return plugins.find(Strategy, name, settings.option_values) if name else Strategy


def with_strategy_settings(settings: S) -> S:
    """Return the settings with those that their strategy requires, and check the plug-ins."""
    plugins.load(settings.plugins)
    strategy, given = strategy_class(settings), settings.given()
    required = type(settings).of(settings, **strategy.requires)
    for key in strategy.requires.keys() & given.keys() - {"transforms"}:
        if given[key] != getattr(required, key):
            raise InputError(
                f"--strategy {settings.strategy} needs {flag(key)} {strategy.requires[key]}, "
                f"not {given[key]}."
            )
    if transforms := tuple(dict.fromkeys(required.transforms + settings.transforms)):
        required = type(settings).of(required, transforms=transforms)
    used = [strategy, *(plugins.find(UpdateTransform, name, {}) for name in transforms)]
    used += [plugins.find(Codec, settings.codec, {})] if settings.codec else []  # type: ignore[type-abstract]
    known = sorted({name for plugin in used for name in plugin.options})
    for name in settings.option_values.keys() - known:
        raise InputError(
            f"--options sets '{name}', but the strategy, codec and transforms of this run take "
            f"{', '.join(known) or 'no options'}.{suggest(name, known)}"
        )
    return required
