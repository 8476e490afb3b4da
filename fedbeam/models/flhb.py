"""The CNN of Elbir and Coleri's paper on federated learning for hybrid beamforming."""

import math

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import Inputs, Network, Port, canonical

_NUM_FILTERS = 256
_NUM_HIDDEN = 512
_NUM_GROUPS = 8
# Two unpadded 3×3 convolutions and 2×2 pooling need a side of at least this.
_MIN_SIDE = 6


class Flhb(Network):
    """Cuts the channel into the columns of a matrix, with planes for real, imaginary and phase.

    Then twice (3×3 convolution, group normalisation, ReLU), 2×2 average pooling, a dense layer
    with dropout 0.5, and a dense layer of logits. A side too short for that is padded instead.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.ports = (Port("channel", spec.input_shape),)
        self.training_ports = (*self.ports, Port("dropout", (_NUM_HIDDEN,), dropout_rate=0.5))
        num_antennas = spec.input_shape[0]
        height = max(n for n in range(1, math.isqrt(num_antennas) + 1) if num_antennas % n == 0)
        is_planar = spec.array is not None and len(spec.array.grid) == 2
        self._columns = spec.array.grid if spec.array and is_planar else (-1, height)
        sides = (self._columns[1], num_antennas // self._columns[1])
        padding = (int(sides[0] < _MIN_SIDE), int(sides[1] < _MIN_SIDE))
        pool = (2 - padding[0], 2 - padding[1])
        num_cells = math.prod(side if side < _MIN_SIDE else (side - 4) // 2 for side in sides)
        self.features = nn.Sequential(
            *_block(3, padding),
            *_block(_NUM_FILTERS, padding),
            nn.AvgPool2d(pool),
            nn.Flatten(),
            nn.Linear(_NUM_FILTERS * num_cells, _NUM_HIDDEN),
            nn.ReLU(),
        )
        self.classifier = nn.Linear(_NUM_HIDDEN, spec.num_classes)

    def scores(self, inputs: Inputs) -> Tensor:
        real, imag = canonical(inputs["channel"])
        # The offsets keep rounding from deciding the phase of a real or a zero element.
        planes = torch.stack([real, imag, torch.atan2(imag + 1e-4, real + 1e-4)], dim=1)
        hidden = self.features(torch.unflatten(planes, 2, self._columns).transpose(2, 3))
        scores: Tensor = self.classifier(
            hidden * inputs["dropout"] if "dropout" in inputs else hidden
        )
        return scores


def _block(num_inputs: int, padding: tuple[int, int]) -> list[nn.Module]:
    normalisation = nn.GroupNorm(_NUM_GROUPS, _NUM_FILTERS)
    # With half of all units active, every channel pools to nearly the same features, and the loss
    # stays at chance for a hundred rounds. This starts with a sixth active.
    nn.init.constant_(normalisation.bias, -1.0)
    return [nn.Conv2d(num_inputs, _NUM_FILTERS, 3, padding=padding), normalisation, nn.ReLU()]
