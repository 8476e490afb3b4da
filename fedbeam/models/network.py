"""What all networks share: their interface to the compiler, and the preparation of their inputs."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import COLUMN_INPUTS, ModelSpec
from fedbeam.settings.models import MODELS

Inputs = Mapping[str, Tensor]
Outputs = dict[str, Tensor]
"""`scores`, the logits [batch, num_classes], and whatever else a network returns."""


@dataclass(frozen=True)
class Port:
    """A graph input, [batch, *shape]; or just `shape` if it is a constant table."""

    name: str
    shape: tuple[int, ...]
    is_table: bool = False
    dropout_rate: float | None = None
    dtype: torch.dtype = torch.float32


COLUMN_PORTS = tuple(Port(name, shape) for name, shape in COLUMN_INPUTS.items())


class Network(nn.Module):
    """A classifier whose every random or tabulated value arrives as an input.

    Attributes:
        ports: the inputs of prediction; the first is the channel, the powers or the image.
        training_ports: the inputs of training, apart from those of the objective.
        output_ports: the outputs besides `scores`.
        statistics: the names of the buffers that a pass in training updates.
    """

    ports: tuple[Port, ...]
    training_ports: tuple[Port, ...]
    output_ports: tuple[Port, ...] = ()
    statistics: tuple[str, ...] = ()

    def scores(self, inputs: Inputs) -> Tensor:
        """Return [batch, num_classes]: the logits."""
        raise NotImplementedError

    def training_scores(self, inputs: Inputs) -> Tensor:
        return self.scores(inputs)

    def has_signal(self, rows: Tensor) -> Tensor:
        """Mark the rows of the first port for which a prediction makes sense."""
        magnitude = rows.flatten(1).abs()
        # x·0 is 0 for a finite x and NaN otherwise. A maximum might pass over a NaN; no sum does.
        return ((magnitude * 0).sum(1) == 0) & (magnitude.amax(1) > 0)

    def forward(self, inputs: Inputs, training: bool) -> Outputs:
        return {"scores": self.training_scores(inputs) if training else self.scores(inputs)}


class SearchNetwork(Network):
    """A network that holds the whole policy of a search, and has a loss of its own.

    Its `ports` are those of `search_ports` and any tables. `loss` reads its `training_ports`.
    """

    def step(self, inputs: Inputs) -> Outputs:
        """Return all the outputs of one call, as docs/model-file.md lists them."""
        raise NotImplementedError

    def loss(self, inputs: Inputs) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Inputs, training: bool) -> Outputs:
        return {"loss": self.loss(inputs)} if training else self.step(inputs)


def search_ports(spec: ModelSpec, state_size: int, history_size: int = 0) -> tuple[Port, ...]:
    """Return the inputs that an app gives to a model that runs a search."""
    ports = [Port("power_db", (spec.num_classes,)), Port("state", (state_size,))]
    ports.append(Port("accept_db", ()))
    if spec.search and "position" in spec.search.use:
        ports.append(Port("position", (2,), dtype=torch.float64))
    return (*ports, Port("history", (history_size,))) if history_size else tuple(ports)


def build_network(spec: ModelSpec) -> Network:
    """Return an untrained built-in network. Its values are the same at every call."""
    with seeded(0):
        network: Network = pkgutil.resolve_name(f"fedbeam.models.{MODELS[spec.model].network}")(
            spec
        )
    return network


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator on the CPU for a while, and leave those of GPUs alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def zeroed(layer: nn.Module) -> nn.Module:
    """Start a last layer from zero, so that the untrained model prefers no class."""
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    return layer


def column_features(name: str, values: Tensor) -> dict[str, Tensor]:
    """Return a column with 0 in the rows that lack it, and as `has_NAME` 1 or 0, [batch, 1]."""
    is_known = (values * 0).sum(1, keepdim=True) == 0
    return {name: torch.where(is_known, values, 0.0), f"has_{name}": is_known.float()}


def unit_peak(channel: Tensor) -> Tensor:
    """Scale channels, [batch, num_antennas, 2], to a largest part of 1. A norm could underflow."""
    return channel / channel.abs().amax(dim=(1, 2), keepdim=True)


def canonical(channel: Tensor) -> tuple[Tensor, Tensor]:
    """Scale each row to mean |h_m|² = 1, and turn it so that its first live element is real.

    A channel's scale and common phase say nothing of its best beam.

    Returns:
        The real and the imaginary parts, each [batch, num_antennas].
    """
    real, imag = unit_peak(channel).unbind(2)
    power = real * real + imag * imag
    mean_power = power.mean(1, keepdim=True)
    first_live = (power > 1e-4 * mean_power).float().argmax(1, keepdim=True)
    norm = (power.gather(1, first_live) * mean_power).sqrt()
    cos, sin = real.gather(1, first_live) / norm, imag.gather(1, first_live) / norm
    return real * cos + imag * sin, imag * cos - real * sin
