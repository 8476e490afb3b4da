"""What a user's module must be like, and the proof that its bundle computes what torch does."""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.runtime import Runtime
from fedbeam.bundle.verify import check_bundle
from fedbeam.errors import InputError
from fedbeam.models.network import Network, Port
from fedbeam.models.own.blame import blaming, describe_layer
from fedbeam.models.own.networks import run_module
from fedbeam.ndarrays import FloatArray

_INSTEAD: dict[type | tuple[type, ...], str] = {
    nn.modules.batchnorm._BatchNorm: "nn.GroupNorm or nn.LayerNorm, which keep no statistics",
    nn.modules.instancenorm._InstanceNorm: "nn.GroupNorm with one group for each plane",
    (nn.RNNBase, nn.RNNCellBase): "nn.Conv1d or nn.TransformerEncoderLayer along the sequence",
    (nn.MaxPool3d, nn.AvgPool3d, nn.AdaptiveMaxPool3d, nn.AdaptiveAvgPool3d): "a strided nn.Conv3d",
    (nn.FractionalMaxPool2d, nn.FractionalMaxPool3d): "nn.AdaptiveMaxPool2d",
    nn.RReLU: "nn.LeakyReLU",
}
# Of a layer's gradient norm. In a deep net, float32 rounding flips the odd ReLU that sits at 0.
_TOLERANCE = 0.02


def check_layers(module: object) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise InputError(f"The model should be a torch.nn.Module, got {type(module).__name__}.")
    for name, layer in module.named_modules():
        for kinds, instead in _INSTEAD.items():
            if issubclass(type(layer), kinds):
                what = describe_layer(name, layer)
                raise InputError(f"The model's {what} cannot be compiled. Use {instead}.")
    return module


def try_out(module: nn.Module, row_shape: tuple[int, ...], num_classes: int) -> tuple[Port, ...]:
    """Run the module on a few rows, refuse what cannot work, and return the masks it needs."""
    rows = torch.rand(5, *row_shape)
    with blaming(f"The model fails on a batch shaped {list(rows.shape)}", module), torch.no_grad():
        module.eval()(rows)  # Lazy layers draw their first values here.
        scores, masks = _run(module, rows)
        _check_scores(scores, (len(rows), num_classes))
        if masks:
            raise InputError(
                "The model drops values when it predicts: pass training=self.training."
            )
        if not _is_close(_run(module, rows[:1])[0].numpy(), scores[:1].numpy()):
            raise InputError(
                "The model's scores for a row depend on the other rows of its batch. Attention "
                "layers need batch_first=True, and a mean or softmax must leave axis 0 alone."
            )
        masks = _run(module.train(), rows)[1]
        if masks != _run(module, rows[:2])[1]:
            raise InputError("The model drops values that belong to no row, such as weights.")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("The model has no parameter to train: it has none, or all are frozen.")
    return masks


def check_against_torch(bundle: Bundle, network: Network) -> None:
    """Compare on random rows. This disturbs the network's parameters: zeros would hide errors."""
    check_bundle(bundle.for_agents().to_bytes())
    _check_batch_is_free(bundle)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data += 0.01 * torch.randn(parameter.shape)
    flat = torch.nn.utils.parameters_to_vector(trained).detach().numpy()
    runtime, rng = Runtime(bundle, {}), np.random.default_rng(0)
    for num_rows in (1, 5):
        batch = {
            port.name: _random(port, num_rows) for port in network.training_ports + network.ports
        }
        batch["target"] = rng.dirichlet([1.0] * bundle.manifest.spec.num_classes, num_rows).astype(
            np.float32
        )
        drawn = runtime.with_masks(batch, np.random.default_rng(num_rows))
        tensors = {name: torch.tensor(values) for name, values in drawn.items()}
        loss = nn.functional.cross_entropy(network(tensors, True), tensors["target"])
        expected = torch.autograd.grad(loss, trained, materialize_grads=True)
        gradient = runtime.gradient(flat, batch, np.random.default_rng(num_rows))[1]
        floor = 1e-3 * float(np.linalg.norm(gradient))
        for (name, ours), torchs in zip(bundle.layers(gradient).items(), expected, strict=True):
            _require(
                _is_close(ours, torchs.numpy(), floor), f"gradient of '{name.removeprefix('own.')}'"
            )
        scores = network(tensors, False).detach().numpy()
        _require(_is_close(runtime.scores(flat, batch), scores), "prediction")


def _run(module: nn.Module, rows: Tensor) -> tuple[Tensor, tuple[Port, ...]]:
    masks: list[Port] = []

    def draw(num_values: int, rate: float) -> Tensor:
        masks.append(Port(f"mask{len(masks)}", (num_values // len(rows),), dropout_rate=rate))
        return torch.ones(num_values)

    return run_module(module, rows, draw), tuple(masks)


def _check_scores(scores: object, shape: tuple[int, int]) -> None:
    if not isinstance(scores, Tensor) or scores.shape != shape:
        got = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise InputError(
            f"For {shape[0]} rows the model should return scores shaped {list(shape)}, got {got}."
        )
    if not scores.isfinite().all():
        raise InputError("The untrained model returns scores that are not finite.")
    if (scores >= 0).all() and (scores.sum(1) - 1).abs().max() < 1e-5:
        raise InputError("The model returns probabilities. Drop its softmax: the loss applies one.")


def _check_batch_is_free(bundle: Bundle) -> None:
    for graph in (bundle.gradient_graph, bundle.inference_graph):
        if onnx.load_from_string(graph).graph.input[0].type.tensor_type.shape.dim[0].dim_value:
            raise InputError(
                "The model takes its batch size as a Python number, which fixes it. Write "
                "x.shape[0] in place of len(x), and do not loop over the rows."
            )


def _random(port: Port, num_rows: int) -> FloatArray:
    values = torch.randn(port.shape if port.is_table else (num_rows, *port.shape))
    return (64 + 80 * values if port.name == "image" else values).numpy()


def _is_close(ours: FloatArray, torchs: FloatArray, floor: float = 0.0) -> bool:
    return bool(
        np.linalg.norm(ours - torchs) <= _TOLERANCE * np.fmax(np.linalg.norm(torchs), floor)
    )


def _require(is_close: bool, what: str) -> None:
    if not is_close:
        raise InputError(
            f"The compiled model's {what} differs from torch's, so it was not used. Look for a "
            "layer that keeps state between calls, or that gives NaN on some rows."
        )
