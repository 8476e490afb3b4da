"""Decides whether a bundle from the wire may be run: plain arithmetic, of a bounded size."""

import functools
import math
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import Manifest
from fedbeam.bundle.onnx_subset_pb2 import ModelProto, NodeProto, TensorProto
from fedbeam.errors import FedbeamError

MAX_PACKED_BYTES = 64 << 20
MAX_NODES = 100_000
MAX_VALUES = 1 << 26
"""In the parameters, the codebook or one row's masks: 256 MiB of float32."""

_OPERATORS_BY_KIND = {
    "arithmetic": """Abs Add Ceil Clip Div Floor Max Mean Min Mod Mul Neg Pow Reciprocal Round Sign
        Sqrt Sub Sum Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Sin Sinh Tan Tanh""",
    "logic": "And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Where Xor",
    "activation": """Celu Elu Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax Mish PRelu Relu Selu
        Sigmoid Softmax Softplus Softsign ThresholdedRelu""",
    "layer": """AveragePool Col2Im Conv ConvTranspose DFT Einsum Gemm GlobalAveragePool
        GlobalMaxPool GroupNormalization InstanceNormalization LayerNormalization LpNormalization
        LpPool MatMul MaxPool MaxUnpool Resize""",
    "reduction": """ArgMax ArgMin CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare TopK""",
    "layout": """Cast CastLike Concat Constant ConstantOfShape DepthToSpace Expand EyeLike Flatten
        Gather GatherElements GatherND Identity OneHot Pad Range Reshape ScatterElements ScatterND
        SequenceAt Shape Size Slice SpaceToDepth Split SplitToSequence Squeeze Tile Transpose Trilu
        Unsqueeze""",
}
OPERATORS = frozenset(" ".join(_OPERATORS_BY_KIND.values()).split())
"""No control flow, recurrence, randomness, text or images, and nothing of a vendor's."""


@functools.lru_cache(maxsize=1)  # The UEs of a simulation all ask about one bundle.
def check_bundle(packed: bytes) -> None:
    """Raise, with the reason, unless the bundle keeps every rule."""
    if fault := next(_faults(packed), None):
        raise FedbeamError(f"The model bundle is refused: {fault}.")


def _faults(packed: bytes) -> Iterator[str]:
    if len(packed) > MAX_PACKED_BYTES:
        yield f"it is over the limit of {MAX_PACKED_BYTES >> 20} MiB"
    bundle = Bundle.from_bytes(packed)
    if not bundle.manifest.trained_layer_sizes:
        yield "it has no layer to train"
    yield from _size_faults(bundle.manifest)
    graphs = {"gradient": bundle.gradient_graph, "inference": bundle.inference_graph}
    for name, graph in graphs.items():
        yield from (f"its {name} graph {fault}" for fault in _graph_faults(graph))


def _size_faults(manifest: Manifest) -> Iterator[str]:
    """Bound what the manifest asks for: a few bytes of it could claim any amount of memory."""
    spec = manifest.spec
    sizes = {
        "parameters": manifest.num_parameters,
        "codebook": spec.num_classes * math.prod(spec.input_shape[:1]),
        "dropout masks": sum(math.prod(mask.shape) for mask in manifest.masks),
    }
    for name, size in sizes.items():
        if size > MAX_VALUES:
            yield f"its {name} would take {size:,} values, over the limit of {MAX_VALUES:,}"


def _graph_faults(encoded: bytes) -> Iterator[str]:
    # With this mark onnxruntime would read the same bytes in its own format, and not as ONNX.
    if encoded[4:8] == b"ORTM":
        yield "is not ONNX"
    try:
        model = ModelProto.FromString(encoded)
    except DecodeError:
        yield "is not ONNX"
        return
    graph = model.graph
    if model.functions or model.training_info:
        yield "defines functions or training graphs"
    if len(graph.node) > MAX_NODES:
        yield f"has over {MAX_NODES:,} nodes"
    if graph.sparse_initializer:
        yield "holds a sparse tensor"
    for tensor in graph.initializer:
        yield from _tensor_faults(tensor)
    for node in graph.node:
        yield from _node_faults(node)


def _node_faults(node: NodeProto) -> Iterator[str]:
    if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
        operator = f"{node.domain}.{node.op_type}".lstrip(".")
        yield f"uses the operator {operator!r:.80}, which is not on the allow-list"
    for attribute in node.attribute:
        # Numbers, text and lists of them are undeclared in our schema, so they are not listed.
        if {field.name for field, _ in attribute.ListFields()} - {"name", "t"}:
            yield f"gives {node.op_type} a subgraph, or another attribute that is no plain value"
        yield from _tensor_faults(attribute.t)


def _tensor_faults(tensor: TensorProto) -> Iterator[str]:
    if tensor.data_location or tensor.external_data:
        yield "refers to external data"
