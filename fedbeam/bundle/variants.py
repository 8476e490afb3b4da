"""Forms of an exported model for handsets: with 8-bit weights, or a fixed batch size."""

import io
import json
import logging
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, FloatArray

VARIANT_KEY = "variant"
"""The metadata entry that tells a variant from the model that training wrote."""

# Below this, a tensor's scales and two extra nodes would take about what 8 bits save.
_MIN_VALUES = 256
_LARGEST_CODE = 127
_VERDICT = re.compile(r"Model should perform well with (.+) as is: (YES|MAYBE|NO)")


def make_variant(path: Path, weights: str, batch_size: int | None) -> bytes:
    """Return the model at `path` in another form, with the same inputs, outputs and metadata."""
    model = onnx.load_from_string(path.read_bytes())
    if weights == "int8" and any(port.name == "next_state" for port in model.graph.output):
        raise InputError(
            f"{path} runs a search, whose probes and tables do not survive rounding to 8 bits. "
            "Leave out --weights int8."
        )
    _fold_constants(model)
    if weights == "int8":
        _store_in_8_bits(model.graph)
    if batch_size:
        for port in (*model.graph.input, *model.graph.output):
            port.type.tensor_type.shape.dim[0].dim_value = batch_size
    form = {"weights": weights, "batch_size": batch_size}
    model.metadata_props.add(key=VARIANT_KEY, value=json.dumps(form))
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def mobile_usability(path: Path) -> dict[str, str]:
    """Return onnxruntime's estimate of whether a handset's accelerator would speed a model up.

    It is YES, MAYBE or NO for NNAPI and each CoreML format, and is read from the checker's log.
    """
    log, logger = io.StringIO(), logging.Logger("usability", logging.INFO)
    logger.addHandler(logging.StreamHandler(log))
    analyze_model(path, logger=logger)
    return dict(_VERDICT.findall(log.getvalue()))


def round_to_8_bits(values: FloatArray) -> tuple[Array, FloatArray]:
    """Return int8 codes, and a scale for each index of the first axis: values ≈ codes·scale."""
    peak = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
    scale = np.maximum(peak / _LARGEST_CODE, np.finfo(np.float32).tiny)
    return np.rint(values / scale).astype(np.int8), scale


def _fold_constants(model: onnx.ModelProto) -> None:
    """Work out all that does not depend on the input.

    That drops a probe model's codebook, and its probes' phases, which must not be rounded: they
    have to stay those of the beams that the base station sends.
    """
    options = onnxruntime.SessionOptions()
    # Higher levels bring operators of onnxruntime's own, which depend on its release.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(written := Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        folded = onnx.load_from_string(written.read_bytes()).graph
    for node in folded.node:
        node.ClearField("name")
        node.ClearField("doc_string")
    for field in ("node", "initializer"):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(getattr(folded, field))


def _store_in_8_bits(graph: onnx.GraphProto) -> None:
    """Replace each large tensor by its codes and scales, which a runtime multiplies on loading.

    Activations stay float32. Rounding them too would make a row's scores depend on the other rows
    of its batch and on the processor, and one row with no signal would spoil them all.
    """
    for tensor in list(graph.initializer):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.size < _MIN_VALUES or np.squeeze(values).ndim < 2:
            continue
        codes, scale = round_to_8_bits(values)
        tensor.CopyFrom(numpy_helper.from_array(codes, f"{name}.codes"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        cast = helper.make_node("Cast", [tensor.name], [f"{name}.float"], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name]))
        graph.node.insert(0, cast)
