"""What a server asks of its clients, and what they reply."""

from dataclasses import dataclass, field
from typing import Self

from fedbeam.data.split import Part
from fedbeam.learning.codecs.additive import AdditiveCodec, SumFormat
from fedbeam.learning.metrics import Metrics
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.privacy.masks import Card
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters


@dataclass(frozen=True, eq=False)
class TrainRequest:
    """Asks for an update.

    Attributes:
        round_key: (round,) from the root and (round, edge round) from an edge.
        broadcast: the strategy's vector for the UEs' update transforms.
        unused_since: the round key from which on the server has used none of this UE's updates.
        tuner_state, edge_state: what an edge reported last. The root keeps them for it.
        sum_format: for the member of a team, the form of the sum that its update goes into.
        usual_loss: now and then, the median loss of the server's last round; otherwise 0.
    """

    round_key: tuple[int, ...]
    hyperparameters: Hyperparameters
    broadcast: FloatArray | None = None
    unused_since: tuple[int, ...] = ()
    tuner_state: bytes = b""
    edge_state: bytes = b""
    sum_format: SumFormat | None = None
    usual_loss: float = 0.0


@dataclass(frozen=True)
class TeamRequest:
    """Puts a UE into the team with these cards, and asks for its part of the team's rows."""

    cards: tuple[Card, ...]
    revocations: bytes = b""


@dataclass(frozen=True)
class EvaluateRequest:
    """Asks for the model's scores on the validation rows, or on the test rows with baselines.

    An edge that may have restarted also gets its state back, so that it keeps its teams.
    """

    part: Part
    edge_state: bytes = field(default=b"", compare=False)


@dataclass(frozen=True)
class SaveRequest:
    """Asks a UE to save the state of its update transforms, because a checkpoint is coming."""


@dataclass(frozen=True)
class FinishRequest:
    """Ends the run. The model that comes with this request is the trained one."""


Request = TrainRequest | TeamRequest | EvaluateRequest | SaveRequest | FinishRequest


@dataclass(frozen=True)
class EdgeEpoch:
    """What an edge adds to its update.

    Attributes:
        hyperparameters: the K and E_c of its last round, and the number of rounds that it ran.
        tuner_state, edge_state: what it needs to go on from here, since it has no disk.
    """

    costs: Costs
    hyperparameters: Hyperparameters
    tuner_state: bytes
    edge_state: bytes


@dataclass(frozen=True, kw_only=True)
class Update:
    """The reply to a `TrainRequest`: the sender's model moved by −step_length × the gradient.

    Attributes:
        payload: the encoded gradient.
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


@dataclass(frozen=True, kw_only=True)
class Share:
    """A UE's share of its team's update. It never leaves the UE until it is `Masked`.

    Attributes:
        codes: of the gradient's trained values, weighted by the UE's part of the team's rows.
        statistics: the gradient's places of running statistics, with the same weight.
    """

    codec: AdditiveCodec
    codes: Array
    statistics: FloatArray
    num_samples: int
    loss: float
    compute_s: float


@dataclass(frozen=True)
class Done:
    """The reply to a `SaveRequest` or a `FinishRequest`, and that of an edge with too few UEs."""


@dataclass(frozen=True)
class Masked:
    """A member's part of its team's sum, or else the reason why it gives none."""

    payload: bytes = b""
    compute_s: float = 0.0
    refusal: str = ""


Reply = Update | Metrics | Masked | Done


@dataclass(frozen=True)
class ClientStats:
    """The UEs behind one link, their training rows, and the bytes that those rows take.

    Attributes:
        num_private: the UEs under differential privacy, whose counts are noised.
        epsilon: the largest ε among those.
    """

    num_ues: int = 0
    num_rows: int = 0
    data_bytes: int = 0
    num_private: int = 0
    epsilon: float = 0.0


@dataclass
class Counts:
    """What a server counts. `uplink` and `downlink` are the UEs' links, `backhaul` the edges'."""

    uplink_bytes: int = 0
    downlink_bytes: int = 0
    backhaul_up_bytes: int = 0
    backhaul_down_bytes: int = 0
    num_late: int = 0
    num_rejected: int = 0
    num_bounded: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: n + vars(other)[name] for name, n in vars(self).items()})

    def __sub__(self, other: Self) -> Self:
        return type(self)(**{name: n - vars(other)[name] for name, n in vars(self).items()})


@dataclass(frozen=True)
class EdgeStatus:
    """What an edge tells its parent about its own UEs."""

    stats: ClientStats = ClientStats()
    counts: Counts = field(default_factory=Counts)
    ue_names: frozenset[str] = frozenset()
