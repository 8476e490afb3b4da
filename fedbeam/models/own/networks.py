"""Puts a user's module behind the preprocessing of each task. It sees one float32 tensor."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.images import standardised
from fedbeam.models.invariance import canonical
from fedbeam.models.network import Inputs, Network, Port
from fedbeam.models.own.dropout import Draw, MaskedDropout
from fedbeam.models.probe import LearnedProbes, MeasuredProbes, relative_amplitude
from fedbeam.radio.arrays import AntennaArray


def module_input_shape(spec: ModelSpec) -> tuple[int, ...]:
    """Return the shape of one row, as the user's module gets it."""
    return (2, *spec.array.grid) if spec.array and not spec.probes else spec.input_shape


def run_module(module: nn.Module, rows: Tensor, draw: Draw) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH), MaskedDropout(draw):
        scores: Tensor = module(rows)
    return scores


@dataclass
class _Masks:
    """Hands out the masks of one pass, in the order in which the module asks for them."""

    unused: list[Tensor] = field(default_factory=list)

    def __call__(self, num_values: int, rate: float) -> Tensor:
        return self.unused.pop(0)


class OwnNetwork(Network):
    """`own` is the user's module, so the names of its layers start with that word."""

    own: nn.Module

    def adopt(self, module: nn.Module, masks: tuple[Port, ...]) -> None:
        self.own, self._mask_ports = module, masks
        self.training_ports = (*self.training_ports, *masks)

    def forward(self, inputs: Inputs, training: bool) -> Tensor:
        self.own.train(training)
        self._masks = _Masks([inputs[port.name] for port in self._mask_ports if training])
        return super().forward(inputs, training)

    def _own_scores(self, rows: Tensor) -> Tensor:
        return run_module(self.own, rows, self._masks)


class _OnRows(OwnNetwork):
    def __init__(self, port: Port, prepare: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.ports = self.training_ports = (port,)
        self._prepare = prepare

    def scores(self, inputs: Inputs) -> Tensor:
        return self._own_scores(self._prepare(inputs[self.ports[0].name]))


class _OnFixedProbes(OwnNetwork, MeasuredProbes):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        del self.dense

    def _learned(self, amplitude: Tensor) -> Tensor:
        return self._own_scores(amplitude)


class _OnLearnedProbes(OwnNetwork, LearnedProbes):
    def __init__(self, spec: ModelSpec, array: AntennaArray) -> None:
        super().__init__(spec, array)
        del self.dense, self.match

    def _rank(self, power_db: Tensor, probes: tuple[Tensor, Tensor], codebook: Tensor) -> Tensor:
        return self._own_scores(relative_amplitude(power_db))


def own_network(spec: ModelSpec, module: nn.Module, masks: tuple[Port, ...]) -> Network:
    network: OwnNetwork
    if spec.kind == "image":
        network = _OnRows(Port("image", spec.input_shape), standardised)
    elif spec.array and spec.probes == "learned":
        network = _OnLearnedProbes(spec, spec.array)
    elif spec.probes:
        network = _OnFixedProbes(spec)
    else:
        grid = module_input_shape(spec)[1:]
        network = _OnRows(
            Port("channel", spec.input_shape),
            lambda channel: torch.unflatten(torch.stack(canonical(channel), 1), 2, grid),
        )
    network.adopt(module, masks)
    return network
