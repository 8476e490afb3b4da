"""Finds the paper's data sets in a user's folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.images import read_images
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import InputError, require_path
from fedbeam_tools.reproduce.fedtune.paper import TASKS, Task

# The last two are where the official archives unpack, and where torchvision keeps MNIST.
_PLACES = (".", "mnist", "cifar10", "cifar-10-batches-bin", "MNIST/raw")


@dataclass(frozen=True, kw_only=True)
class Images:
    """`most_frequent` is the test accuracy of always naming the commonest training class."""

    task: Task
    folder: Path
    num_rows: dict[str, int]
    most_frequent: float

    @property
    def is_sample(self) -> bool:
        return sum(self.num_rows.values()) < self.task.num_images

    def __str__(self) -> str:
        counts = "{train:,} training, {validation:,} validation and {test:,} test images"
        sample = f" That is only a sample of its {self.task.num_images:,}." * self.is_sample
        return f"{self.task.title} in {self.folder}: {counts.format(**self.num_rows)}.{sample}"


def find_images(data: Path) -> list[Images]:
    """Return each data set once: the largest copy, if there are several."""
    folders = [data / place for place in _PLACES if (require_path(data) / place).is_dir()]
    found = [_describe(path, rows) for path in folders if (rows := read_images(path))]
    if not found:
        raise InputError(
            f"{data} holds neither MNIST (train-images-idx3-ubyte.gz and its three companions) nor "
            f"CIFAR-10 (data_batch_1.bin to test_batch.bin), nor do {', '.join(_PLACES[1:])} in it."
        )
    by_size = sorted(found, key=lambda images: images.num_rows["train"])
    largest = {images.task: images for images in by_size}
    return [largest[task] for task in TASKS if task in largest]


def _describe(folder: Path, rows: Dataset) -> Images:
    task = next((task for task in TASKS if task.image_shape == rows.values.shape[1:]), None)
    if task is None:
        raise InputError(f"The images in {folder} are not of the size of MNIST or CIFAR-10.")
    labels = {part: rows.columns["label"][rows_of(rows, part)] for part in Part}
    commonest = np.bincount(labels[Part.TRAIN], minlength=1).argmax()
    return Images(
        task=task,
        folder=folder,
        num_rows={part.name.lower(): len(labels[part]) for part in Part},
        most_frequent=float(np.mean(labels[Part.TEST] == commonest)),
    )
