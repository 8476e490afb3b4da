"""Rewrites a graph for one row into a graph for many, as `vmap` does in JAX and torch.

Every value that depends on the row gains a last axis, with one *lane* for each row. The original
graph cannot name that axis, and no rule here moves, reduces or indexes along it. So rows cannot
mix. Lanes come last, in multiples of 16, so that SIMD instructions round each of them alike.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from fedbeam.bundle.rowwise.trace import REDUCTIONS, Trace, needed
from fedbeam.bundle.runtime import open_session
from fedbeam.ndarrays import Array

# The rules follow what the operators mean in this version of ONNX.
_OPSET = 18
_MAX_VALUES = 1 << 24
Shape = tuple[int, ...]


class NotVectorizableError(Exception):
    """No rule covers one of the graph's nodes."""


def vectorize(trace: Trace, outputs: Sequence[str], num_lanes: int) -> tuple[bytes, list[str]]:
    """Return a graph whose per-row inputs and `outputs` have lanes, and its names for those."""
    writer = _Writer(trace, num_lanes)
    for node in needed(trace.nodes, outputs):
        if trace.per_row.intersection(node.output):
            if node.op_type not in _RULES or trace.opsets != {_OPSET}:
                raise NotVectorizableError(node.op_type)
            _RULES[node.op_type](writer, node)
        elif not trace.fixed.issuperset(node.output):
            writer.copy(node)
    results = [writer.add("Identity", writer.in_lanes(name)) for name in outputs]
    nodes = needed(writer.nodes, results)
    return trace.packed(nodes, writer.inputs, results, writer.stored), results


class _Writer:
    """Builds the new graph. Its methods take the old graph's names, and return the new one's."""

    def __init__(self, trace: Trace, num_lanes: int) -> None:
        self.trace, self.num_lanes = trace, num_lanes
        self.nodes: list[NodeProto] = []
        self.stored: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self._names = {"": ""}
        self._views: dict[tuple[str, Shape], str] = {}
        # No input's name starts with this, so no new name can clash with one.
        self._prefix = "_" * (1 + max(map(len, trace.inputs), default=0))
        for name in trace.inputs:
            shape = self.shape(name) + (num_lanes,) * (name in trace.per_row)
            kind = helper.np_dtype_to_tensor_dtype(trace.values[name].dtype)
            self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
            self._names[name] = self._views[name, shape] = name

    def shape(self, name: str) -> Shape:
        return self.trace.values[name].shape

    def constant(self, values: object, dtype: Any = np.int64) -> str:
        name = f"{self._prefix}c{len(self.stored)}"
        self.stored.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def zero_like(self, name: str) -> str:
        """Add a zero of this value's type to the old graph's values, and return its name there."""
        zero = "0" * (1 + max(map(len, self.trace.values)))
        self.trace.values[zero] = np.zeros((), self.trace.values[name].dtype)
        return zero

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def copy(self, node: NodeProto) -> None:
        """Keep a node that is the same for all rows."""
        inputs = [self.whole(name) for name in node.input]
        names = [name and f"{self._prefix}n{len(self.nodes)}.{name}" for name in node.output]
        self.nodes.append(helper.make_node(node.op_type, inputs, names))
        self.nodes[-1].attribute.extend(node.attribute)
        self._names.update(zip(node.output, names, strict=True))

    def whole(self, name: str) -> str:
        """Return a value that is the same for all rows, with no lanes."""
        if name in self.trace.per_row:
            raise NotVectorizableError("an argument that differs from row to row")
        return self._named(name)

    def view(self, name: str, shape: Shape | None = None) -> str:
        """Return a value in this shape, and then its lanes: just one if all rows share it."""
        shape = self.shape(name) if shape is None else shape
        shape += (self.num_lanes if name in self.trace.per_row else 1,)
        if (name, shape) not in self._views:
            self._views[name, shape] = self.reshaped(self._named(name), shape)
        return self._views[name, shape]

    def in_lanes(self, name: str, shape: Shape | None = None) -> str:
        """As `view`, but a shared value is repeated in every lane."""
        if name in self.trace.per_row:
            return self.view(name, shape)
        return self.add("Expand", self.view(name, shape), self.constant([self.num_lanes]))

    def reshaped(self, new_name: str, shape: Shape) -> str:
        if not 0 < math.prod(shape) <= _MAX_VALUES:
            raise NotVectorizableError("a value that is empty, or too large for many rows")
        return self.add("Reshape", new_name, self.constant(shape))

    def define(self, name: str, new_name: str, shape: Shape | None = None) -> None:
        """Record a rule's result, which has `shape`, by default its own, and then the lanes."""
        shape = self.shape(name) if shape is None else shape
        self._names[name] = self._views[name, (*shape, self.num_lanes)] = new_name

    def _named(self, name: str) -> str:
        if name not in self._names:
            values = self.trace.values[name]
            self._names[name] = self.constant(values, values.dtype)
        return self._names[name]


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _elementwise(writer: _Writer, node: NodeProto) -> None:
    """Broadcasting aligns shapes from the right, so lanes meet only lanes."""
    inputs = [writer.view(name) for name in node.input]
    writer.define(node.output[0], writer.add(node.op_type, *inputs, **_attributes(node)))


