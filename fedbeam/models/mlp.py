"""A fully connected classifier of channels."""

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import Inputs, Network, Port, canonical

_NUM_HIDDEN = 256


class Mlp(Network):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.ports = self.training_ports = (Port("channel", spec.input_shape),)
        self.dense = nn.Sequential(
            nn.Linear(2 * spec.input_shape[0], _NUM_HIDDEN),
            nn.ReLU(),
            nn.Linear(_NUM_HIDDEN, _NUM_HIDDEN),
            nn.ReLU(),
            nn.Linear(_NUM_HIDDEN, spec.num_classes),
        )

    def scores(self, inputs: Inputs) -> Tensor:
        scores: Tensor = self.dense(torch.cat(canonical(inputs["channel"]), dim=1))
        return scores
