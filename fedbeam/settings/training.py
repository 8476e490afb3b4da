"""How a model is trained."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from fedbeam.errors import suggest
from fedbeam.settings.base import CommaSeparated, Settings
from fedbeam.settings.plugins import Options, PluginName
from fedbeam.settings.task import ExampleSettings

OptimizerName = Literal["momentum", "sgd", "adam"]
_TARGET_METRICS = ("gain", "top1", "top3", "top3_gain")
_MAX_COUNT = 1_000_000


class Target(NamedTuple):
    metric: str
    value: float

    @classmethod
    def parse(cls, text: str) -> Self:
        metric, _, number = text.lower().replace(" ", "").partition("=")
        if metric not in _TARGET_METRICS:
            hint = suggest(metric, _TARGET_METRICS).lower().replace("?", "")
            raise ValueError(
                f"should be like gain=0.93 or top1=0.8{f' ({hint[1:]}?)' * bool(hint)}"
            )
        if not number.replace(".", "", 1).isdecimal() or not 0 < float(number) <= 1:
            raise ValueError(f"should give {metric} a share above 0 and up to 1, like {metric}=0.9")
        return cls(metric, float(number))


def _bits(bits: int) -> int:
    if not (1 <= bits <= 8 or bits == 32):
        raise ValueError("should be from 1 to 8, or 32 for no quantization")
    return bits


Bits = Annotated[int, AfterValidator(_bits)]
Share = Annotated[float, Field(gt=0, le=1)]


class UeSettings(ExampleSettings):
    """On each UE"""

    seed: int = Field(0, ge=0, lt=2**63, description="Fixes every random choice of a run.")
    batch_size: int = Field(
        16, ge=1, le=65536, description="Rows in one step. Other models have their own default."
    )
    bits: Bits = Field(4, description="Bits for each value of an update: 1 to 8, or 32 for none.")
    keep: Share = Field(
        1.0,
        description="Send only this share of each layer, its largest values, and carry the rest "
        "over. Probes on channels default to 0.05 with --bits 1, unless --bits is given.",
    )
    downlink_bits: Bits = Field(
        4,
        description="Bits for each value of a model's change; 32, as with --bits 32, for none.",
    )
    downlink_keep: Share = Field(1.0, description="As --keep, for a model's change.")
    downlink_weights: bool = Field(
        False,
        description="Quantize the model's weights, not their change: the UEs then train a model of "
        "--downlink-bits, and the server keeps the exact one.",
    )
    local_rate: float = Field(
        0.001, gt=0, description="The rate of a UE's own SGD steps; --rate, except under Adam."
    )
    codec: PluginName | None = Field(
        None,
        description="Your own codec for updates, as FILE.py:NAME, in place of --bits and --keep.",
    )
    transforms: Annotated[tuple[PluginName, ...], CommaSeparated] = Field(
        (), description="What each UE applies to its gradients, in order: names, or FILE.py:NAME."
    )
    options: Options = Field(
        (), description="Numbers that the strategy, codec or transforms take, such as mu=0.1."
    )

    @property
    def option_values(self) -> dict[str, float]:
        return {name: float(value) for name, value in (pair.split("=") for pair in self.options)}

    @model_validator(mode="after")
    def _downlink_converges(self) -> Self:
        if self.downlink_keep == 1 and self.downlink_bits < 3 and not self.downlink_weights:
            raise ValueError("Below 3 --downlink-bits, errors would pile up: add --downlink-keep.")
        return self


class StepSettings(Settings):
    """At the server"""

    rounds: int = Field(
        100, ge=1, le=10**9, description="Rounds at most. Other models have their own default."
    )
    server_optimizer: OptimizerName = Field(
        "momentum", description="How updates move the model. Other models default to adam."
    )
    rate: float = Field(
        0.001, gt=0, description="The learning rate. Each model has its own for each optimizer."
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="The share of a step that the next keeps.")
    rate_decay: Literal["none", "cosine"] = Field(
        "none", description="Let the rate fall to 0 over --rounds; cosine under Adam."
    )


class FederationSettings(Settings):
    """The federation"""

    strategy: PluginName | None = Field(
        None,
        description="The algorithm: paper, fedavg, fedadam, fedbuff, fedprox, scaffold, or your "
        "own as FILE.py:NAME. Default: averaging, and a step of --server-optimizer.",
    )
    ues: int = Field(8, ge=1, le=_MAX_COUNT, description="UEs that must join before round 1.")
    edges: int = Field(0, ge=0, le=10_000, description="Edge servers between the UEs and the root.")
    participants: int | None = Field(
        None, ge=1, le=_MAX_COUNT, description="UEs that train in a round (K). Default: all."
    )
    local_steps: int = Field(
        1, ge=1, le=_MAX_COUNT, description="A UE's steps in a round (E_c); 20 for images."
    )
    edge_rounds: int = Field(
        1, ge=1, le=_MAX_COUNT, description="An edge's rounds in each round of the root (E_b)."
    )
    target: (
        Annotated[str, AfterValidator(lambda text: "{}={}".format(*Target.parse(text)))] | None
    ) = Field(None, description="Stop at this validation score, such as gain=0.93 or top1=0.8.")
    eval_every: int = Field(
        10,
        ge=1,
        description="Rounds from one validation to the next; 1 with a target, tuner or optimizer.",
    )

    @property
    def goal(self) -> Target | None:
        return Target.parse(self.target) if self.target else None
