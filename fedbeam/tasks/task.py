"""What the engine needs to know of a task."""

import math
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from fedbeam.bundle.search import Predict as Predict
from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, FloatArray, IntArray
from fedbeam.tasks.metrics import MetricSums, add_sums

# Bounds the memory of scoring, whatever the number of rows or subcarriers.
_VALUES_PER_CHUNK = 1 << 15
_MAX_ROWS_PER_CHUNK = 512

Layers = Mapping[str, FloatArray]


class Task(Protocol):
    """Turns rows into graph inputs, and predictions into scores. It holds no rows itself."""

    tables: Mapping[str, Array]
    """The graphs' constant inputs."""

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        """Return the gradient graph's inputs for these rows, `target` among them."""

    def with_labels(self, rows: Dataset) -> Dataset:
        """Return the rows with labels that `batch` would otherwise find anew at each use of a row.

        Batches of those rows may lack `beam_power`.
        """
        return rows

    def draw_batch(
        self,
        rows: Dataset,
        training: IntArray,
        size: int,
        predict: Predict,
        rng: np.random.Generator,
    ) -> dict[str, Array]:
        """Return a batch of `size` of the `training` rows. `predict` is the model as it is now."""
        return self.batch(rows.take(rng.choice(training, size, replace=False, shuffle=False)), rng)

    @property
    def keeps_rows_apart(self) -> bool:
        """Whether `batch_by_row` and `score` need no other rows, as `--epsilon` demands."""
        return True

    def batch_by_row(
        self, rows: Dataset, predict: Predict, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Return a batch with one entry for each row, which no other row has any part in."""
        return self.batch(rows, rng)

    def chunks(self, rows: Dataset) -> Iterator[Dataset]:
        """Cut rows into the parts that are scored together."""
        return in_chunks(rows)

    def score(
        self,
        rows: Dataset,
        predict: Predict,
        layers: Layers,
        rng: np.random.Generator,
        with_baselines: bool,
    ) -> dict[str, MetricSums]:
        """Score the model and, on the same noise, the baselines that need no other rows."""

    @property
    def num_sums(self) -> int:
        """How many `totals` the sums of each method have."""
        return len(MetricSums().totals())

    def score_names(self, with_baselines: bool) -> list[str]:
        """Return every name that `score` can give, whatever the rows. Masked sums hold them all."""

    def metadata(self, layers: Layers) -> dict[str, str]:
        """Return what `model.onnx` should say of itself."""

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        """Return the arrays that a run folder should hold, by file stem."""


def in_chunks(rows: Dataset) -> Iterator[Dataset]:
    size = min(_MAX_ROWS_PER_CHUNK, max(1, _VALUES_PER_CHUNK // math.prod(rows.values.shape[1:])))
    return (rows.take(slice(at, at + size)) for at in range(0, len(rows), size))


def sample(rows: Dataset, most: int, rng: np.random.Generator) -> Dataset:
    return rows if len(rows) <= most else rows.take(rng.choice(len(rows), most, replace=False))


def score_rows(
    task: Task,
    rows: Dataset,
    predict: Predict,
    layers: Layers,
    rng: np.random.Generator,
    with_baselines: bool,
) -> dict[str, MetricSums]:
    """Return `task.score` of any number of rows."""
    with np.errstate(all="ignore"):  # A model that has diverged still gets a score.
        return add_sums(
            task.score(chunk, predict, layers, rng, with_baselines) for chunk in task.chunks(rows)
        )


def one_hot(labels: IntArray, num_classes: int) -> FloatArray:
    target = np.zeros((len(labels), num_classes), dtype=np.float32)
    target[np.arange(len(labels)), labels] = 1
    return target


def soft_labels(power: FloatArray, sharpness: int) -> FloatArray:
    """Return shares in proportion to power^sharpness: a beam nearly as strong is nearly right."""
    # The floor keeps the weights from becoming denormal numbers, which are very slow.
    weight = np.maximum(power / power.max(axis=1, keepdims=True), 1e-2) ** sharpness
    return np.asarray(weight / weight.sum(axis=1, keepdims=True), dtype=np.float32)