def _clip(writer: _Writer, node: NodeProto) -> None:
    limits = map(writer.whole, node.input[1:])
    writer.define(node.output[0], writer.add("Clip", writer.view(node.input[0]), *limits))


def _along_axis(writer: _Writer, node: NodeProto) -> None:
    attributes, default = _attributes(node), 0 if node.op_type.startswith("Arg") else -1
    attributes["axis"] = _axis(attributes.get("axis", default), writer.shape(node.input[0]))
    result = writer.add(node.op_type, writer.view(node.input[0]), **attributes)
    writer.define(node.output[0], result)


def _reduce(writer: _Writer, node: NodeProto) -> None:
    shape, named = writer.shape(node.input[0]), "".join(node.input[1:])
    axes = {_axis(axis, shape) for axis in (writer.trace.values[named].flat if named else ())}
    if not axes and not _attributes(node).get("noop_with_empty_axes"):
        axes = set(range(len(shape)))
    # The axis that is put in front keeps the list from being empty, which would mean all axes.
    listed = writer.constant([0, *(axis + 1 for axis in sorted(axes))])
    result = writer.add(node.op_type, writer.view(node.input[0], (1, *shape)), listed, keepdims=0)
    writer.define(node.output[0], result, tuple(n for i, n in enumerate(shape) if i not in axes))


def _move(writer: _Writer, node: NodeProto) -> None:
    """An operator that only moves values around becomes a look-up in its flattened inputs."""
    inputs, trace = [*node.input], writer.trace
    if node.op_type == "Pad":  # Unless its third input says otherwise, it fills in zeros.
        inputs[2:3] = ["".join(inputs[2:3]) or writer.zero_like(inputs[0])]
    usual = range(len(inputs) if node.op_type == "Concat" else 1)
    moved = (0, 2) if node.op_type in ("Pad", "ScatterElements", "ScatterND") else usual
    are_fixed = all(name in trace.fixed for at, name in enumerate(inputs) if at not in moved)
    if not are_fixed or _attributes(node).get("reduction", b"none") != b"none":
        return _by_indices(writer, node)
    sizes = [trace.values[inputs[at]].size for at in moved]
    flat = [writer.in_lanes(inputs[at], (size,)) for at, size in zip(moved, sizes, strict=True)]
    joined = writer.add("Concat", *flat, axis=0) if len(flat) > 1 else flat[0]
    given = {at: trace.values[name] for at, name in enumerate(inputs) if name}
    for at, numbers in zip(moved, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False):
        given[at] = numbers.reshape(given[at].shape)
    for name, places in zip(node.output, _run_alone(trace, node, given), strict=True):
        if np.array_equal(places.ravel(), np.arange(sum(sizes))):
            writer.define(name, joined, (sum(sizes),))
        else:
            writer.define(name, writer.add("Gather", joined, writer.constant(places), axis=0))
    return None


def _run_alone(trace: Trace, node: NodeProto, given: dict[int, Array]) -> list[Array]:
    """Run a node on inputs that hold their own numbers, to see where each value ends up."""
    if node.op_type in _RESHAPES.split():
        return [given[0]]
    inputs = [f"input{at}" * (at in given) for at in range(max(given) + 1)]
    outputs = [f"output{at}" for at in range(len(node.output))]
    stored = [numpy_helper.from_array(values, inputs[at]) for at, values in given.items()]
    alone = helper.make_node(node.op_type, inputs, outputs, **_attributes(node))
    return list(open_session(trace.packed([alone], [], outputs, stored)).run(outputs, {}))


