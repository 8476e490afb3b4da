"""Compiles a torch model to a bundle."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.func import functional_call

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import DropoutMask, Layer, Manifest, ModelSpec
from fedbeam.models.network import Network, Port
from fedbeam.models.tracing import to_onnx

_LEAST_LOG_SHARE = -30.0


def compile_network(network: Network, spec: ModelSpec) -> Bundle:
    layers = [Layer(name=name, shape=tuple(p.shape)) for name, p in network.named_parameters()]
    layer_ports = [Port(layer.name, layer.shape, is_table=True) for layer in layers]
    masks = [
        DropoutMask(name=port.name, shape=port.shape, rate=port.dropout_rate)
        for port in network.training_ports
        if port.dropout_rate is not None
    ]
    bundle = Bundle(
        manifest=Manifest(spec=spec, layers=tuple(layers), masks=tuple(masks)),
        gradient_graph=_gradient_graph(network, layer_ports, Port("target", (spec.num_classes,))),
        inference_graph=_inference_graph(network, layer_ports),
    )
    first = torch.nn.utils.parameters_to_vector(network.parameters())
    return bundle.with_first_parameters(first.detach().numpy())


def _gradient_graph(network: Network, layers: Sequence[Port], target: Port) -> bytes:
    def loss_and_gradient(inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            weights = {port.name: inputs[port.name].detach().requires_grad_() for port in layers}
            scores = functional_call(network, weights, (inputs, True))
            log_share, wanted = scores.detach().log_softmax(1), inputs[target.name]
            # Cross-entropy's own gradient, kept from reaching denormals, which are slow to multiply.
            slope = (log_share.clamp(min=_LEAST_LOG_SHARE).exp() - wanted) / wanted.sum()
            gradients = torch.autograd.grad(scores, list(weights.values()), slope)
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
