"""Refuses or rewrites the layers of a user's module that cannot be traced as they are."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fedbeam.errors import InputError
from fedbeam.models.user_modules.errors import describe_layer

aten = torch.ops.aten

Draw = Callable[[int, float], Tensor]
"""Is given a number of values and the share to drop. Returns that many, 0 where dropped."""


_INSTEAD: dict[type | tuple[type, ...], str] = {
    nn.modules.instancenorm._InstanceNorm: "nn.GroupNorm with one group for each plane",
    (nn.MaxPool3d, nn.AvgPool3d, nn.AdaptiveMaxPool3d, nn.AdaptiveAvgPool3d): "a strided nn.Conv3d",
    (nn.FractionalMaxPool2d, nn.FractionalMaxPool3d): "nn.AdaptiveMaxPool2d",
    nn.RReLU: "nn.LeakyReLU",
}


def check_layers(module: nn.Module) -> None:
    """Refuse a layer that cannot be compiled, and say what to use in its place."""
    for name, layer in module.named_modules():
        instead = next((v for kinds, v in _INSTEAD.items() if issubclass(type(layer), kinds)), "")
        is_batch_norm = isinstance(layer, nn.modules.batchnorm._BatchNorm)
        if is_batch_norm and (layer.momentum is None or not layer.track_running_stats):
            instead = "track_running_stats=True, and a momentum such as 0.1"
        if instead:
            what = describe_layer(name, layer)
            raise InputError(f"The model's {what} cannot be compiled. Use {instead}.")


class TraceableLayers(TorchFunctionMode):
    """Replaces the functions of torch whose traced form would compute something else."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.batch_norm:
            return _batch_norm(*args, **kwargs)
        if func in (torch.rnn_tanh, torch.rnn_relu, torch.gru, torch.lstm):
            return _stacked_rnn(func, *args)
        return func(*args, **(kwargs or {}))


def _stacked_rnn(
    run: Callable[..., tuple[Tensor, ...]], values: Tensor, hidden: Any, weights: Any, *options: Any
) -> tuple[Tensor, ...]:
    """Run one layer at a time, since a traced stack loses the dropout between its layers."""
    if not isinstance(options[0], bool):
        raise NotImplementedError("a packed sequence has no fixed length. Pass a padded tensor.")
    has_bias, num_layers, dropout, training, bidirectional, batch_first = options
    is_lstm, per_layer = run is torch.lstm, len(weights) // num_layers
    values, last_states = values.transpose(0, 1) if batch_first else values, []
    for layer in range(num_layers):
        if layer:
            values = nn.functional.dropout(values, dropout, training)
        first = [state.chunk(num_layers)[layer] for state in (hidden if is_lstm else [hidden])]
        own = weights[layer * per_layer : (layer + 1) * per_layer]
        alone = (has_bias, 1, 0.0, training, bidirectional, False)
        values, *last = run(values, first if is_lstm else first[0], own, *alone)
        last_states.append(last)
    values = values.transpose(0, 1) if batch_first else values
    return values, *map(torch.cat, zip(*last_states, strict=True))


def _batch_norm(
    values: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Normalise in plain arithmetic, since torch's own operator is exported with wrong gradients.

    If a feature has only one value in the batch, the running statistics are used and not updated.
    """
    by_feature = (-1, *[1] * (values.ndim - 2))
    # Stale updates in asynchronous rounds can take a small variance below 0.
    mean, variance = running_mean, running_var.clamp(min=0)
    if training:
        axes, count = [0, *range(2, values.ndim)], torch.ones_like(values[:, 0]).sum()
        old_mean, old_variance, can_measure = mean.clone(), variance, count > 1
        mean = torch.where(can_measure, values.mean(axes), old_mean)
        squares = (values - mean.reshape(by_feature)).square().sum(axes)
        variance = torch.where(can_measure, squares / count, old_variance)
        unbiased = variance.detach() * count / (count - 1).clamp(min=1)
        running_mean.copy_(old_mean + momentum * (mean.detach() - old_mean))
        running_var.copy_(old_variance + momentum * (unbiased - old_variance))
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    scaled = (values - mean.reshape(by_feature)) * scale.reshape(by_feature)
    return scaled if bias is None else scaled + bias.reshape(by_feature)


class MaskedDropout(TorchDispatchMode):
    """Replaces dropout's random draws by masks, so that the agent makes them from the run's seed.

    It works below torch's layers, so it also reaches the dropout inside attention and RNNs.
    Draws are independent, so a mask may fill a tensor in any order, wherever its batch axis is.
    """

    def __init__(self, draw: Draw) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draw = draw

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is aten.native_dropout.default and args[2] is not False:
            values, rate = args[:2]
            kept = self._kept(values, rate)
            return values * kept.to(values.dtype) / (1 - rate), kept
        if func is aten.bernoulli_.float:
            values, share = args[0], (*args, 0.5)[1]
            return values.copy_(self._kept(values, 1 - share).to(values.dtype))
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise NotImplementedError(
                f"{func} draws random numbers, and only dropout can. Use nn.Dropout; fedbeam "
                "itself adds fresh noise to every batch of channels."
            )
        return func(*args, **(kwargs or {}))

    def _kept(self, values: Tensor, rate: float) -> Tensor:
        return self._draw(values.numel(), rate).reshape(values.shape) > 0
