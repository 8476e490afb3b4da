"""Simulated UEs whose gradients torch computes together. Their messages are those of any UE."""

import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.errors import InputError
from fedbeam.federation.client import UeClient
from fedbeam.federation.messages import Share, TrainRequest, Update
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.model import Model
from fedbeam.learning.transforms import Turn, UpdateTransform
from fedbeam.models.batched import BatchedSteps, open_device
from fedbeam.ndarrays import FloatArray
from fedbeam.simulation.local import Answer, LocalTransport
from fedbeam.wire.serialization import Received

# What one batch of UEs may hold on the device: 1 GiB for each copy of their models, and their rows.
_MAX_VALUES = 1 << 28
_MAX_ROWS = 1 << 14


class BatchedTransport(LocalTransport):
    """A transport to UEs in this process, which train together on one torch device."""

    def __init__(self, ues: Mapping[str, Dataset], state: Path, device: str) -> None:
        open_device(device)
        self._batcher = _Batcher(device)
        self._ues = [_BatchedUe(name, rows, state, self._batcher) for name, rows in ues.items()]
        super().__init__(self._ues)

    def _answer_all(self, requests: Sequence[tuple[int, Received]]) -> list[Answer]:
        training: dict[UeClient, TrainRequest] = {
            self._ues[link]: received.request
            for link, received in requests
            if isinstance(received.request, TrainRequest)
        }
        self._batcher.waiting = dict(training)
        answers = super()._answer_all(requests)
        if not training:
            return answers
        # The first UE of a batch has computed for all, so spread its time evenly.
        mean_s = sum(answer[1] for answer in answers if answer) / len(answers)
        return [answer and (answer[0], mean_s) for answer in answers]


class _Batcher:
    """Computes the updates of the `waiting` UEs together, when the first of them is asked for.

    This relies on all the requests of one exchange being about the same version of the model.
    """

    def __init__(self, device: str) -> None:
        self.device = device
        self.waiting: dict[UeClient, TrainRequest] = {}
        self._results: dict[UeClient, tuple[Turn, float, FloatArray, float]] = {}

    @np.errstate(all="ignore")  # The server sees and reports a gradient that has overflowed.
    def update(self, ue: UeClient, version: ModelVersion, request: TrainRequest) -> Update | Share:
        if ue not in self._results:
            self._compute(self._batch_with(ue), version)
        turn, loss, gradient, took_s = self._results.pop(ue)
        return ue.reply(request, turn, loss, gradient, time.perf_counter() - took_s)

    def _batch_with(self, first: UeClient) -> list[UeClient]:
        """Return the waiting UEs whose work has the same shape, as many as fit."""

        def shape_of_work(ue: UeClient) -> tuple[int, int]:
            return ue.trainer.batch_size, self.waiting[ue].hyperparameters.local_steps

        num_values = first.trainer.model.codec.num_values
        room = min(_MAX_VALUES // num_values, _MAX_ROWS // first.trainer.batch_size)
        others = (ue for ue in self.waiting if ue is not first)
        alike = (ue for ue in others if shape_of_work(ue) == shape_of_work(first))
        return [first, *itertools.islice(alike, max(0, room - 1))]

    def _compute(self, ues: list[UeClient], version: ModelVersion) -> None:
        started, model = time.perf_counter(), ues[0].trainer.model
        turns = {ue: ue.begin(version, self.waiting.pop(ue)) for ue in ues}
        steps = (
            [
                model.runtime.with_masks(ue.trainer.batch(t.parameters, t.rng), t.rng)
                for ue, t in turns.items()
            ]
            for _ in range(turns[ues[0]].local_steps)
        )
        engine = _engine(model, self.device)
        losses, means = engine.descend(version.parameters, steps, model.settings.local_rate)
        share_s = (time.perf_counter() - started) / len(turns)
        for (ue, turn), loss, mean in zip(turns.items(), losses, means, strict=True):
            self._results[ue] = turn, float(loss), mean, share_s


@functools.lru_cache(maxsize=1)
def _engine(model: Model, device: str) -> BatchedSteps:
    """Return one engine for the UEs of all edges."""
    for transform in model.transforms:
        if transform.correct is not UpdateTransform.correct:
            raise InputError(
                f"--device takes plain steps of SGD, and {transform.__name__} corrects each step. "
                "Leave --device out."
            )
    return BatchedSteps(model.bundle, model.task.tables, open_device(device))


class _BatchedUe(UeClient):
    def __init__(self, name: str, rows: Dataset, state: Path, batcher: _Batcher) -> None:
        super().__init__(name, rows, state)
        self._batcher = batcher

    def set_up(
        self, bundle: bytes, settings_json: str, split_rule: int, num_updates: int = 0
    ) -> Model:
        model = super().set_up(bundle, settings_json, split_rule, num_updates)
        _engine(model, self._batcher.device)  # Build it now, so that no round's time includes it.
        return model

    def train(self, version: ModelVersion, request: TrainRequest) -> Update | Share:
        return self._batcher.update(self, version, request)
