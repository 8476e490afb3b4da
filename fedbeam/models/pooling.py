"""Pooling and its gradients, in operators that ONNX has. Lines are planes of height 1."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

aten = torch.ops.aten


def pooling_decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        aten.avg_pool2d_backward.default: _average_backward,
        aten._adaptive_avg_pool2d.default: _adaptive_average,
        aten._adaptive_avg_pool2d_backward.default: _adaptive_average_backward,
        aten.max_pool2d_with_indices_backward.default: _max_backward,
        aten.adaptive_max_pool2d.default: _adaptive_max,
        aten.adaptive_max_pool2d_backward.default: _max_backward,
    }


def _average_backward(
    grad: Tensor,
    source: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    kernel, stride, padding = ([*pair, *pair][:2] for pair in (kernel, stride or kernel, padding))
    if stride == kernel and not any(padding) and not ceil_mode:
        spread = nn.functional.interpolate(grad / math.prod(kernel), scale_factor=tuple(kernel))
        rest = (0, source.shape[-1] % kernel[1], 0, source.shape[-2] % kernel[0])
        return nn.functional.pad(spread, rest) if any(rest) else spread
    # Along each axis the mean is a matrix, which pooling the identity gives.
    rows, columns = (
        aten.avg_pool2d(
            torch.eye(size)[None, None], [k, 1], [s, 1], [p, 0], ceil_mode, count_include_pad
        )[0, 0]
        for size, k, s, p in zip(source.shape[-2:], kernel, stride, padding, strict=True)
    )
    return torch.matmul(rows.T @ grad, columns)


def _adaptive_average(source: Tensor, sizes: Sequence[int]) -> Tensor:
    rows, columns = map(_window_means, source.shape[-2:], sizes)
    return rows @ source @ columns.T


def _adaptive_average_backward(grad: Tensor, source: Tensor) -> Tensor:
    rows, columns = map(_window_means, source.shape[-2:], grad.shape[-2:])
    return rows.T @ grad @ columns


def _adaptive_max(source: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return each window's maximum, and its place in the flattened plane."""
    rows, columns = map(_window_places, source.shape[-2:], sizes)
    cells = (rows[:, None, :, None] * source.shape[-1] + columns[None, :, None, :]).flatten(2)
    windows = torch.unflatten(source.flatten(-2).index_select(-1, cells.flatten()), -1, cells.shape)
    best = windows.argmax(-1, keepdim=True)
    return windows.amax(-1), cells.expand(windows.shape).gather(-1, best).squeeze(-1)


def _max_backward(grad: Tensor, source: Tensor, *rest: Any) -> Tensor:
    places, zeros = rest[-1].flatten(-2), torch.zeros_like(source).flatten(-2)
    return zeros.scatter_add(-1, places, grad.flatten(-2)).reshape(source.shape)


def _windows(size: int, count: int) -> list[range]:
    return [range(n * size // count, math.ceil((n + 1) * size / count)) for n in range(count)]


def _window_means(size: int, count: int) -> Tensor:
    """Return [count, size]: the matrix that takes the mean of each window."""
    windows = _windows(size, count)
    return torch.tensor([[(at in w) / len(w) for at in range(size)] for w in windows])


def _window_places(size: int, count: int) -> Tensor:
    """Return [count, longest]: each window's places, where a short one repeats its last."""
    windows = _windows(size, count)
    longest = max(map(len, windows))
    return torch.tensor([[*w, *[w[-1]] * (longest - len(w))] for w in windows])
