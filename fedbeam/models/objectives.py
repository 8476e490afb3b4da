"""Objectives: the loss that a network is trained on, from its outputs and a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import COLUMN_PORTS, Inputs, Outputs, Port, column_features

Loss = Callable[[Outputs, Mapping[str, Tensor]], Tensor]
"""A user's loss: from the model's outputs and a `Batch` to one number, or one for each row."""

_LEAST_LOG_SHARE = -30.0
# 60 dB below the best beam. It keeps the logarithm of a beam that was not heard finite.
_LEAST_POWER = 1e-6


class Objective:
    """The default objective: the cross-entropy of the scores with the task's `target`.

    Attributes:
        ports: the graph inputs that it reads, with `target` first.
    """

    name: Literal["cross-entropy", "custom", "search"] = "cross-entropy"

    def __init__(self, spec: ModelSpec) -> None:
        self.ports: tuple[Port, ...] = (Port("target", (spec.num_classes,)),)

    def loss(self, outputs: Outputs, inputs: Inputs) -> Tensor:
        return torch.nn.functional.cross_entropy(outputs["scores"], inputs["target"])

    def loss_and_gradients(
        self, outputs: Outputs, inputs: Inputs, variables: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        scores = outputs["scores"]
        log_share, wanted = scores.detach().log_softmax(1), inputs["target"]
        # Cross-entropy's own gradient, kept from denormals, which are slow to multiply.
        slope = (log_share.clamp(min=_LEAST_LOG_SHARE).exp() - wanted) / wanted.sum()
        gradients = torch.autograd.grad(scores, variables, slope, materialize_grads=True)
        return -(wanted * log_share).sum(1).mean(), gradients


class AnyObjective(Objective):
    """An objective whose gradients are left to autograd, whatever its loss."""

    def loss_and_gradients(
        self, outputs: Outputs, inputs: Inputs, variables: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        loss = self.loss(outputs, inputs)
        return loss.detach(), torch.autograd.grad(loss, variables, materialize_grads=True)


class SearchObjective(AnyObjective):
    """The loss that a `SearchNetwork` has computed itself, from its own inputs."""

    name = "search"

    def __init__(self, spec: ModelSpec) -> None:
        self.ports = ()

    def loss(self, outputs: Outputs, inputs: Inputs) -> Tensor:
        return outputs["loss"]


class UserObjective(AnyObjective):
    """A user's loss. It is offered all that the task has, until `drop_unread_ports`."""

    name = "custom"

    def __init__(self, spec: ModelSpec, function: Loss) -> None:
        super().__init__(spec)
        if spec.kind != "image":
            self.ports += (Port("beam_power", (spec.num_classes,)), *COLUMN_PORTS)
        self._function, self._ports_read = function, {"target"}

    def batch(self, inputs: Inputs) -> "Batch":
        return Batch({port.name: inputs[port.name] for port in self.ports}, self._ports_read)

    def loss(self, outputs: Outputs, inputs: Inputs) -> Tensor:
        loss = self._function(outputs, self.batch(inputs))
        if not isinstance(loss, Tensor) or loss.shape not in ((), outputs["scores"].shape[:1]):
            got = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise TypeError(f"it should return a tensor of one number, or one a row, got {got}")
        return loss.mean().float()

    def drop_unread_ports(self) -> None:
        """Keep only the inputs that the loss has read so far, so that data need have no others."""
        self.ports = tuple(port for port in self.ports if port.name in self._ports_read)


class Batch(Mapping[str, Tensor]):
    """What a user's loss knows of each row. It notes in `read` which graph inputs were used.

    `target` is the task's share for each class, and `label` the class with the largest.
    `beam_power` is each beam's linear power over the best beam's. Columns are as for the model.
    """

    def __init__(self, inputs: Inputs, read: set[str]) -> None:
        self._read = read
        self._entries = {
            name: (source, feature)
            for source, values in inputs.items()
            for name, feature in _features(source, values).items()
        }

    def __getitem__(self, name: str) -> Tensor:
        source, feature = self._entries[name]
        self._read.add(source)
        return feature

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _features(name: str, values: Tensor) -> dict[str, Tensor]:
    if name == "target":
        return {name: values, "label": values.argmax(1)}
    if name == "beam_power":
        best = values.amax(1, keepdim=True).clamp(min=torch.finfo(values.dtype).tiny)
        return {name: (values / best).clamp(min=_LEAST_POWER)}
    return column_features(name, values)
