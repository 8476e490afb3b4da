"""Turns a torch function, which may call autograd, into an ONNX graph for any batch size."""

from collections.abc import Callable, Sequence

import onnx
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from fedbeam.models.compile.backward import decompositions
from fedbeam.models.network import Port

# onnxruntime has supported these versions since 1.17, so old handsets can run the model.
OPSET = 18
IR_VERSION = 8
_EXAMPLE_BATCH = 7

Function = Callable[[dict[str, Tensor]], tuple[Tensor, ...]]


def example_inputs(ports: Sequence[Port]) -> tuple[Tensor, ...]:
    return tuple(
        torch.ones(port.shape if port.is_table else (_EXAMPLE_BATCH, *port.shape), dtype=port.dtype)
        for port in ports
    )


def to_onnx(
    function: Function, ports: Sequence[Port], outputs: list[str], decompose: bool = True
) -> bytes:
    """Without `decompose` the graph has fewer nodes, but the function may not call autograd."""
    examples = example_inputs(ports)
    batch = torch.export.Dim("batch")
    shapes = tuple(None if port.is_table else {0: batch} for port in ports)
    program = torch.onnx.export(
        (_trace(function, ports, examples) if decompose else _ByPosition(function, ports)).eval(),
        examples,
        input_names=[port.name for port in ports],
        # A user's name, such as "mean", might be one that the exporter gives to a node.
        output_names=[f"output.{name}" for name in outputs],
        dynamic_shapes=shapes if decompose else (shapes,),
        opset_version=OPSET,
        verbose=False,
    )
    if program is None:
        raise RuntimeError("torch.onnx.export returned no program")
    return bytes(_stripped(program.model_proto).SerializeToString())


class _ByPosition(torch.nn.Module):
    """A function of named inputs, as a module that takes them in the order of their ports."""

    def __init__(self, function: Function, ports: Sequence[Port]) -> None:
        super().__init__()
        self._function, self._names = function, [port.name for port in ports]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self._function(dict(zip(self._names, tensors, strict=True)))


def _trace(
    function: Function, ports: Sequence[Port], examples: Sequence[Tensor]
) -> torch.fx.GraphModule:
    """Record the function's operators, those of the backward pass included."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fakes = []
    for port, example in zip(ports, examples, strict=True):
        sizes = [DimDynamic.DUCK] * (not port.is_table) + [DimDynamic.STATIC] * len(port.shape)
        context: StatelessSymbolicContext[..., None] = StatelessSymbolicContext(dynamic_sizes=sizes)
        fakes.append(mode.from_tensor(example, symbolic_context=context))

    def by_position(*tensors: Tensor) -> tuple[Tensor, ...]:
        return _ByPosition(function, ports).forward(*tensors)

    return make_fx(by_position, decompositions(), tracing_mode="symbolic")(*fakes)


def _stripped(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop what only describes the export, which includes this machine's paths; shorten names."""
    graph = model.graph
    short = {value.name: value.name for value in graph.input} | {"": ""}
    for value in graph.output:
        value.name = short.setdefault(value.name, value.name.removeprefix("output."))
    for tensor in graph.initializer:
        tensor.name = short.setdefault(tensor.name, f"v{len(short)}")
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [short.setdefault(name, f"v{len(short)}") for name in names]
        node.ClearField("name")
    for item in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    graph.ClearField("value_info")
    model.producer_name, model.producer_version, model.ir_version = "fedbeam", "", IR_VERSION
    return model
