"""What the paper sets up, and what it reports.

Khan, An and Dressler, "Native Support for Federated Learning Hyper-Parameter Optimization in 6G
Networks". `published.csv` holds the gains of its tables II and III. Their first rows are printed
out of line; here each gain stands with the mix from which it follows.
"""

import csv
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from fedbeam_tools.reproduce.settings import ImageModel

Mix = tuple[float, ...]
"""A weight for each of the four costs."""

MIXES: tuple[Mix, ...] = tuple(
    tuple((cost in chosen) / size for cost in range(4))
    for size in (1, 4, 2)
    for chosen in itertools.combinations(range(4), size)
)
FIXED, PRICED = "fixed", "priced"
TUNED_MODES = ("local", "hybrid", "global", PRICED)

# This is plain federated averaging, with float32 uploads and no clipping of their norms.
FEDERATION = {
    "ues": 100,
    "edges": 4,
    "participants": 60,
    "edge_rounds": 8,
    "batch_size": 10,
    "server_optimizer": "sgd",
    "bits": 32,
    "max_norm_ratio": 1e9,
}


@dataclass(frozen=True, kw_only=True)
class Task:
    """One of the two data sets, as the paper used it. `baseline` holds its fixed run's costs."""

    name: str
    title: str
    image_shape: tuple[int, ...]
    num_images: int
    model: ImageModel
    local_steps: int
    target: float
    baseline: tuple[float, ...]


MNIST = Task(
    name="mnist",
    title="MNIST",
    image_shape=(1, 28, 28),
    num_images=70_000,
    model="cnn",
    local_steps=20,
    target=0.8,
    baseline=(4800, 65, 288_000, 1440),  # The first is printed as 48000, which fits no gain.
)
CIFAR10 = Task(
    name="cifar10",
    title="CIFAR-10",
    image_shape=(3, 32, 32),
    num_images=60_000,
    model="resnet18",
    local_steps=50,
    target=0.4,
    baseline=(12_000, 9.75, 720_000, 1440),
)
TASKS = (MNIST, CIFAR10)


def gain(mix: Mix, costs: Sequence[float], baseline: Sequence[float]) -> float:
    """Return 100·Σ w·(1 − cost/baseline), for two runs that went to the same target."""
    return 100 * sum(w * (1 - c / b) for w, c, b in zip(mix, costs, baseline, strict=True))


def published_gain(task: Task, mode: str, mix: Mix) -> float | None:
    printed = _published()[task.name, mix].get(mode)
    return float(printed) if printed else None


@functools.cache
def _published() -> dict[tuple[str, Mix], dict[str, str]]:
    rows = csv.DictReader(files(__package__).joinpath("published.csv").read_text().splitlines())
    weights = ("alpha", "beta", "gamma", "delta")
    return {(row["task"], tuple(float(row[key]) for key in weights)): row for row in rows}
