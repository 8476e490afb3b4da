"""What a UE computes on its own rows: local steps of SGD, and scores."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.fit import check_columns
from fedbeam.data.split import Part, rows_of
from fedbeam.data.warnings import warn_of_position_unit
from fedbeam.learning.codecs.additive import AdditiveCodec
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.learning.transforms import TransformHistory, Turn, UpdateTransform
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.seeds import stream
from fedbeam.tasks.task import score_rows

logger = logging.getLogger(__name__)

# A UE with more rows than this seldom draws one twice, so labelling them all would not pay.
_MAX_ROWS_TO_LABEL = 4096
_REFERENCE_ROWS = 256


class LocalTrainer:
    """Trains and scores a model on one UE's rows.

    Its results depend only on the seed, the UE's name, the round and its transforms' state. That
    state is kept in `folder`, under the key `run`.
    """

    def __init__(
        self, name: str, rows: Dataset, model: Model, folder: Path | None = None, run: str = ""
    ) -> None:
        check_columns(rows, model.bundle.manifest.columns)
        if (search := model.bundle.manifest.spec.search) and "position" in search.use:
            warn_of_position_unit(rows, search.position_unit)
        self._name, self._rows, self.model = name, rows, model
        self._training = rows_of(rows, Part.TRAIN)
        self.num_rows = len(self._training)
        self.batch_size = min(model.settings.batch_size, self.num_rows)
        self._drawn: dict[np.random.Generator, dict[str, Array]] = {}
        self._transforms = [transform() for transform in model.transforms]
        self._correcting = [
            each for each in self._transforms if type(each).correct is not UpdateTransform.correct
        ]
        self._history = (
            TransformHistory(self._transforms, name, folder, run) if self._transforms else None
        )

    def begin(
        self,
        parameters: FloatArray,
        round_key: tuple[int, ...],
        local_steps: int,
        broadcast: FloatArray | None = None,
        unused_since: tuple[int, ...] = (),
        team: tuple[str, ...] = (),
    ) -> Turn:
        if self._history:
            self._history.begin(round_key, unused_since)
        rng = stream(self.model.settings.seed, "train", self._name, *round_key, *team)
        return Turn(round_key, local_steps, parameters, broadcast, rng)

    def draw_ahead(self, turn: Turn) -> None:
        """Draw the first batch of a turn now. `descend` then gives just what it would have."""
        self._drawn[turn.rng] = self.batch(turn.parameters, turn.rng)

    def descend(self, turn: Turn) -> tuple[float, FloatArray]:
        """Take the local steps. Return the loss on the first batch, and the mean gradient."""
        rate = self.model.settings.local_rate
        loss, total = self._gradient(turn.parameters, turn)
        for _ in range(turn.local_steps - 1):
            total = total + self._gradient(turn.parameters - rate * total, turn)[1]
        return loss, total / turn.local_steps if turn.local_steps > 1 else total

    def encode(self, gradient: FloatArray, turn: Turn) -> bytes:
        """Return the payload for the mean gradient of a turn."""
        payload = self.model.codec.encode(self._transformed(gradient, turn), turn.rng)
        self._note_sent(lambda: self.model.codec.decode(payload), turn)
        return payload

    def encode_share(
        self, gradient: FloatArray, turn: Turn, codec: AdditiveCodec, weight: float
    ) -> tuple[Array, FloatArray]:
        """Return the codes and the running statistics of `weight` × the gradient, for a sum."""
        update, places = self._transformed(gradient, turn), self.model.statistics
        trained, statistics = (
            (update, update[:0]) if places is None else (update[~places], update[places])
        )
        steps = codec.rounded(trained, weight, turn.rng)
        self._note_sent(
            lambda: self.model.with_statistics(codec.values_of(steps) / weight, statistics), turn
        )
        return steps.astype(codec.dtype), statistics * weight

    def _transformed(self, update: FloatArray, turn: Turn) -> FloatArray:
        for transform in self._transforms:
            update = self._checked(transform, transform.transform(update, turn), update)
        return update

    def _note_sent(self, decode: Callable[[], FloatArray], turn: Turn) -> None:
        if self._transforms:
            decoded = decode()
            for transform in self._transforms:
                transform.sent(decoded, turn)

    def batch(self, parameters: FloatArray, rng: np.random.Generator) -> dict[str, Array]:
        """Draw the inputs of one step."""
        predict = self.model.predict_with(parameters)
        return self.model.task.draw_batch(
            self._labelled, self._training, self.batch_size, predict, rng
        )

    @functools.cached_property
    def _labelled(self) -> Dataset:
        reads_powers = any(
            x.name == "beam_power" for x in self.model.bundle.manifest.objective_inputs
        )
        if reads_powers or len(self._rows) > _MAX_ROWS_TO_LABEL:
            return self._rows
        return self.model.task.with_labels(self._rows)

    def reference_gradient(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        """Return the loss and gradient on some validation rows: always the same, with one noise."""
        model, rng = self.model, stream(self.model.settings.seed, "reference")
        held, predict = rows_of(self._rows, Part.VALIDATION), model.predict_with(parameters)
        size = min(len(held), _REFERENCE_ROWS, 8 * model.settings.batch_size)
        batch = model.task.draw_batch(self._rows, held, size, predict, rng)
        loss, gradient = model.runtime.gradient(parameters, batch, rng)
        return loss, gradient if model.statistics is None else gradient * ~model.statistics

    def save(self) -> None:
        if self._history:
            self._history.save()

    def finish(self) -> None:
        """Take note that the run is over."""

    def evaluate(self, parameters: FloatArray, part: Part) -> Metrics:
        """Score the model on one part of the rows. The noise is the same at every call."""
        model, indices, is_test = self.model, rows_of(self._rows, part), part == Part.TEST
        rng = stream(model.settings.seed, "score", self._name, int(part))
        predict = model.predict_with(parameters)
        layers = model.bundle.layers(parameters)
        sums = score_rows(model.task, self._rows.take(indices), predict, layers, rng, is_test)
        loss = None
        if is_test and len(self._training):
            rng = stream(model.settings.seed, "train", self._name)
            loss = model.runtime.gradient(parameters, self.batch(parameters, rng), rng)[0]
        return Metrics(sums, int(len(indices) > 0), loss)

    def _gradient(self, parameters: FloatArray, turn: Turn) -> tuple[float, FloatArray]:
        loss, gradient = self._batch_gradient(parameters, turn)
        for transform in self._correcting:
            gradient = self._checked(
                transform, transform.correct(gradient, parameters, turn), gradient
            )
        return loss, gradient

    def _batch_gradient(self, parameters: FloatArray, turn: Turn) -> tuple[float, FloatArray]:
        batch = self._drawn.pop(turn.rng, None) or self.batch(parameters, turn.rng)
        return self.model.runtime.gradient(parameters, batch, turn.rng)

    def _checked(
        self, transform: UpdateTransform, changed: FloatArray, original: FloatArray
    ) -> FloatArray:
        """Running statistics are no gradients, so no transform may change them."""
        name, statistics = f"The transform {type(transform).__name__}", self.model.statistics
        changed = self.model.as_vector(changed, name)
        if np.isnan(changed).any() and np.isfinite(original).all():
            logger.warning("%s has made NaN of finite values on %s.", name, self._name)
        return changed if statistics is None else np.where(statistics, original, changed)
