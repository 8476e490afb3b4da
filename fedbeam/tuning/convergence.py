"""How many epochs a run is expected to take. Its numbers were fitted on MNIST and on one site."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedbeam.errors import InputError
from fedbeam.settings.models import NORMALISING_OPTIMIZERS
from fedbeam.settings.training import OptimizerName, StepSettings

MAX_DIFFICULTY = 1e6
# Images are partitioned at random, so UEs agree. Each UE's channels come from a few directions.
_IMAGE_DIFFICULTY, _BEAM_DIFFICULTY = 0.005, 0.33
# A run with no target goes on to the plateau, where noise and drift set the model's quality.
_PLATEAU_FACTOR = 16.0
# A sparse update holds little of a gradient, and the rest goes stale until its UE's next round.
_SPARSE_NOISE = 8.0
SPARSE_BELOW_BITS = 3
"""An update counts as sparse if it spends fewer bits than this on each of the model's values."""
# Fitted on the default model. The epochs are in the unit of `log_epochs`.
_SLOWDOWN_PER_TURN, _EPOCHS_PER_SQUARED_WAIT = 0.03, 0.0007
# Momentum repeats each epoch's change some ten times. Adam's step does not grow with the change.
_USEFUL_STEPS: dict[OptimizerName, float] = {
    "sgd": 600.0,
    "momentum": 60.0,
    "adam": 2.0,
    "muon": 2.0,
}


@dataclass(frozen=True, kw_only=True)
class ConvergenceModel:
    """What is known of a run's length before it starts.

    Attributes:
        target: The accuracy that it stops at.
        max_rounds: The round that it stops at otherwise.
        difficulty: A first guess at how much UEs disagree; see `log_epochs`.
        useful_steps: An epoch of this many steps, E_c·E_b, wastes half of them even if UEs agree.
        noise: How many times more than usual a run suffers from few participants. If the tuner
            chooses the compression, this holds only for the sparse ones.
    """

    target: float | None = None
    max_rounds: int | None = None
    difficulty: float = _IMAGE_DIFFICULTY
    useful_steps: float = _USEFUL_STEPS["sgd"]
    noise: float = 1.0

    def __post_init__(self) -> None:
        if self.target is not None and not 0 < self.target <= 1:
            raise InputError(f"target must be over 0 and at most 1, got {self.target}")
        if self.max_rounds is not None and self.max_rounds < 1:
            raise InputError(f"max_rounds must be at least 1, got {self.max_rounds}")
        for name in ("difficulty", "useful_steps", "noise"):
            if not 1e-6 <= (value := getattr(self, name)) <= MAX_DIFFICULTY:
                raise InputError(f"{name} must be from 1e-6 to 1e6, got {value}")

    def log_epochs(
        self, hyperparameters: NDArray[np.float64], difficulty: float, num_edges: int
    ) -> NDArray[np.float64]:
        """Return the logarithm of the epochs needed, up to a constant, for each row of K, E_c, E_b.

            epochs ∝ exp(2·noise·√h · D^0.2 / K^1.5) · (1 + h·D/4 + S/useful_steps) / S

        The terms are sampling noise, drift and overshoot, at difficulty h, for S = E_c·E_b steps.
        D = E_c·(1 + (E_b − 1)/k) counts the steps of drift: an edge that averages k UEs, up to 10,
        drifts k times less than one UE does.
        """
        participants, local_steps, edge_rounds = hyperparameters.T
        drift = local_steps * (1 + (edge_rounds - 1) * np.clip(num_edges / participants, 0.1, 1))
        steps = local_steps * edge_rounds
        noise = 2 * self.noise * np.sqrt(difficulty) * drift**0.2 / participants**1.5
        waste = difficulty * drift / 4 + steps / self.useful_steps
        return np.asarray(noise + np.log1p(waste) - np.log(steps))


def with_compression(
    log_epochs: NDArray[np.float64], bits_per_value: float, share: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return `log_epochs` for updates of so many bits, from this share of the UEs.

    Under 4 bits, a masked update holds only some values, and the others wait for later turns of
    their UE. That slows every epoch a little. It also adds epochs that no local steps can save.
    A short wait adds hardly any, but what waits for long is stale by the time it is sent.
    """
    num_turns = 4 / bits_per_value
    waiting = _EPOCHS_PER_SQUARED_WAIT * (max(num_turns - 1, 0) / share) ** 2
    slowed = np.exp(log_epochs.clip(max=600)) * (1 + _SLOWDOWN_PER_TURN * num_turns)
    return np.asarray(np.log(slowed + waiting))


def convergence_model(
    target: float | None,
    root: StepSettings | None,
    *,
    has_beams: bool,
    is_sparse: bool,
    tunes_compression: bool = False,
) -> ConvergenceModel:
    """Return the model for one server. At an edge, which always averages, `root` is None."""
    if tunes_compression:
        # `with_compression` covers sparse updates, unless full steps are taken on stale values.
        is_sparse = root is not None and root.server_optimizer in NORMALISING_OPTIMIZERS
    difficulty = _BEAM_DIFFICULTY if has_beams else _IMAGE_DIFFICULTY
    if root and root.server_optimizer == "momentum":
        # Its UEs take steps that are so much shorter, and so drift less.
        difficulty *= max(1 - root.momentum, 0.01)
    return ConvergenceModel(
        target=target,
        max_rounds=root.rounds if root else None,
        difficulty=difficulty if target else difficulty * _PLATEAU_FACTOR,
        useful_steps=_USEFUL_STEPS[root.server_optimizer if root else "sgd"],
        noise=_SPARSE_NOISE if is_sparse else 1.0,
    )
