"""Simulated UEs whose gradients torch computes together. Their messages are those of any UE."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.errors import InputError
from fedbeam.federation.client import UeClient
from fedbeam.learning.model import Model
from fedbeam.learning.transforms import Turn, UpdateTransform
from fedbeam.models.batched import BatchedSteps, open_device
from fedbeam.ndarrays import FloatArray
from fedbeam.simulation.groups import GroupedTransport
from fedbeam.simulation.local import Answer
from fedbeam.wire.serialization import Received


class BatchedTransport(GroupedTransport):
    """A transport to UEs in this process, which train together on one torch device."""

    # That is 1 GiB on the device for each copy of a group's models.
    max_values, max_rows = 1 << 28, 1 << 14

    def __init__(self, ues: Mapping[str, Dataset], state: Path, device: str) -> None:
        open_device(device)
        self._device = device
        super().__init__(ues, state)

    def _answer_all(self, requests: Sequence[tuple[int, Received]]) -> list[Answer]:
        answers = super()._answer_all(requests)
        link, first = requests[0] if requests else (0, None)
        if first and first.message.HasField("setup"):  # So that no round's time includes this.
            _engine(self._ues[link].trainer.model, self._device)
        return answers

    def _descend(self, turns: Mapping[UeClient, Turn]) -> Iterable[tuple[float, FloatArray]]:
        first, turn = next(iter(turns.items()))
        model = first.trainer.model
        steps = (
            [
                model.runtime.with_masks(ue.trainer.batch(t.parameters, t.rng), t.rng)
                for ue, t in turns.items()
            ]
            for _ in range(turn.local_steps)
        )
        engine = _engine(model, self._device)
        return zip(*engine.descend(turn.parameters, steps, model.settings.local_rate), strict=True)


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
