"""Simulated UEs whose gradients torch computes together. Their messages are those of any UE."""

import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.learning.model import Model
from fedbeam.learning.ue import Turn, Ue
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Answer, FinishOrder, ScoreOrder, TrainOrder, Update
from fedbeam.models.batched import BatchedSteps, open_device
from fedbeam.ndarrays import FloatArray
from fedbeam.simulation.local import LocalTransport
from fedbeam.wire.messages import Received
from fedbeam.wire.ue_host import UeHost

# What one batch of UEs may hold on the device: 1 GiB for each copy of their models, and their rows.
_MAX_VALUES = 1 << 28
_MAX_ROWS = 1 << 14


class BatchedTransport(LocalTransport):
    def __init__(self, ues: Mapping[str, Dataset], state: Path, device: str) -> None:
        open_device(device)
        self._batcher = _Batcher(device)
        self._hosts = [_Host(name, rows, state, self._batcher) for name, rows in ues.items()]
        super().__init__(self._hosts)

    def _deliver_all(self, orders: Sequence[tuple[int, Received]]) -> None:
        training = [(link, o.order) for link, o in orders if isinstance(o.order, TrainOrder)]
        self._batcher.expect({self._hosts[link].ue: order for link, order in training})
        first = len(self._events)
        super()._deliver_all(orders)
        if training:  # The first UE of a batch has waited for all, and is no slower for that.
            events = self._events[first:]
            mean_s = sum(event.took_s or 0 for event in events) / len(events)
            self._events[first:] = [replace(event, took_s=mean_s) for event in events]


class _Batcher:
    """When one UE is asked for its update, it also computes those of the next that will be.

    The orders of one send are all about one version of the model.
    """

    def __init__(self, device: str) -> None:
        self.device = device

    def expect(self, orders: Mapping[Ue, TrainOrder]) -> None:
        self._turns = {ue: ue.begin(order) for ue, order in orders.items()}
        self._updates: dict[Ue, Update] = {}

    def update(self, ue: Ue, parameters: FloatArray) -> Update:
        if ue not in self._updates:
            self._compute(self._batch_with(ue, len(parameters)), ue.model, parameters)
        return self._updates.pop(ue)

    def _batch_with(self, first: Ue, num_values: int) -> dict[Ue, Turn]:
        """Take the waiting UEs whose work has the same shape, as many as fit."""
        own = self._turns.pop(first)
        room = min(_MAX_VALUES // num_values, _MAX_ROWS // own.batch_size)
        alike = (
            ue
            for ue, turn in self._turns.items()
            if (turn.batch_size, turn.order.hyperparameters)
            == (own.batch_size, own.order.hyperparameters)
        )
        others = list(itertools.islice(alike, max(0, room - 1)))
        return {first: own} | {ue: self._turns.pop(ue) for ue in others}

    def _compute(self, turns: dict[Ue, Turn], model: Model, parameters: FloatArray) -> None:
        started, num_steps = (
            time.perf_counter(),
            next(iter(turns.values())).order.hyperparameters.local_steps,
        )
        steps = (
            [model.runtime.with_masks(ue.draw(turn), turn.rng) for ue, turn in turns.items()]
            for _ in range(num_steps)
        )
        with np.errstate(all="ignore"):  # The server sees and reports a gradient that overflowed.
            engine = _engine(model, self.device)
            losses, means = engine.descend(parameters, steps, model.settings.local_rate)
            share_s = (time.perf_counter() - started) / len(turns)
            for (ue, turn), loss, mean in zip(turns.items(), losses, means, strict=True):
                as_if_alone = time.perf_counter() - share_s
                self._updates[ue] = ue.conclude(turn, float(loss), mean, as_if_alone)


@functools.lru_cache(maxsize=1)
def _engine(model: Model, device: str) -> BatchedSteps:
    """Return one engine for the UEs of all edges."""
    return BatchedSteps(model.bundle, model.task.tables, open_device(device))


class _Host(UeHost):
    def __init__(self, name: str, rows: Dataset, state: Path, batcher: _Batcher) -> None:
        super().__init__(name, rows, state)
        self._batcher = batcher

    @property
    def ue(self) -> Ue:
        return self._ue

    def set_up(self, bundle: bytes, settings_json: str) -> Model:
        model = super().set_up(bundle, settings_json)
        _engine(model, self._batcher.device)  # Now, so that it counts against no round.
        return model

    def work(self, version: Version, order: TrainOrder | ScoreOrder | FinishOrder) -> Answer:
        if isinstance(order, TrainOrder):
            return self._batcher.update(self._ue, version.parameters)
        return super().work(version, order)
