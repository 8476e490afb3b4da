"""Turns a bundle and its trained parameters into one self-contained ONNX file, and back."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import beam_labels
from fedbeam.errors import InputError
from fedbeam.files import write_whole
from fedbeam.ndarrays import Array, FloatArray

FORMAT_VERSIONS = ("1", "2", "3")
"""A model is of format 2 if it takes further inputs, and of format 3 if it runs a search."""
_ONNX_FLOAT = 1


def export_model(
    bundle: Bundle, parameters: FloatArray, tables: Mapping[str, Array], metadata: Mapping[str, str]
) -> bytes:
    """Return the inference graph with its layers and tables stored inside."""
    from fedbeam.bundle.onnx_subset_pb2 import ModelProto  # Prediction needs no protobuf.

    model, manifest = ModelProto.FromString(bundle.inference_graph), bundle.manifest
    constants = {**bundle.frozen, **tables, **bundle.layers(parameters)}
    for graph_input in list(model.graph.input):
        if (values := constants.get(graph_input.name)) is not None:
            model.graph.initializer.add(
                name=graph_input.name,
                dims=values.shape,
                data_type=_ONNX_FLOAT,
                raw_data=values.astype("<f4", copy=False).tobytes(),
            )
            model.graph.input.remove(graph_input)
    version = "3" if manifest.spec.search else "2" if manifest.extra_inputs else "1"
    described = {"format_version": version, "spec": manifest.spec.model_dump_json()}
    if bundle.beam_names:
        described["beam_names"] = json.dumps(beam_labels(bundle.beam_names))
    for key, value in {**described, **metadata}.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def write_model(path: Path, content: bytes, private: bool = True) -> None:
    """Write a model, and beside it its metadata as JSON, for runtimes that cannot read that."""
    from fedbeam.bundle.onnx_subset_pb2 import ModelProto

    metadata = {entry.key: entry.value for entry in ModelProto.FromString(content).metadata_props}
    write_whole(path.with_suffix(".json"), json.dumps(metadata, indent=2).encode() + b"\n", private)
    write_whole(path, content, private)


def stored_tensors(path: Path) -> dict[str, FloatArray]:
    """Return the layers and tables that `export_model` has stored in a file, by name."""
    from google.protobuf.message import DecodeError

    from fedbeam.bundle.onnx_subset_pb2 import ModelProto

    try:
        return {
            tensor.name: np.frombuffer(tensor.raw_data, "<f4").reshape(tensor.dims)
            for tensor in ModelProto.FromString(path.read_bytes()).graph.initializer
            if tensor.data_type == _ONNX_FLOAT and tensor.raw_data
        }
    except (DecodeError, ValueError):
        raise InputError(f"{path} is not an ONNX model.") from None
