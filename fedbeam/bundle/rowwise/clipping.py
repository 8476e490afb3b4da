"""The sum of the rows' gradients, each clipped to a norm, as DP-SGD needs it."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fedbeam.bundle.rowwise.graph import RowwiseGraph
from fedbeam.bundle.rowwise.trace import Trace
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

# Below this many values, forming a row's outer product is quicker than handling its factors.
_SMALL_PRODUCT = 256


class ClippedGradients:
    """Adds up per-row gradients so that no row moves the sum by more than a given norm.

    For one row, a dense layer's gradient is an outer product a·bᵀ, whose norm is ‖a‖·‖b‖
    (Goodfellow, 2015). So only a and b are computed for each row, and never their product.
    """

    def __init__(self, trace: Trace, num_parameters: int, num_lanes: int) -> None:
        gradient = trace.values.get("gradient", np.zeros(0))
        if gradient.shape != (num_parameters,) or gradient.dtype != np.float32:
            raise InputError("The model's graph gives no gradient that fits its layers.")
        self._parts, self._num_parameters = _factored_parts(trace), num_parameters
        self.graph = RowwiseGraph(trace, [x for part in self._parts for x in part], num_lanes)

    @np.errstate(all="ignore")
    def sum(
        self, shared: Mapping[str, Array], batch: Mapping[str, Array], norm: float
    ) -> NDArray[np.float64]:
        """A row whose gradient is not finite adds nothing. No float32 overflows in float64."""
        total = np.zeros(self._num_parameters)
        for outputs in self.graph.run(shared, batch):
            flat = (x.reshape(len(x), -1).astype(np.float64) for x in outputs)
            parts = [[next(flat) for _ in part] for part in self._parts]
            squares = np.sum([_squared_norms(*part) for part in parts], axis=0)
            if not (is_finite := np.isfinite(squares)).all():
                parts, squares = [[x[is_finite] for x in p] for p in parts], squares[is_finite]
            weights, start = norm / np.maximum(np.sqrt(squares), norm), 0
            for first, *second in parts:
                added = (first.T * weights) @ second[0] if second else weights @ first
                total[start : (start := start + added.size)] += added.ravel()
        return total


def _squared_norms(first: Array, second: Array | None = None) -> Array:
    squares: Array = np.einsum("ij,ij->i", first, first)
    return squares if second is None else squares * _squared_norms(second)


def _factored_parts(trace: Trace) -> list[list[str]]:
    """Return the parts that make up `gradient`, each as one value or as a product's two factors."""
    makers = {name: node for node in trace.nodes for name in node.output}
    last = makers.get("gradient")
    parts = []
    for name in last.input if last and last.op_type == "Concat" else ["gradient"]:
        while (node := makers.get(name)) and node.op_type == "Reshape":
            name = node.input[0]
        shapes = [trace.values[x].shape for x in node.input if x] if node else []
        is_outer = [*map(len, shapes)] == [2, 2] and shapes[0][1] == 1
        if (
            node
            and node.op_type == "MatMul"
            and is_outer
            and trace.values[name].size > _SMALL_PRODUCT
        ):
            parts.append([*node.input])
        else:
            parts.append([name])
    return parts
