"""Backward operators rewritten with forward ones, since ONNX has no others."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fedbeam.models.pooling import pooling_decompositions

aten = torch.ops.aten

# Below this many weights a plain convolution is as fast as gathering patches, and a smaller graph.
_SMALL_KERNEL = 4096


def decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(torch._decomp.core_aten_decompositions()) | {
        aten.convolution_backward.default: _convolution_backward,
        **pooling_decompositions(),
        aten.threshold_backward.default: _relu_backward,
    }


def _relu_backward(grad: Tensor, output: Tensor, threshold: float) -> Tensor:
    """A product, because onnxruntime's Where is several times slower."""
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
    """The weights' gradient as a convolution in which batch and planes trade places.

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
    """The weights' gradient as one matrix product. With the batch last, one gather is enough."""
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
