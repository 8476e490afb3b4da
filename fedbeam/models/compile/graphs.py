"""Builds a bundle from a network and an objective: its two graphs, manifest and first values."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.func import functional_call

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import DropoutMask, Layer, Manifest, ModelSpec, NamedShape
from fedbeam.models.compile.tracing import example_inputs, to_onnx
from fedbeam.models.network import Network, Port, SearchNetwork
from fedbeam.models.objectives import Objective, SearchObjective
from fedbeam.settings.models import CUSTOM


def compile_network(
    network: Network, spec: ModelSpec, objective: Objective | None = None
) -> Bundle:
    """Compile a network, by default with the cross-entropy.

    The flat parameter vector holds the trained parameters, then the running statistics. Frozen
    parameters are graph inputs too, but travel only once, as arrays of the bundle.
    """
    is_search = isinstance(network, SearchNetwork)
    objective = objective or (SearchObjective if is_search else Objective)(spec)
    statistics = {name: network.get_buffer(name) for name in network.statistics}
    values = dict(network.named_parameters()) | statistics
    flat = {name: value for name, value in values.items() if value.requires_grad} | statistics
    frozen = {name: values[name].detach().numpy().copy() for name in values if name not in flat}
    manifest = Manifest(
        spec=spec,
        layers=tuple(
            Layer(
                name=name, shape=value.shape, scope="statistic" if name in statistics else "shared"
            )
            for name, value in flat.items()
        ),
        masks=tuple(
            DropoutMask(name=port.name, shape=port.shape, rate=port.dropout_rate)
            for port in network.training_ports
            if port.dropout_rate is not None
        ),
        extra_inputs=_per_row(network.ports[1:]),
        extra_outputs=_per_row(network.output_ports),
        objective=objective.name,
        objective_inputs=_per_row(objective.ports[1:]),
    )
    layers = [Port(name, tuple(value.shape), is_table=True) for name, value in values.items()]
    bundle = Bundle(
        manifest=manifest,
        gradient_graph=_gradient_graph(network, objective, layers),
        inference_graph=(_search_graph if is_search else _inference_graph)(network, layers),
    ).with_frozen(frozen)
    first = torch.cat([value.detach().flatten() for value in flat.values()]).numpy()
    return (
        bundle.starting_from(first) if spec.model == CUSTOM else bundle.with_first_parameters(first)
    )


def _per_row(ports: Sequence[Port]) -> tuple[NamedShape, ...]:
    return tuple(
        NamedShape(name=port.name, shape=port.shape) for port in ports if not port.is_table
    )


def _gradient_graph(network: Network, objective: Objective, layers: Sequence[Port]) -> bytes:
    """Export the loss and its flat gradient. For a running statistic, that holds old minus new."""
    trained = [name for name, value in network.named_parameters() if value.requires_grad]

    def loss_and_gradient(inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            weights = {port.name: inputs[port.name].detach() for port in layers}
            weights |= {name: weights[name].clone() for name in network.statistics}
            variables = [weights[name].requires_grad_() for name in trained]
            outputs = functional_call(network, weights, (inputs, True))  # It updates the clones.
            loss, gradients = objective.loss_and_gradients(outputs, inputs, variables)
        changes = [inputs[name] - weights[name].detach() for name in network.statistics]
        return loss, torch.cat([part.flatten() for part in (*gradients, *changes)])

    ports = [*dict.fromkeys([*network.training_ports, *objective.ports]), *layers]
    return to_onnx(loss_and_gradient, ports, ["loss", "gradient"])


def _inference_graph(network: Network, layers: Sequence[Port]) -> bytes:
    """Export the prediction. For a row with no signal, `beam` is −1 and the other outputs are 0."""
    names = ["scores", *(port.name for port in network.output_ports)]

    def predict(inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        weights = {port.name: inputs[port.name] for port in layers}
        has_signal = network.has_signal(inputs[network.ports[0].name])
        outputs = functional_call(network, weights, (inputs, False))
        marked = [
            torch.where(has_signal[:, *[None] * (outputs[name].ndim - 1)], outputs[name], 0.0)
            for name in names
        ]
        return torch.where(has_signal, marked[0].argmax(1), -1), *marked

    return to_onnx(predict, [*network.ports, *layers], ["beam", *names])


def _search_graph(network: Network, layers: Sequence[Port]) -> bytes:
    """Export one stage of a search, with whatever outputs the network's `step` returns."""

    def step(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        weights = {port.name: inputs[port.name] for port in layers}
        return dict(functional_call(network, weights, (inputs, False)))

    ports = [*network.ports, *layers]
    examples = zip(ports, example_inputs(ports), strict=True)
    names = list(step({port.name: torch.zeros_like(example) for port, example in examples}))
    return to_onnx(lambda inputs: tuple(step(inputs).values()), ports, names, decompose=False)
