"""What a graph does with a batch of one row: each value's shape, and what it depends on."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from fedbeam.bundle.runtime import open_session
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
_SHAPED_BY_INPUTS = f"""{REDUCTIONS} Col2Im DFT Expand OneHot Pad Reshape Resize SequenceAt Slice
    Split SplitToSequence Squeeze Tile TopK Unsqueeze"""
# For each operator whose inputs decide the shape of its result, the first such input.
_FIRST_SHAPE_INPUT = dict.fromkeys(_SHAPED_BY_INPUTS.split(), 1)
_FIRST_SHAPE_INPUT |= {"ConstantOfShape": 0, "Range": 0, "MaxUnpool": 2}


class Trace:
    """One run of a graph on inputs that are all ones, so that it tells nothing of any real row.

    A graph is refused if an input could change a shape, or make a division of integers overflow.
    One row could then stall or end the process, and the server would notice.

    Args:
        shared: examples of the inputs that all rows have in common, such as layers and tables.
        batch: examples of the other inputs, with their batch axis.

    Attributes:
        values: every value of the graph, by name.
        fixed: the names of the values that depend on no input.
        per_row: the names of those that depend on the row.
    """

    def __init__(self, graph: bytes, shared: Mapping[str, Array], batch: Mapping[str, Array]):
        self._model = onnx.load_from_string(graph)
        stored = self._model.graph.initializer
        self.nodes = list(self._model.graph.node)
        self.fixed = {"", *(tensor.name for tensor in stored)}
        self.inputs = [x.name for x in self._model.graph.input if x.name not in self.fixed]
        self.per_row = set(self.inputs) & set(batch)
        offered = {**shared, **{name: rows[:1] for name, rows in batch.items()}}
        results = [name for node in self.nodes for name in node.output if name]
        try:
            ones = {name: np.ones_like(offered[name]) for name in self.inputs}
            computed = open_session(self.graph_for(results)).run(results, ones)
            self.values: dict[str, Array] = ones | dict(zip(results, computed, strict=True))
            self.values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError(f"--epsilon needs a graph that runs on one row: {error}") from None
        known = {*self.fixed, *self.inputs}
        for node in self.nodes:
            if not known.issuperset(node.input) or not self._has_fixed_work(node):
                raise InputError(
                    f"--epsilon cannot protect this model: a row could make its {node.op_type} "
                    "take more time or memory, or crash."
                )
            known.update(node.output)
            if node.op_type in ("Shape", "Size") or self.fixed.issuperset(node.input):
                self.fixed.update(node.output)
            elif self.per_row.intersection(node.input):
                self.per_row.update(filter(None, node.output))

    @property
    def opsets(self) -> set[int]:
        return {each.version for each in self._model.opset_import if each.domain in ("", "ai.onnx")}

    def graph_for(self, outputs: Sequence[str]) -> bytes:
        """Return the same graph with other outputs, and only the nodes that they need."""
        graph = self._model.graph
        return self.packed(needed(self.nodes, outputs), graph.input, outputs, graph.initializer)

    def packed(
        self,
        nodes: Sequence[NodeProto],
        inputs: Iterable[ValueInfoProto],
        outputs: Iterable[str],
        stored: Iterable[TensorProto],
    ) -> bytes:
        """Return a graph of these parts, in the same version of ONNX as the traced one."""
        results = [ValueInfoProto(name=name) for name in dict.fromkeys(outputs)]
        graph = helper.make_graph(nodes, "rowwise", [*inputs], results, [*stored])
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        model.ir_version = self._model.ir_version
        return bytes(model.SerializeToString())

    def _has_fixed_work(self, node: NodeProto) -> bool:
        if any(getattr(self.values.get(name), "dtype", None) == np.object_ for name in node.input):
            return False  # Text has no fixed size, and some cannot be cast to a number.
        if node.op_type in ("Div", "Mod") and self.values[node.input[1]].dtype.kind in "iu":
            return node.input[1] in self.fixed and bool((self.values[node.input[1]] > 0).all())
        shape_inputs = node.input[_FIRST_SHAPE_INPUT.get(node.op_type, len(node.input)) :]
        if node.op_type in ("OneHot", "Pad"):  # Their third input is what they fill in.
            del shape_inputs[1:2]
        return self.fixed.issuperset(shape_inputs)


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """Return those of the nodes that the outputs depend on, in their order."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]
