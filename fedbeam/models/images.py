"""Classifiers of images, [batch, planes, height, width] with values from 0 to 255."""

import math

from torch import Tensor, nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import Inputs, Network, Port


class ImageNetwork(Network):
    def __init__(self, spec: ModelSpec, *layers: nn.Module) -> None:
        super().__init__()
        self.ports = self.training_ports = (Port("image", spec.input_shape),)
        self.layers = nn.Sequential(*layers)

    def scores(self, inputs: Inputs) -> Tensor:
        scores: Tensor = self.layers(standardised(inputs["image"]))
        return scores


def standardised(image: Tensor) -> Tensor:
    """About unit variance, for digits and photographs alike."""
    return (image - 64) / 80


def small_cnn(spec: ModelSpec) -> Network:
    """Two convolutions and two dense layers."""
    planes, *sides = spec.input_shape
    num_cells = math.prod(((side - 4) // 2 - 4) // 2 for side in sides)
    return ImageNetwork(
        spec,
        *(nn.Conv2d(planes, 8, 5), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 16, 5), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * num_cells, 64), nn.ReLU()),
        nn.Linear(64, spec.num_classes),
    )


def small_dense(spec: ModelSpec) -> Network:
    """One hidden layer on the image at half size: cheap enough for sweeps of thousands of runs."""
    planes, *sides = spec.input_shape
    return ImageNetwork(
        spec,
        *(nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Linear(planes * math.prod(side // 2 for side in sides), 32), nn.ReLU()),
        nn.Linear(32, spec.num_classes),
    )


def resnet18(spec: ModelSpec) -> Network:
    """He et al.'s ResNet-18 for small images, with group in place of batch normalisation."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return ImageNetwork(
        spec,
        *(_normalised_conv(spec.input_shape[0], widths[0], 3, 1), nn.ReLU()),
        *(_Residual(widths[index], widths[index + 1]) for index in range(8)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(widths[-1], spec.num_classes),
    )


class _Residual(nn.Module):
    def __init__(self, num_inputs: int, num_outputs: int) -> None:
        super().__init__()
        stride = num_outputs // num_inputs
        self.body = nn.Sequential(
            _normalised_conv(num_inputs, num_outputs, 3, stride),
            nn.ReLU(),
            _normalised_conv(num_outputs, num_outputs, 3, 1),
        )
        self.skip = (
            nn.Identity() if stride == 1 else _normalised_conv(num_inputs, num_outputs, 1, 2)
        )

    def forward(self, planes: Tensor) -> Tensor:
        total: Tensor = self.body(planes) + self.skip(planes)
        return total.relu()


def _normalised_conv(num_inputs: int, num_outputs: int, width: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(num_inputs, num_outputs, width, stride, padding=width // 2, bias=False),
        nn.GroupNorm(2, num_outputs),
    )