def _by_indices(writer: _Writer, node: NodeProto) -> None:
    """Indices are clipped to their range, or else one row's could fail the run of all."""
    source, indices, *updates = node.input
    shape, given, attributes = writer.shape(source), writer.shape(indices), _attributes(node)
    attributes["axis"] = axis = _axis(attributes.get("axis", 0), shape)
    if node.op_type in ("GatherElements", "ScatterElements"):
        picked = given
    elif node.op_type == "Gather" or (node.op_type == "ScatterND" and given[-1] == 1):
        picked = (*shape[:axis], math.prod(given), *shape[axis + 1 :])  # Whole slices.
        given = tuple(size if at == axis else 1 for at, size in enumerate(picked))
    else:
        raise NotVectorizableError(node.op_type)
    dtype = writer.trace.values[indices].dtype
    limits = writer.constant(-shape[axis], dtype), writer.constant(shape[axis] - 1, dtype)
    chosen = writer.add("Clip", writer.view(indices, given), *limits)
    chosen = writer.add("Expand", chosen, writer.constant([*picked, writer.num_lanes]))
    inputs = writer.in_lanes(source), chosen, *(writer.in_lanes(name, picked) for name in updates)
    result = writer.add("ScatterElements" if updates else "GatherElements", *inputs, **attributes)
    writer.define(node.output[0], result, shape if updates else picked)


def _running_sum(writer: _Writer, node: NodeProto) -> None:
    source, named = node.input
    if named not in writer.trace.fixed:
        raise NotVectorizableError(node.op_type)
    axis = writer.constant(_axis(writer.trace.values[named].item(), writer.shape(source)))
    result = writer.add("CumSum", writer.view(source), axis, **_attributes(node))
    writer.define(node.output[0], result)


def _matmul(writer: _Writer, node: NodeProto) -> None:
    """Return [..., m, k] × [..., k, n]; for Gemm, plus its third input."""
    left, right, *bias = filter(None, node.input)
    usual, attributes = {"alpha": 1, "beta": 1, "transA": 0}, _attributes(node)
    if min(len(writer.shape(left)), len(writer.shape(right))) < 2 or any(
        attributes.get(name, value) != value for name, value in usual.items()
    ):
        raise NotVectorizableError(node.op_type)
    (*stack, m, k), shape = writer.shape(left), writer.shape(node.output[0])
    is_transposed = attributes.get("transB")
    if right not in writer.trace.per_row and len(writer.shape(right)) == 2:
        weights = writer.whole(right)
        weights = weights if is_transposed else writer.add("Transpose", weights)
        product = writer.add("MatMul", weights, writer.in_lanes(left))
    elif is_transposed:
        raise NotVectorizableError(node.op_type)
    else:
        columns = writer.view(left, (*stack, m, k, 1))
        rows = writer.view(right, (*writer.shape(right)[:-2], 1, k, shape[-1]))
        if math.prod(shape) * k * writer.num_lanes > _MAX_VALUES:
            raise NotVectorizableError("a product that is too large for many rows")
        terms = writer.add("Mul", columns, rows)
        product = writer.add("ReduceSum", terms, writer.constant([len(shape) - 1]), keepdims=0)
    product = writer.add("Add", product, writer.view(bias[0])) if bias else product
    writer.define(node.output[0], product)


def _pool(writer: _Writer, node: NodeProto) -> None:
    """Pooling keeps the entries of its first axis apart, so lanes can go there for the while."""
    (first, *rest), size = writer.shape(node.input[0]), writer.trace.values[node.output[0]].size
    by_lane = writer.add("Transpose", writer.view(node.input[0], (first * math.prod(rest),)))
    planes = writer.reshaped(by_lane, (writer.num_lanes * first, *rest))
    pooled = writer.add(node.op_type, planes, **_attributes(node))
    result = writer.add("Transpose", writer.reshaped(pooled, (writer.num_lanes, size)))
    writer.define(node.output[0], result, (size,))


def _axis(axis: int, shape: Shape) -> int:
    """Count an axis from the front, since −1 would now mean the lanes."""
    if not -len(shape) <= axis < len(shape):
        raise NotVectorizableError("an axis that is out of range")
    return int(axis) % len(shape)


_RESHAPES = "Flatten Identity Reshape Squeeze Unsqueeze"
_OPERATORS_BY_RULE: dict[Callable[[_Writer, NodeProto], None], str] = {
    _elementwise: """Abs Add And Atan Cast Ceil Cos Div Elu Equal Erf Exp Floor Greater
        GreaterOrEqual HardSigmoid IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mod Mul Neg
        Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Sum Tanh Where Xor""",
    _clip: "Clip",
    _along_axis: "ArgMax ArgMin LogSoftmax Softmax",
    _reduce: REDUCTIONS,
    _running_sum: "CumSum",
    _move: f"""{_RESHAPES} Concat Expand Gather GatherElements GatherND Pad ScatterElements
        ScatterND Slice Split Tile Transpose""",
    _matmul: "Gemm MatMul",
    _pool: "AveragePool",
}
_RULES = {name: rule for rule, names in _OPERATORS_BY_RULE.items() for name in names.split()}
