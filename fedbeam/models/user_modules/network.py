"""Puts a user's module behind the preprocessing of each task."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.errors import InputError, suggest
from fedbeam.models.images import standardised
from fedbeam.models.network import (
    COLUMN_PORTS,
    Inputs,
    Network,
    Outputs,
    Port,
    canonical,
    column_features,
)
from fedbeam.models.probe import LearnedProbes, MeasuredProbes, relative_amplitude
from fedbeam.models.user_modules.layers import Draw, MaskedDropout, TraceableLayers
from fedbeam.radio.arrays import AntennaArray

PREFIX = "own."
"""What the names of a user's layers start with, in bundles and in `model.onnx`."""


def module_input_shape(spec: ModelSpec) -> tuple[int, ...]:
    """Return the shape of one row, as the user's module gets it."""
    return (2, *spec.array.grid) if spec.array and not spec.probes else spec.input_shape


class UserNetwork(Network):
    """A network that hands the prepared rows, and any columns, to the user's module `own`.

    Attributes:
        mask_ports: the dropout masks, in the order in which the module uses them.
        is_reference: run torch's own layers, not our rewritten ones, to check a bundle against.
    """

    own: nn.Module
    mask_ports: tuple[Port, ...] = ()
    is_reference = False

    def adopt(self, module: nn.Module, spec: ModelSpec) -> None:
        """Attach the module, and add a graph input for each column that its `forward` names."""
        offered = () if spec.kind == "image" else COLUMN_PORTS
        columns = {name: port for port in offered for name in (port.name, f"has_{port.name}")}
        self.own, self._rows_name = module, "power" if spec.probes else spec.kind
        self._arguments = _match_arguments(module, [self._rows_name, *columns])
        self.column_ports = tuple({columns[x]: x for x in columns if x in self._arguments.values()})
        self.ports += self.column_ports
        self.training_ports += self.column_ports

    def run_module(self, rows: Tensor, inputs: Inputs, draw: Draw) -> Outputs:
        """Call the module on prepared rows, with the columns of `inputs`."""
        features: dict[str, Tensor] = {self._rows_name: rows}
        for port in self.column_ports:
            features |= column_features(port.name, inputs[port.name])
        given = {key: features[name] for key, name in self._arguments.items()}
        by_position = [given.pop("")] if "" in given else []
        rewritten = nullcontext() if self.is_reference else TraceableLayers()
        with sdpa_kernel(SDPBackend.MATH), rewritten, MaskedDropout(draw):
            returned = self.own(*by_position, **given)
        return dict(returned) if isinstance(returned, dict) else {"scores": returned}

    def forward(self, inputs: Inputs, training: bool) -> Outputs:
        self.own.train(training)
        masks = iter([inputs[port.name] for port in self.mask_ports if training])
        outputs: Outputs = {}

        def module_scores(rows: Tensor) -> Tensor:
            outputs.update(self.run_module(rows, inputs, lambda size, rate: next(masks)))
            return outputs["scores"]

        # A task's preprocessing ends by calling this, where a built-in network has its layers.
        self._module_scores = module_scores
        super().forward(inputs, training)
        return outputs


def _match_arguments(module: nn.Module, offered: list[str]) -> dict[str, str]:
    """Return the input that each argument of `forward` gets. The first argument's key is "".

    Arguments are matched by name, but the first gets the rows unless it names another input.
    """
    arguments = {}
    for index, (name, each) in enumerate(inspect.signature(module.forward).parameters.items()):
        is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        is_first = index == 0 and each.kind <= each.VAR_POSITIONAL
        if name in offered or is_first:
            arguments["" if is_first else name] = name if name in offered else offered[0]
        elif each.default is each.empty and not is_variadic:
            raise InputError(
                f"The model's forward takes '{name}', but this task offers only "
                f"{', '.join(offered)}.{suggest(name, offered)}"
            )
    return arguments


class _OnRows(UserNetwork):
    def __init__(self, port: Port, prepare: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.ports = self.training_ports = (port,)
        self._prepare = prepare

    def scores(self, inputs: Inputs) -> Tensor:
        return self._module_scores(self._prepare(inputs[self.ports[0].name]))


class _OnFixedProbes(UserNetwork, MeasuredProbes):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        del self.dense

    def _learned(self, amplitude: Tensor) -> Tensor:
        return self._module_scores(amplitude)


class _OnLearnedProbes(UserNetwork, LearnedProbes):
    def __init__(self, spec: ModelSpec, array: AntennaArray) -> None:
        super().__init__(spec, array)
        del self.dense, self.match

    def _rank(self, power_db: Tensor, probes: tuple[Tensor, Tensor], codebook: Tensor) -> Tensor:
        return self._module_scores(relative_amplitude(power_db))


def user_network(spec: ModelSpec, module: nn.Module) -> UserNetwork:
    """Return the module behind the preprocessing that the spec calls for."""
    network: UserNetwork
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
    network.adopt(module, spec)
    return network
