"""A UE's work on its own rows."""

import functools
import time
from typing import NamedTuple

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.fit import check_columns
from fedbeam.data.split import Part, rows_of
from fedbeam.learning.model import Model
from fedbeam.learning.remainder import Remainder
from fedbeam.learning.work import Scores, TrainOrder, Update
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.seeds import stream
from fedbeam.tasks.task import score_rows
from fedbeam.tuning.hyperparameters import Hyperparameters


class Turn(NamedTuple):
    """A UE's part in one round. All that is random in it comes from `rng`."""

    order: TrainOrder
    rng: np.random.Generator
    batch_size: int


class Ue:
    """Its results depend only on the seed, its name, the order, and its remainder if any."""

    def __init__(
        self, name: str, rows: Dataset, model: Model, remainder: Remainder | None = None
    ) -> None:
        check_columns(rows, model.bundle.manifest.columns)
        self.remainder = remainder
        self._name, self._rows, self.model = name, rows, model
        self._training = rows_of(rows, Part.TRAIN)

    def train(self, parameters: FloatArray, order: TrainOrder) -> Update:
        """Take E_c steps of SGD, and return the mean of their gradients."""
        started, turn, rate = time.perf_counter(), self.begin(order), self.model.settings.local_rate
        gradient, num_steps = self.model.runtime.gradient, order.hyperparameters.local_steps
        with np.errstate(all="ignore"):  # The server sees and reports a gradient that overflowed.
            loss, total = gradient(parameters, self.draw(turn), turn.rng)
            for _ in range(num_steps - 1):
                total += gradient(parameters - rate * total, self.draw(turn), turn.rng)[1]
            mean = total / num_steps if num_steps > 1 else total
            return self.conclude(turn, loss, mean, started)

    def begin(self, order: TrainOrder) -> Turn:
        settings = self.model.settings
        rng = stream(settings.seed, "train", self._name, *order.round_key)
        return Turn(order, rng, min(settings.batch_size, len(self._training)))

    def draw(self, turn: Turn) -> dict[str, Array]:
        """Return the batch of the next step."""
        chosen = turn.rng.choice(self._training, turn.batch_size, replace=False, shuffle=False)
        return self.model.task.batch(self._rows.take(chosen), turn.rng)

    def conclude(self, turn: Turn, loss: float, mean: FloatArray, started: float) -> Update:
        """Encode the mean gradient of a turn that began at `started` on `time.perf_counter`."""
        codec, num_steps = self.model.codec, turn.order.hyperparameters.local_steps
        if self.remainder:
            payload = self.remainder.encode(mean, turn.order.round_key, codec)
        else:
            payload = codec.encode(mean, turn.rng)
        return Update(
            payload=payload,
            step_length=self.model.settings.local_rate * num_steps,
            num_rows=len(self._training),
            num_samples=turn.batch_size * num_steps,
            loss=loss,
            compute_s=time.perf_counter() - started,
        )

    def score(self, parameters: FloatArray, part: Part) -> Scores:
        """Score the model on one part. The noise is the same at every call."""
        model, indices = self.model, rows_of(self._rows, part)
        rng = stream(model.settings.seed, "score", self._name, int(part))
        predict = functools.partial(model.runtime.scores, parameters)
        layers = model.bundle.layers(parameters)
        rows = self._rows.take(indices)
        tallies = score_rows(model.task, rows, predict, layers, rng, part == Part.TEST)
        loss = self._loss(parameters) if part == Part.TEST and len(self._training) else None
        return Scores(tallies, int(len(indices) > 0), loss)

    def _loss(self, parameters: FloatArray) -> float:
        turn = self.begin(TrainOrder((), Hyperparameters(1, 1)))
        return self.model.runtime.gradient(parameters, self.draw(turn), turn.rng)[0]
