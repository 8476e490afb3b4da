"""Finds the paper's data sets in a user's folder, and lists the runs that each one needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.images import read_images
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import InputError, require_path
from fedbeam.settings.commands import TrainSettings
from fedbeam_tools.reproduce.fedtune.paper import (
    FEDERATION,
    FIXED,
    MIXES,
    PRICED,
    TASKS,
    TUNED_MODES,
    Mix,
    Task,
)
from fedbeam_tools.reproduce.settings import FedtuneSettings

# The last two are where the official archives unpack, and where torchvision keeps MNIST.
_PLACES = (".", "mnist", "cifar10", "cifar-10-batches-bin", "MNIST/raw")
# A run that is still going after this many epochs has missed its target. An epoch is long in local
# and hybrid mode, and can shrink to a single edge round in global mode and under priced.
_MAX_EPOCHS = {FIXED: 30, "local": 10, "hybrid": 10, "global": 100, PRICED: 1000}
# In these modes the target only says when to stop, so the run to the highest target serves for all.
_BLIND_TO_TARGET = (FIXED, "global")
_CURVE_SHARES = (3 / 4, 7 / 8, 9 / 8)
_QUICK = {"seeds": 1, "model": "dense"}
# Low enough for an edge that holds a quarter of a small sample to get there alone.
_QUICK_TARGETS = {"mnist": (0.6, 0.7, 0.8), "cifar10": (0.15, 0.2, 0.25)}
_STEP_MS = {"dense": 0.1, "cnn": 0.5, "resnet18": 230.0}


@dataclass(frozen=True, kw_only=True)
class Images:
    """One of the paper's data sets, as found in `folder`.

    `most_frequent` is the test accuracy of always naming the commonest training class.
    """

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


class Case(NamedTuple):
    """One measurement. The untuned (`fixed`) run has no mix, since it is every mix's baseline."""

    mode: str
    mix: Mix | None
    target: float
    seed: int


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The measurements to take on one data set.

    `target` is the tables' accuracy. `targets` are those of the curves, rising, and include it.
    """

    images: Images
    settings: FedtuneSettings
    target: float
    targets: tuple[float, ...]

    @classmethod
    def of(cls, images: Images, settings: FedtuneSettings) -> Self:
        """Fill in the paper's choices, or those of `--quick`, wherever the user has made none."""
        task = images.task
        if settings.quick:
            *lower, target = _QUICK_TARGETS[task.name]
            settings = settings.with_defaults(_QUICK | {"target": target, "curve_targets": lower})
        settings = settings.with_defaults({"model": task.model})
        target = settings.target or task.target
        others = settings.curve_targets or [
            round(target * share, 4) for share in _CURVE_SHARES if target * share < 1
        ]
        return cls(
            images=images, settings=settings, target=target, targets=(*sorted({target, *others}),)
        )

    @property
    def seeds(self) -> range:
        return range(self.settings.seeds)

    @property
    def mixes(self) -> tuple[Mix, ...]:
        return MIXES[: self.settings.mixes]

    @property
    def curve_mixes(self) -> tuple[Mix, ...]:
        """The mixes that weigh one cost alone, in the order of the costs."""
        return self.mixes[:4]

    def shrunk(self) -> list[str]:
        """Name each way in which this is less than the paper's experiment."""
        task, settings, size = self.images.task, self.settings, sum(self.images.num_rows.values())
        differences = {
            f"a sample of {size:,} images, not {task.num_images:,}": self.images.is_sample,
            f"the model {settings.model}, not {task.model}": settings.model != task.model,
            f"the target {self.target}, not {task.target}": self.target != task.target,
            f"{settings.mixes} of the {len(MIXES)} mixes": self.mixes != MIXES,
            f"curves at only {len(self.targets)} of the usual 4 targets": len(self.targets) < 4,
            "one seed, so no intervals": settings.seeds == 1,
        }
        return [text for text, applies in differences.items() if applies]

    def cases(self, seed: int) -> Iterator[Case]:
        """Yield the cases of one seed, beginning with those that the tables need."""
        for target in dict.fromkeys((self.target, *self.targets)):
            yield Case(FIXED, None, target, seed)
            for mix in self.mixes if target == self.target else self.curve_mixes:
                yield from (Case(mode, mix, target, seed) for mode in TUNED_MODES)

    def run_for(self, case: Case) -> TrainSettings:
        """Return the run whose log holds the case.

        A case of the tables always gets a run to its own target, since it needs a test score there.
        """
        is_shared = case.mode in _BLIND_TO_TARGET and case.target != self.target
        return TrainSettings.parse(
            FEDERATION
            | _tuning(case)
            | {
                "data": self.images.folder,
                "model": self.settings.model,
                "local_steps": self.images.task.local_steps,
                "rate": self.settings.rate,
                "max_edge_rounds": self.settings.max_edge_rounds,
                "target": f"top1={self.targets[-1] if is_shared else case.target}",
                "rounds": _MAX_EPOCHS[case.mode],
                "seed": case.seed,
            }
        )


def _tuning(case: Case) -> dict[str, object]:
    if case.mode == FIXED:
        return {}
    if case.mode == PRICED:
        return {"tuner": PRICED, "prefer": case.mix}
    return {"tuner": "fedtune", "prefer": case.mix, "tune_mode": case.mode}


def effort(run: TrainSettings) -> float:
    """Guess a run's time. A higher target takes more steps, and priced about a fifth as many."""
    error = 1 - run.goal.value if run.goal else 1
    return _STEP_MS[run.model_name] * run.local_steps / error / (5 if run.tuner == PRICED else 1)
