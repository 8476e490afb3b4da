"""What the compiler needs to know of a model."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Inputs = Mapping[str, Tensor]


@dataclass(frozen=True)
class Port:
    """A float32 graph input, [batch, *shape]; or just `shape` if it is a constant table."""

    name: str
    shape: tuple[int, ...]
    is_table: bool = False
    dropout_rate: float | None = None


class Network(nn.Module):
    """A classifier whose every random or tabulated value arrives as an input.

    Attributes:
        ports: the inputs of prediction; the first is the one that a handset supplies.
        training_ports: the inputs of training, apart from the target.
    """

    ports: tuple[Port, ...]
    training_ports: tuple[Port, ...]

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

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        return self.training_scores(inputs) if training else self.scores(inputs)


def zeroed(layer: nn.Module) -> nn.Module:
    """Start a last layer from zero, so that the untrained model prefers no class."""
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    return layer
