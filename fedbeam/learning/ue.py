"""A UE's work on its own rows."""

import functools
import time

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.learning.model import Model
from fedbeam.learning.remainder import Remainder
from fedbeam.learning.work import Scores, TrainOrder, Update
from fedbeam.ndarrays import FloatArray
from fedbeam.seeds import stream
from fedbeam.tasks.task import score_rows


class Ue:
    """Its results depend on the seed, its name and the order, and on its remainder if it has one."""

    def __init__(
        self, name: str, rows: Dataset, model: Model, remainder: Remainder | None = None
    ) -> None:
        self.remainder = remainder
        self._name, self._rows, self.model = name, rows, model
        self._training = rows_of(rows, Part.TRAIN)

    def train(self, parameters: FloatArray, order: TrainOrder) -> Update:
        """Take E_c steps of SGD, and return the mean of their gradients."""
        started = time.perf_counter()
        settings, num_steps = self.model.settings, order.knobs.local_steps
        rng = stream(settings.seed, "train", self._name, *order.round_key)
        batch_size = min(settings.batch_size, len(self._training))
        with np.errstate(all="ignore"):  # The server sees and reports a gradient that overflowed.
            loss, total = self._gradient(parameters, batch_size, rng)
            for _ in range(num_steps - 1):
                local = parameters - settings.local_rate * total
                total += self._gradient(local, batch_size, rng)[1]
            mean, codec = total / num_steps if num_steps > 1 else total, self.model.codec
            if self.remainder:
                payload = self.remainder.encode(mean, order.round_key, codec)
            else:
                payload = codec.encode(mean, rng)
        return Update(
            payload=payload,
            step_length=settings.local_rate * num_steps,
            num_rows=len(self._training),
            num_samples=batch_size * num_steps,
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
        return Scores(tallies, num_ues=int(len(indices) > 0))

    def _gradient(
        self, parameters: FloatArray, batch_size: int, rng: np.random.Generator
    ) -> tuple[float, FloatArray]:
        rows = self._rows.take(rng.choice(self._training, batch_size, replace=False, shuffle=False))
        return self.model.runtime.gradient(parameters, self.model.task.batch(rows, rng), rng)
