"""What a bundle says of itself."""

import math
from typing import Literal

from pydantic import PositiveInt

from fedbeam.radio.arrays import AntennaArray
from fedbeam.settings.base import Settings
from fedbeam.settings.task import ProbeKind


class ModelSpec(Settings):
    """All that the compiled graphs depend on.

    Attributes:
        input_shape: of one row of the model's input.
        output_grid: the classes, as laid out on one or two axes.
        array: behind the channels, for models that learn from channels.
        probes: their kind, if the model's input is their powers.
        num_subcarriers: of a row in the training batches of learned probes.
    """

    model: str
    kind: Literal["channel", "power", "image"]
    input_shape: tuple[PositiveInt, ...]
    output_grid: tuple[PositiveInt, ...]
    array: AntennaArray | None = None
    codebook: Literal["dft", "angle", "custom"] | None = None
    probes: ProbeKind | None = None
    num_subcarriers: PositiveInt = 1

    @property
    def num_classes(self) -> int:
        return math.prod(self.output_grid)


class Layer(Settings):
    """One tensor of the flat parameter vector, and the graph input that takes it."""

    name: str
    shape: tuple[PositiveInt, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class DropoutMask(Settings):
    """An input of the gradient graph, [batch, *shape], that the UE draws: 0 or 1/(1 − rate)."""

    name: str
    shape: tuple[PositiveInt, ...]
    rate: float


class Manifest(Settings):
    format_version: Literal[1] = 1
    spec: ModelSpec
    layers: tuple[Layer, ...]
    masks: tuple[DropoutMask, ...] = ()

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        return tuple(layer.size for layer in self.layers)

    @property
    def num_parameters(self) -> int:
        return sum(self.layer_sizes)
