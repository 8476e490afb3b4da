"""What a server asks of a UE or an edge, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedbeam.data.split import Part
from fedbeam.tasks.tally import MODEL, Tally
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class TrainOrder:
    """`round_key` is (round,) at the root and (round, edge round) at an edge."""

    round_key: tuple[int, ...]
    hyperparameters: Hyperparameters
    tuner_state: bytes = b""


@dataclass(frozen=True)
class ScoreOrder:
    """Test rows are scored beside the baselines, validation rows alone."""

    part: Part


@dataclass(frozen=True)
class FinishOrder:
    """The model that comes with this order is the trained one."""


@dataclass(frozen=True)
class KeepOrder:
    """The root is about to write a checkpoint, so UEs should keep their remainders."""


Order = TrainOrder | ScoreOrder | KeepOrder | FinishOrder


@dataclass(frozen=True)
class EdgeEpoch:
    """What an edge adds to its update: among others its last K and E_c, and the rounds it ran."""

    costs: Costs
    hyperparameters: Hyperparameters
    tuner_state: bytes


@dataclass(frozen=True, kw_only=True)
class Update:
    """The sender's model moved by −step_length × the gradient that `payload` encodes.

    Attributes:
        num_rows: the training rows behind it, which is its weight.
        num_samples: rows processed, counting each use.
        loss: of the model that was sent, on the first batch.
    """

    payload: bytes
    step_length: float
    num_rows: int
    num_samples: int
    loss: float
    compute_s: float
    edge: EdgeEpoch | None = None


@dataclass(frozen=True)
class Scores:
    """Tallies by method, summed over the `num_ues` that hold rows of the part.

    With the test scores comes the `loss` on a training batch, which no round measures for the last
    model. Over several UEs it is their median.
    """

    tallies: Mapping[str, Tally]
    num_ues: int
    loss: float | None = None

    def value(self, metric: str) -> float | None:
        """Return the model's mean score, or None if no row was scored."""
        means = self.means()
        return min(1.0, means[metric] or 0.0) if means else None

    def means(self, method: str = MODEL) -> dict[str, float | None] | None:
        """Return a method's mean scores, with the `rows` and `ues` that they cover."""
        return (
            self.tallies[method].means() | {"ues": self.num_ues} if method in self.tallies else None
        )


@dataclass(frozen=True)
class Done:
    """The answer to a `KeepOrder` or a `FinishOrder`, and that of an edge which cannot train."""


Answer = Update | Scores | Done
