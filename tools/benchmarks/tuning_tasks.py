"""The tasks that tuners are compared on. The flags also give the baseline, where tuners start."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.tuning_runs import Flags
from fedbeam.tuning.hyperparameters import Hyperparameters
from fedbeam.tuning.priced import MAX_EPOCH_STEPS

# Federated averaging. Cost ends a run that misses the target, so the rounds need no limit.
_COMMON: Flags = {
    "edges": 4,
    "edge_rounds": 8,
    "rounds": 10**6,
    "server_optimizer": "sgd",
    "bits": 4,
}


@dataclass(frozen=True)
class Task:
    """The grid's axes list likely winners first, so that later settings can stop early."""

    name: str
    flags: Flags
    participants: Sequence[int]
    local_steps: Sequence[int]
    edge_rounds: Sequence[int] = (1, 4, 16)

    def grid(self) -> list[Hyperparameters]:
        """Return settings that span the candidates of `priced`."""
        settings = itertools.product(self.edge_rounds, self.local_steps, self.participants)
        return [
            Hyperparameters(k, e_c, e_b) for e_b, e_c, k in settings if e_c * e_b <= MAX_EPOCH_STEPS
        ]


def all_tasks(data: Path) -> list[Task]:
    mnist = _COMMON | {"data": data / "mnist", "model": "dense", "target": "top1=0.85"}
    mnist |= {"ues": 100, "participants": 60, "local_steps": 20}
    return [
        Task("mnist", mnist, (1, 2, 4, 16, 100), (10, 25, 64, 128, 4, 1)),
        _site("munich", data / "sionna/munich_roof_ula64.npz", 0.84),
        _site("etoile", data / "sionna/etoile_street_ula64.npz", 0.83),
    ]


def _site(name: str, path: Path, gain: float) -> Task:
    """`gain` is the baseline's mean after four epochs, rounded down."""
    flags = _COMMON | {"data": path, "probes": 8, "batch_size": 16, "rate": 0.01}
    flags |= {"ues": 20, "participants": 12, "local_steps": 10, "max_tuned_local_steps": 64}
    return Task(name, flags | {"target": f"gain={gain}"}, (4, 8, 2, 20, 1), (10, 4, 25, 64, 1))
