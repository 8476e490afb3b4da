"""Rewrites torch's backward operators with forward ones, since ONNX has only those.

Torch turns 1-D pooling into 2-D pooling of height 1, so only the 2-D operators are needed.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

aten = torch.ops.aten

# Below this many weights a plain convolution is as fast as gathering patches, and a smaller graph.
_SMALL_KERNEL = 4096


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Return, for each operator that ONNX lacks, a function that computes it with others."""
    return dict(torch._decomp.core_aten_decompositions()) | {
        aten.convolution_backward.default: _convolution_backward,
        aten.avg_pool2d_backward.default: _average_backward,
        aten._adaptive_avg_pool2d.default: _adaptive_average,
        aten._adaptive_avg_pool2d_backward.default: _adaptive_average_backward,
        aten.max_pool2d_with_indices_backward.default: _max_backward,
        aten.adaptive_max_pool2d.default: _adaptive_max,
        aten.adaptive_max_pool2d_backward.default: _max_backward,
        aten.threshold_backward.default: _relu_backward,
    }


def _relu_backward(grad: Tensor, output: Tensor, threshold: float) -> Tensor:
    """Multiply by the mask, because onnxruntime's Where is several times slower."""
    return grad * (output > threshold).to(grad.dtype)


def _convolution_backward(
    grad: Tensor,
    source: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    axes = range(len(stride))
    grad_source = grad_weight = grad_bias = None
    if wanted[0] and transposed:
        grad_source = aten.convolution(
            grad, weight, None, stride, padding, dilation, False, [0] * len(stride), groups
        )
    elif wanted[0]:
        unreached = [
            (source.shape[2 + i] + 2 * padding[i] - dilation[i] * (weight.shape[2 + i] - 1) - 1)
            % stride[i]
            for i in axes
        ]
        grad_source = aten.convolution(
            grad, weight, None, stride, padding, dilation, True, unreached, groups
        )
    if wanted[1]:
        narrow, wide = (source, grad) if transposed else (grad, source)
        if any(padding):
            wide = nn.functional.pad(wide, [p for p in reversed(padding) for _ in range(2)])
        is_small = weight.numel() < _SMALL_KERNEL and groups == 1
        method = _correlate if is_small else _multiply_patches
        grad_weight = method(narrow, wide, weight.shape, stride, dilation)
    if wanted[2]:
        grad_bias = grad.flatten(2).sum(2).sum(0)
    return grad_source, grad_weight, grad_bias


def _correlate(
    grad: Tensor, source: Tensor, shape: torch.Size, stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """Compute the weights' gradient as a convolution in which batch and planes trade places.

    Its cost is in unfolding its input, so that should be whichever tensor has fewer planes.
    """
    zeros = [0] * len(stride)
    if shape[0] < shape[1] and {*stride, *dilation} == {1}:
        margins = [size - 1 for size in shape[2:]]
        mirrored: Tensor = aten.convolution(
            grad.transpose(0, 1),
            source.transpose(0, 1),
            None,
            stride,
            margins,
            stride,
            False,
            zeros,
            1,
        )
        return mirrored.flip(list(range(2, len(shape))))
    full: Tensor = aten.convolution(
        source.transpose(0, 1), grad.transpose(0, 1), None, dilation, zeros, stride, False, zeros, 1
    )
    return full.transpose(0, 1)[tuple(slice(size) for size in shape)]


def _multiply_patches(
    grad: Tensor, source: Tensor, shape: torch.Size, stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """Compute the weights' gradient as one matrix product, on patches gathered in one step."""
    tap, corner = torch.zeros((), dtype=torch.int64), torch.zeros((), dtype=torch.int64)
    for i, size in enumerate(source.shape[2:]):
        tap = tap[..., None] * size + torch.arange(shape[2 + i]) * dilation[i]
        corner = corner[..., None] * size + torch.arange(grad.shape[2 + i]) * stride[i]
    cells = (tap.reshape(-1, 1) + corner.reshape(1, -1)).flatten()
    patches, groups = _batch_last(source).index_select(1, cells), source.shape[1] // shape[1]
    each = (groups,) if groups > 1 else ()
    slopes = _batch_last(grad).reshape(*each, shape[0] // groups, -1)
    return (slopes @ patches.reshape(*each, math.prod(shape[1:]), -1).mT).reshape(shape)


def _batch_last(planes: Tensor) -> Tensor:
    return planes.flatten(1).T.reshape(planes.shape[1], math.prod(planes.shape[2:]), -1)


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
