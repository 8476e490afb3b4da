"""How a model is trained: on each UE, at the server, and over a real network."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedbeam.errors import suggest
from fedbeam.settings.base import CommaSeparated, Settings
from fedbeam.settings.task import ExampleSettings

PLUGIN_KEYS = ("strategy", "codec", "transforms")
"""The settings that take a plug-in's name, or FILE.py:NAME."""


def _name(name: str) -> str:
    if not name.replace("-", "_").isidentifier():
        raise ValueError("should be a name, or FILE.py:NAME with the name of a class in that file")
    return name


def _python_file(file: Path) -> Path:
    if file.suffix != ".py":
        raise ValueError("should list files that end in .py")
    return file.resolve()


def _option(option: str) -> str:
    name, _, number = option.partition("=")
    try:
        if name.strip().isidentifier() and math.isfinite(float(number)):
            return f"{name.strip()}={float(number)!r}"
    except ValueError:
        pass
    raise ValueError("should be like mu=0.1")


def _as_pairs(options: Any) -> Any:
    return [f"{k}={v}" for k, v in options.items()] if isinstance(options, dict) else options


PluginName = Annotated[str, AfterValidator(_name)]
Options = Annotated[
    tuple[Annotated[str, AfterValidator(_option)], ...], CommaSeparated, BeforeValidator(_as_pairs)
]


class PluginSettings(Settings):
    """Plug-ins"""

    plugins: Annotated[
        tuple[Annotated[Path, AfterValidator(_python_file)], ...], CommaSeparated
    ] = Field(
        (), description="Python files with strategies, codecs or transforms that a run may name."
    )

    @model_validator(mode="before")
    @classmethod
    def _take_files_out(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Turn FILE.py:NAME into NAME and one of the `plugins`, so that no path is sent."""
        values, files = dict(values), []

        def name_in(reference: Any) -> Any:
            file, _, name = str(reference).strip().rpartition(":")
            if not file.endswith(".py"):
                return reference
            files.append(Path(file).expanduser().resolve())
            return name

        for key in values.keys() & PLUGIN_KEYS:
            value = _listed(values[key]) if key == "transforms" else values[key]
            values[key] = list(map(name_in, value)) if isinstance(value, list) else name_in(value)
        if files:
            values["plugins"] = list(
                dict.fromkeys([*_listed(values.get("plugins", ())), *sorted(files)])
            )
        return values


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return value.split(",") if isinstance(value, str) else [value]


OptimizerName = Literal["momentum", "sgd", "adam", "muon"]
_TARGET_METRICS = ("gain", "top1", "top3", "top3_gain")
_MAX_COUNT = 1_000_000
MIN_TEAM, DEFAULT_TEAM = 3, 4
"""In a smaller team, a member that learns the sum would learn the other's update."""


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


def bits_per_value(bits: int, keep: float) -> float:
    """Return what an update spends on each value of the model. Sparse ones also send places."""
    return keep * (bits + (2 - math.log2(keep) if keep < 1 else 0))


Bits = Annotated[int, AfterValidator(_bits)]
Share = Annotated[float, Field(gt=0, le=1)]
Epsilon = Annotated[float, Field(ge=0.05, le=100)]


def strictest(*epsilons: float | None) -> float | None:
    """Return the least of those values of `epsilon` that are given."""
    return min(filter(None, epsilons), default=None)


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
        "over. Some models have their own default, unless --bits is given.",
    )
    tune_compression: bool = Field(
        False,
        description="Let the priced tuner choose --bits and --keep for each round of masked sums. "
        "This is the default with measured costs, unless one of those or --epsilon is given.",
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
        0.001,
        gt=0,
        description="The rate of a UE's own SGD steps; --rate, except under Adam and Muon.",
    )
    team_size: int | None = Field(
        None,
        ge=MIN_TEAM,
        le=50,
        description="Servers see only sums over teams of this many UEs. Default: 4.",
    )
    epsilon: Epsilon | None = Field(
        None,
        description="Have every UE protect each of its rows by differential privacy of this ε.",
    )
    clip_norm: float | None = Field(
        None,
        ge=1e-6,
        le=1e6,
        description="Under --epsilon, shorten each row's gradient to this norm. Default: the "
        "model's own, from 1 to 10.",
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
        if self.tune_compression and self.codec:
            raise ValueError(
                "--tune-compression chooses --bits and --keep, which --codec replaces."
            )
        return self


class StepSettings(Settings):
    """At the server"""

    rounds: int = Field(
        100, ge=1, le=10**9, description="Rounds at most. Other models have their own default."
    )
    early_stop: bool = Field(
        False,
        description="End the run once the validation score no longer rises. This is the default, "
        "unless --rounds, --target or --epsilon is given.",
    )
    rows_per_round: int | None = Field(
        None,
        ge=1,
        description="With --early-stop, plan one round for every so many training rows. Models on "
        "measured powers have their own default.",
    )
    server_optimizer: OptimizerName = Field(
        "momentum", description="How updates move the model. Other models use adam or muon."
    )
    rate: float = Field(
        0.001, gt=0, description="The learning rate. Each model has its own for each optimizer."
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="The share of a step that the next keeps.")
    rate_decay: Literal["none", "cosine"] = Field(
        "none", description="Let the rate fall to 0 over --rounds; cosine under Adam and Muon."
    )


class FederationSettings(Settings):
    """The federation"""

    strategy: PluginName | None = Field(
        None,
        description="The algorithm: paper, fedavg, fedadam, fedbuff, fedprox, scaffold, or your "
        "own as FILE.py:NAME. Default: averaging, and a step of --server-optimizer.",
    )
    ues: int = Field(
        8,
        ge=1,
        le=_MAX_COUNT,
        description="UEs that must join before round 1. If the data has sites: UEs at each, by "
        "default 4.",
    )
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


class RoundSettings(Settings):
    """Rounds on a real network"""

    schedule: Literal["random", "turns", "speed"] = Field(
        "random", description="Choose participants at random, in turn, or favouring the fast."
    )
    spares: int = Field(
        0, ge=0, description="Ask this many more UEs, and close a round once enough have answered."
    )
    quorum: float = Field(
        0.5, gt=0, le=1, description="The share of the participants without which no round closes."
    )
    min_deadline_s: float = Field(
        5.0, gt=0, le=86400, description="The shortest deadline. It grows with the measured work."
    )
    patience_s: float | None = Field(
        None,
        gt=0,
        description="Give up after this long below quorum. Default: 60; for `server`, never.",
    )
    asynchronous: bool = Field(
        False, description="Keep every UE working, and step after each --participants updates."
    )
    max_staleness: int = Field(
        50, ge=0, description="With --asynchronous, drop updates to a model more rounds old."
    )
    max_norm_ratio: float = Field(
        10.0, ge=1, description="Shorten a gradient over this many times the usual norm to it."
    )
    max_rows_ratio: float = Field(
        20.0, ge=1, description="Weigh no UE as more than this many times the median UE's rows."
    )
    max_share: Share = Field(
        0.35,
        description="Give no UE more than this share of all the weight, whatever rows it claims. "
        "It may always count as two average UEs.",
    )
