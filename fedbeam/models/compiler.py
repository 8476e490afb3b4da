"""Compiles a torch model to a bundle."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.func import functional_call

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import DropoutMask, Layer, Manifest, ModelSpec
from fedbeam.models.network import Network, Port
from fedbeam.models.tracing import to_onnx
from fedbeam.settings.task import CUSTOM

_LEAST_LOG_SHARE = -30.0


def compile_network(network: Network, spec: ModelSpec) -> Bundle:
    """Frozen parameters are inputs of the graphs too, but no layers: they never travel again."""
    values = dict(network.named_parameters())
    trained = {name: value for name, value in values.items() if value.requires_grad}
    frozen = {name: values[name].detach().numpy().copy() for name in values if name not in trained}
    layers = [Layer(name=name, shape=tuple(value.shape)) for name, value in trained.items()]
    layer_ports = [Port(name, tuple(value.shape), is_table=True) for name, value in values.items()]
    masks = [
        DropoutMask(name=port.name, shape=port.shape, rate=port.dropout_rate)
        for port in network.training_ports
        if port.dropout_rate is not None
    ]
    bundle = Bundle(
        manifest=Manifest(spec=spec, layers=tuple(layers), masks=tuple(masks)),
        gradient_graph=_gradient_graph(network, layer_ports, Port("target", (spec.num_classes,))),
        inference_graph=_inference_graph(network, layer_ports),
    ).with_frozen(frozen)
    first = torch.nn.utils.parameters_to_vector(trained.values()).detach().numpy()
    return (
        bundle.starting_from(first) if spec.model == CUSTOM else bundle.with_first_parameters(first)
    )


def _gradient_graph(network: Network, layers: Sequence[Port], target: Port) -> bytes:
    trained = [name for name, value in network.named_parameters() if value.requires_grad]

    def loss_and_gradient(inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            weights = {port.name: inputs[port.name].detach() for port in layers}
            variables = [weights[name].requires_grad_() for name in trained]
            scores = functional_call(network, weights, (inputs, True))
            log_share, wanted = scores.detach().log_softmax(1), inputs[target.name]
            # Cross-entropy's own gradient, kept from denormals, which are slow to multiply.
            slope = (log_share.clamp(min=_LEAST_LOG_SHARE).exp() - wanted) / wanted.sum()
            gradients = torch.autograd.grad(scores, variables, slope, materialize_grads=True)
        loss = -(wanted * log_share).sum(1).mean()
        return loss, torch.cat([gradient.flatten() for gradient in gradients])

    ports = [*network.training_ports, target, *layers]
    return to_onnx(loss_and_gradient, ports, ["loss", "gradient"])


def _inference_graph(network: Network, layers: Sequence[Port]) -> bytes:
    def beam_and_scores(inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        weights = {port.name: inputs[port.name] for port in layers}
        has_signal = network.has_signal(inputs[network.ports[0].name])
        scores = functional_call(network, weights, (inputs, False))
        scores = torch.where(has_signal[:, None], scores, 0.0)
        return torch.where(has_signal, scores.argmax(1), -1), scores

    return to_onnx(beam_and_scores, [*network.ports, *layers], ["beam", "scores"])
