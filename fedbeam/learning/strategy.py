"""The server's side of a federated algorithm: client selection, aggregation and the step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fedbeam.learning import selection, server_optimizers
from fedbeam.learning.schedule import Schedule
from fedbeam.learning.selection import ClientInfo
from fedbeam.learning.updates import ClientUpdate, averaging_weights, weighted_sum
from fedbeam.ndarrays import FloatArray
from fedbeam.plugins import Plugin
from fedbeam.seeds import stream
from fedbeam.settings.commands import RunSettings


@dataclass(frozen=True)
class RoundInfo:
    """What a strategy knows of the present round.

    Attributes:
        settings: the run's settings, under their TOML keys.
        key: (round,) at the root and (round, edge round) at an edge, with rounds counted from 1.
        local_steps: the steps that each UE takes in this round (E_c).
        step_length: except in `select`, the weighted mean of the updates' step lengths.
        share: except in `select`, the updates' share of all the connected clients' training rows.
        schedule: what early stopping has decided so far.
        shapes: except in `select`, the shape of each layer of the model.
    """

    settings: RunSettings
    key: tuple[int, ...]
    local_steps: int = 1
    step_length: float = 0.0
    share: float = 0.0
    schedule: Schedule = field(default_factory=Schedule)
    shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def number(self) -> int:
        return self.key[0]

    @property
    def rate(self) -> float:
        """The server's learning rate in this round, after any decay."""
        return self.schedule.rate(self.settings, self.number)

    def rng(self, *purpose: str) -> np.random.Generator:
        """Return a generator that depends only on the run's seed, the round and the purpose."""
        return stream(self.settings.seed, *purpose, *self.key)


class Strategy(Plugin):
    """The default algorithm. A subclass overrides any of its methods.

    A strategy is made with no arguments. Whatever it assigns to `self` goes into each checkpoint.
    Edges run `select` and `aggregate` too; only the root runs `broadcast` and `apply`.
    """

    kind = "strategy"
    built_in: ClassVar[dict[str, type]] = {}
    requires: ClassVar[Mapping[str, object]] = {}
    """Settings that the algorithm depends on, such as `transforms` or `asynchronous`."""
    needs_single_updates: ClassVar[bool] = False
    """Whether it must see each UE's own update, which masked sums cannot give."""

    slots: server_optimizers.Slots = {}  # noqa: RUF012 (It is replaced, and never changed.)
    turns_so_far: int | None = None

    def select(
        self, clients: Sequence[ClientInfo], count: int, round: RoundInfo
    ) -> Sequence[ClientInfo]:
        """Return idle clients in order of preference. The first `count` UEs among them train."""
        if count >= sum(client.num_ues for client in clients):
            return clients
        if round.settings.schedule != "turns":
            rng = round.rng("participants", clients[0].name)
            return selection.at_random(clients, rng, by_speed=round.settings.schedule == "speed")
        team_size = round.settings.team_size or 1
        turns = math.ceil(count / team_size)
        start = (sum(round.key) - 1) * turns if self.turns_so_far is None else self.turns_so_far
        self.turns_so_far = start + turns
        return selection.in_turn(clients, turns, start, team_size)

    def broadcast(self) -> FloatArray | None:
        """Return a vector to send with the model, which the UEs' update transforms can read."""
        return None

    def aggregate(self, updates: Sequence[ClientUpdate], round: RoundInfo) -> FloatArray:
        """Return the change that averaging would subtract from the model.

        It is the mean of step length × gradient, weighted by training rows. The updates are in
        the order of their names, and have been checked and clipped.
        """
        return weighted_sum(updates, averaging_weights(updates))

    def apply(self, parameters: FloatArray, change: FloatArray, round: RoundInfo) -> FloatArray:
        """Return the next model, by a step of `--server-optimizer`."""
        # Over the local rate, the change is the gradient of one step, or the sum over several.
        gradient = change / round.settings.local_rate
        parameters, self.slots = server_optimizers.step(
            round.settings, parameters, self.slots, gradient, round.number, round.rate, round.shapes
        )
        return parameters
