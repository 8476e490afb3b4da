"""Simulated UEs that take their local steps in groups. Their messages are those of any UE."""

import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.federation.client import UeClient
from fedbeam.federation.messages import Share, TrainRequest, Update
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.transforms import Turn
from fedbeam.ndarrays import FloatArray
from fedbeam.simulation.local import Answer, LocalTransport
from fedbeam.wire.serialization import Received


class GroupedTransport(LocalTransport):
    """A transport to UEs in this process, whose updates are computed a group at a time.

    Each UE does just what it would do alone. But a group draws all its batches, and then takes all
    its steps, so that the code and tables of each stage stay in the processor's cache.

    This relies on all the requests of one exchange being about the same version of the model.
    """

    # A group holds at most so many values of gradients, and so many rows.
    max_values, max_rows = 1 << 18, 1 << 9

    def __init__(self, ues: Mapping[str, Dataset], state: Path) -> None:
        self._ues: list[UeClient] = [_Ue(name, rows, state, self) for name, rows in ues.items()]
        self._waiting: dict[UeClient, TrainRequest] = {}
        self._results: dict[UeClient, tuple[Turn, float, FloatArray, float]] = {}
        super().__init__(self._ues)

    @np.errstate(all="ignore")  # The server sees and reports a gradient that has overflowed.
    def train(self, ue: UeClient, version: ModelVersion, request: TrainRequest) -> Update | Share:
        """Return a UE's update. The first UE of a group to be asked has them all computed."""
        if ue not in self._results:
            started, group = time.perf_counter(), self._group_with(ue)
            turns = {each: each.begin(version, self._waiting.pop(each)) for each in group}
            descents = [*self._descend(turns)]
            share_s = (time.perf_counter() - started) / len(turns)
            for (each, turn), (loss, gradient) in zip(turns.items(), descents, strict=True):
                self._results[each] = turn, float(loss), gradient, share_s
        turn, loss, gradient, took_s = self._results.pop(ue)
        return ue.reply(request, turn, loss, gradient, time.perf_counter() - took_s)

    def _descend(self, turns: Mapping[UeClient, Turn]) -> Iterable[tuple[float, FloatArray]]:
        """Return each UE's loss and mean gradient."""
        for ue, turn in turns.items():
            ue.trainer.draw_ahead(turn)
        return [ue.trainer.descend(turn) for ue, turn in turns.items()]

    def _group_with(self, first: UeClient) -> list[UeClient]:
        """Return the waiting UEs whose work has the same shape, as many as fit."""

        def shape_of_work(ue: UeClient) -> tuple[int, int]:
            return ue.trainer.batch_size, self._waiting[ue].hyperparameters.local_steps

        num_values, shape = first.trainer.model.codec.num_values, shape_of_work(first)
        room = min(self.max_values // num_values, self.max_rows // first.trainer.batch_size)
        alike = (ue for ue in self._waiting if ue is not first and shape_of_work(ue) == shape)
        return [first, *itertools.islice(alike, max(0, room - 1))]

    def _answer_all(self, requests: Sequence[tuple[int, Received]]) -> list[Answer]:
        self._results.clear()
        self._waiting = {
            self._ues[link]: received.request
            for link, received in requests
            if isinstance(received.request, TrainRequest)
        }
        if not self._waiting:
            return super()._answer_all(requests)
        answers = super()._answer_all(requests)
        # The first UE of a group has computed for all, so spread its time evenly.
        mean_s = sum(answer[1] for answer in answers if answer) / len(answers)
        return [answer and (answer[0], mean_s) for answer in answers]


class _Ue(UeClient):
    def __init__(self, name: str, rows: Dataset, state: Path, group: GroupedTransport) -> None:
        super().__init__(name, rows, state)
        self._group = group

    def train(self, version: ModelVersion, request: TrainRequest) -> Update | Share:
        return self._group.train(self, version, request)


def simulated_ues(ues: Mapping[str, Dataset], state: Path, device: str | None) -> LocalTransport:
    """Return a transport to UEs on onnxruntime or, with a `device`, on torch."""
    if device is None:
        return GroupedTransport(ues, state)
    from fedbeam.simulation.batched import BatchedTransport

    return BatchedTransport(ues, state, device)
