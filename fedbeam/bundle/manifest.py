"""The manifest of a bundle: its model, the graphs' inputs and outputs, and the parameters."""

import math
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from fedbeam.ndarrays import BoolArray
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.directions import DirectionGrid
from fedbeam.settings.base import Settings
from fedbeam.settings.task import PositionUnit, ProbeKind, Use

COLUMN_INPUTS = {"position": (2,)}
"""The columns of the data that a graph can take as inputs, each with the shape of one row."""


class SimulationSpec(Settings):
    """The simulated paths from which a search on channels learns when it is compiled."""

    num_steps: PositiveInt
    snr_range_db: tuple[float, float]
    phase_bits: PositiveInt | None = None
    power_step_db: float | None = None


class SearchSpec(Settings):
    """What a model that runs a search measures, and what else it is told.

    Attributes:
        stages: "many" until it is sure, "one" of fixed probes, or "none" for position alone.
        ahead: it predicts the best beam of so many rows later.
    """

    stages: Literal["many", "one", "none"] = "many"
    use: Use = ()
    ahead: NonNegativeInt = 0
    position_unit: PositionUnit = "metres"
    simulation: SimulationSpec | None = None

    @property
    def uses_time(self) -> bool:
        return "history" in self.use or self.ahead > 0

    @property
    def columns(self) -> set[str]:
        """The columns that the data must have to train such a search."""
        return {*COLUMN_INPUTS.keys() & set(self.use), *["group"] * self.uses_time}


class ModelSpec(Settings):
    """All that the compiled graphs depend on.

    Attributes:
        input_shape: of one row of the model's input. For a search in many stages or none, it holds
            the number of probes that the baselines get.
        output_grid: the classes, as laid out on one or two axes.
        array: behind the channels, for models that learn from channels.
        probes: their kind, if the model's input is their powers.
        num_subcarriers: of a row in the training batches of learned probes.
        search: is left out of the JSON of other models, which earlier releases can then read.
    """

    model: str
    kind: Literal["channel", "power", "image"]
    input_shape: tuple[PositiveInt, ...]
    output_grid: tuple[PositiveInt, ...]
    array: AntennaArray | None = None
    codebook: Literal["dft", "angle", "custom"] | None = None
    probes: ProbeKind | None = None
    num_subcarriers: PositiveInt = 1
    search: SearchSpec | None = Field(None, exclude_if=lambda search: search is None)

    @property
    def num_classes(self) -> int:
        return math.prod(self.output_grid)

    @property
    def num_wide_probes(self) -> int:
        """How many probes a search on channels measures when it knows nothing of the beam."""
        return max(2, min(4, self.num_classes // 2))

    @property
    def most_probes(self) -> int:
        """The most learned probes in one stage."""
        in_stages = self.search and self.search.stages == "many"
        return self.num_wide_probes if in_stages else self.input_shape[0]

    @property
    def direction_grid(self) -> DirectionGrid:
        """The directions of a search on channels. They are finer for beams that lie off them."""
        shape = self.array.grid if self.array else self.output_grid
        are_aligned = self.codebook == "dft" and self.output_grid == shape
        return DirectionGrid(shape, 2 if are_aligned else 5 - len(shape))


class NamedShape(Settings):
    """An input or output of a graph. Unless it is a layer, a batch axis comes before `shape`."""

    name: str
    shape: tuple[PositiveInt, ...]


class Layer(NamedShape):
    """One tensor of the flat parameter vector, and the graph input that takes it.

    Attributes:
        scope: "shared" values are trained by their gradient. A "statistic", such as a running mean
            of batch normalisation, is measured on each UE and averaged.
    """

    scope: Literal["shared", "statistic"] = "shared"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class DropoutMask(NamedShape):
    """An input of the gradient graph that the UE draws: 0 or 1/(1 − rate)."""

    rate: float


class Manifest(Settings):
    """What a bundle says of itself.

    Attributes:
        extra_inputs: what the model takes besides the channel, the powers or the image.
        extra_outputs: what it returns besides `beam` and `scores`.
        objective: the loss that the gradient graph computes.
        objective_inputs: what a custom loss takes from the batch besides `target`.
    """

    format_version: Literal[1, 2, 3] = 1
    spec: ModelSpec
    layers: tuple[Layer, ...]
    masks: tuple[DropoutMask, ...] = ()
    extra_inputs: tuple[NamedShape, ...] = ()
    extra_outputs: tuple[NamedShape, ...] = ()
    objective: Literal["cross-entropy", "custom", "search"] = "cross-entropy"
    objective_inputs: tuple[NamedShape, ...] = ()

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """The inputs of prediction, each with the shape of one row."""
        first = "power_db" if self.spec.probes else self.spec.kind
        return {first: self.spec.input_shape} | {x.name: x.shape for x in self.extra_inputs}

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        """The outputs of prediction, each with the shape of one row."""
        usual = {"beam": (), "scores": (self.spec.num_classes,)}
        return usual | {x.name: x.shape for x in self.extra_outputs}

    @property
    def columns(self) -> set[str]:
        """The columns that the data must have to train this model."""
        taken = {x.name for x in self.extra_inputs + self.objective_inputs}
        return (taken & set(COLUMN_INPUTS)) | (self.spec.search or SearchSpec()).columns

    @property
    def loss_at_chance(self) -> float:
        """The loss of a model that knows nothing. Only the cross-entropy has such a bound."""
        return math.log(self.spec.num_classes) if self.objective == "cross-entropy" else math.inf

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        return tuple(layer.size for layer in self.layers)

    @property
    def trained_layer_sizes(self) -> tuple[int, ...]:
        return tuple(layer.size for layer in self.layers if layer.scope != "statistic")

    @property
    def num_parameters(self) -> int:
        return sum(self.layer_sizes)

    @property
    def statistics(self) -> BoolArray | None:
        """A mask of the running statistics in the flat parameter vector; None if it has none."""
        marks = [layer.scope == "statistic" for layer in self.layers]
        return np.repeat(marks, self.layer_sizes) if any(marks) else None

    def to_json(self) -> str:
        """Write the manifest in format 1 if that can hold it, so that older agents can read it."""
        first_keys = {"format_version", "spec", "layers", "masks"}
        keys_used = self.model_dump(exclude_defaults=True).keys()
        if keys_used - first_keys or self.statistics is not None:
            version = 3 if self.spec.search else 2
            return self.model_copy(update={"format_version": version}).model_dump_json()
        layers = {"__all__": {"scope"}}
        return self.model_dump_json(include=first_keys, exclude={"layers": layers})
