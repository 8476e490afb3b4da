"""Checks that a user's module and loss can be compiled, and that the bundle agrees with torch."""

from collections.abc import Iterable

import numpy as np
import onnx
import torch
from torch import Tensor

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.runtime import Runtime
from fedbeam.bundle.verify import check_bundle
from fedbeam.errors import InputError
from fedbeam.models.network import COLUMN_PORTS, Network, Outputs, Port
from fedbeam.models.objectives import Objective, UserObjective
from fedbeam.models.user_modules.errors import user_errors
from fedbeam.models.user_modules.network import PREFIX, UserNetwork, module_input_shape
from fedbeam.ndarrays import FloatArray

# This is relative to a layer's norm. It is loose, since rounding flips some ReLUs in a deep net.
_TOLERANCE = 0.02
_NUM_ROWS = 5


def inspect_module(network: UserNetwork, spec: ModelSpec) -> None:
    """Run the module on a few rows, and refuse what cannot work.

    This also records the module's outputs, dropout masks and running statistics in `network`.
    """
    module, rows = network.own, torch.rand(_NUM_ROWS, *module_input_shape(spec))
    columns = _random_inputs(network.column_ports, _NUM_ROWS)

    def run(chosen: slice) -> tuple[Outputs, tuple[Port, ...]]:
        masks: list[Port] = []
        num_rows = len(rows[chosen])

        def draw(num_values: int, rate: float) -> Tensor:
            masks.append(Port(f"mask{len(masks)}", (num_values // num_rows,), dropout_rate=rate))
            return torch.ones(num_values)

        inputs = {name: column[chosen] for name, column in columns.items()}
        return network.run_module(rows[chosen], inputs, draw), tuple(masks)

    module.eval()
    with (
        user_errors(f"The model fails on a batch shaped {list(rows.shape)}", module),
        torch.no_grad(),
    ):
        outputs, masks = run(slice(None))
        _check_outputs(outputs, spec.num_classes, {"beam", *(port.name for port in network.ports)})
        if masks:
            raise InputError(
                "The model drops values when it predicts: pass training=self.training."
            )
        middle = slice(2, 3)  # A recurrent layer would mix nothing into the first row.
        for name, alone in run(middle)[0].items():
            if len(alone) != 1 or not _is_close(alone.numpy(), outputs[name][middle].numpy()):
                raise InputError(
                    f"The model's '{name}' for a row depends on the other rows of its batch. "
                    "Attention and recurrent layers need batch_first=True, and a mean or softmax "
                    "must leave axis 0 alone."
                )
        before = {name: buffer.clone() for name, buffer in network.named_buffers()}
        module.train()
        masks = run(slice(None))[1]
        if masks != run(slice(2))[1]:
            raise InputError("The model drops values that belong to no row, such as weights.")
        for name, buffer in network.named_buffers():
            if buffer.is_floating_point() and not torch.equal(buffer, before[name]):
                network.statistics += (name,)
            buffer.copy_(before[name])
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("The model has no parameter to train: it has none, or all are frozen.")
    network.mask_ports, network.training_ports = masks, network.training_ports + masks
    del outputs["scores"]
    network.output_ports = tuple(Port(name, tuple(x.shape[1:])) for name, x in outputs.items())


def _check_outputs(outputs: Outputs, num_classes: int, reserved: set[str]) -> None:
    scores, shape = outputs.get("scores"), [_NUM_ROWS, num_classes]
    if scores is None:
        raise InputError("The model should return the scores, or a dict with 'scores' in it.")
    if not isinstance(scores, Tensor) or list(scores.shape) != shape:
        raise InputError(
            f"For {_NUM_ROWS} rows the model should return scores shaped {shape}, got "
            f"{list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__}."
        )
    for name, x in outputs.items():
        if not (isinstance(name, str) and name.isidentifier()) or name in reserved:
            raise InputError(
                f"The model cannot call an output {name!r}. Use an identifier other than "
                f"{', '.join(sorted(reserved))}."
            )
        if not isinstance(x, Tensor) or x.dtype != torch.float32 or x.shape[:1] != (_NUM_ROWS,):
            raise InputError(f"The model's '{name}' should be float32, with the batch on axis 0.")
        if not x.isfinite().all():
            raise InputError(f"The untrained model returns '{name}' that are not finite.")
    if (scores >= 0).all() and (scores.sum(1) - 1).abs().max() < 1e-5:
        raise InputError("The model returns probabilities. Drop its softmax: the loss applies one.")


def inspect_loss(objective: UserObjective, network: Network) -> None:
    """Run the loss on a few rows, refuse what cannot work, and keep the inputs that it reads."""
    inputs = _random_inputs(network.ports + network.training_ports + objective.ports, _NUM_ROWS)
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    outputs = torch.func.functional_call(network, buffers, (inputs, True))
    offer = f"outputs of {', '.join(outputs)} and a batch of {', '.join(objective.batch(inputs))}"
    with user_errors(f"The loss fails when it is called as loss(outputs, batch), with {offer}"):
        loss = objective.loss(outputs, inputs)
    if not loss.isfinite():
        raise InputError(f"The loss of the untrained model is {loss.item()}.")
    if not loss.requires_grad:
        raise InputError("The loss has no gradient. Look for an argmax, a comparison or a detach.")
    objective.drop_unread_ports()


def check_against_torch(bundle: Bundle, network: Network, objective: Objective) -> None:
    """Compare loss, gradients, new statistics and outputs on random rows.

    This disturbs the network's parameters first, since a layer of zeros would hide errors.
    """
    check_bundle(bundle.for_agents().to_bytes())
    _check_batch_is_free(bundle)
    if isinstance(network, UserNetwork):
        network.is_reference = True
    trained = {name: value for name, value in network.named_parameters() if value.requires_grad}
    for parameter in trained.values():
        parameter.data += 0.01 * torch.randn(parameter.shape)
    runtime = Runtime(bundle, {})
    # Torch's batch normalisation cannot train on one row.
    for num_rows in (9 if network.statistics else 1, _NUM_ROWS):
        old = {name: network.get_buffer(name).clone() for name in network.statistics}
        flat = torch.cat([value.detach().flatten() for value in (trained | old).values()]).numpy()
        inputs = _random_inputs(network.training_ports + network.ports + objective.ports, num_rows)
        batch = {name: values.numpy() for name, values in inputs.items()}

        predicted = network(inputs, False)
        for name, values in runtime.outputs(flat, batch, list(predicted)).items():
            _require(_is_close(values, predicted[name].detach().numpy()), f"output '{name}'")

        drawn = runtime.with_masks(batch, np.random.default_rng(num_rows))
        inputs = {name: torch.tensor(values) for name, values in drawn.items()}
        loss = objective.loss(network(inputs, True), inputs)
        expected = torch.autograd.grad(loss, [*trained.values()], materialize_grads=True)
        our_loss, gradient = runtime.gradient(flat, batch, np.random.default_rng(num_rows))
        ours = bundle.layers(gradient)
        floor = 1e-3 * float(torch.cat([layer.flatten() for layer in expected]).norm())
        _require(_is_close(np.array(our_loss), loss.detach().numpy(), floor), "loss")
        for name, torchs in zip(trained, expected, strict=True):
            what = f"gradient of '{name.removeprefix(PREFIX)}'"
            _require(_is_close(ours[name], torchs.numpy(), floor), what)
        for name, value in old.items():
            change = (value - network.get_buffer(name)).detach().numpy()
            _require(_is_close(ours[name], change, 1e-3), f"new '{name.removeprefix(PREFIX)}'")


def _check_batch_is_free(bundle: Bundle) -> None:
    for graph in (bundle.gradient_graph, bundle.inference_graph):
        if onnx.load_from_string(graph).graph.input[0].type.tensor_type.shape.dim[0].dim_value:
            raise InputError(
                "The model or its loss takes the batch size as a Python number, which fixes it. "
                "Write x.shape[0] in place of len(x), and do not loop over the rows."
            )


def _random_inputs(ports: Iterable[Port], num_rows: int) -> dict[str, Tensor]:
    """Draw inputs in their usual ranges. The fifth row, if there is one, lacks its columns."""
    inputs = {}
    for port in ports:
        values = torch.randn(port.shape if port.is_table else (num_rows, *port.shape))
        if port.name in ("target", "beam_power"):
            values = values.softmax(1)
        elif port.name == "image":
            values = 64 + 80 * values
        elif port in COLUMN_PORTS:
            values[4:5] = torch.nan
        inputs[port.name] = values
    return inputs


def _is_close(ours: FloatArray, torchs: FloatArray, floor: float = 0.0) -> bool:
    return bool(
        np.linalg.norm(ours - torchs) <= _TOLERANCE * np.fmax(np.linalg.norm(torchs), floor)
    )


def _require(is_close: bool, what: str) -> None:
    if not is_close:
        raise InputError(
            f"The compiled model's {what} differs from torch's, so it was not used. Look for a "
            "layer or loss that keeps state between calls, or that gives NaN on some rows."
        )
