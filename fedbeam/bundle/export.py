"""Turns a bundle and its trained parameters into one self-contained ONNX file."""

from collections.abc import Mapping
from pathlib import Path

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.onnx_schema import onnx_schema
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, FloatArray

FORMAT_VERSION = "1"


def export_model(
    bundle: Bundle, parameters: FloatArray, tables: Mapping[str, Array], metadata: Mapping[str, str]
) -> bytes:
    """Return the inference graph with its layers and tables stored inside."""
    schema = onnx_schema()
    model = schema.ModelProto.FromString(bundle.inference_graph)
    constants = {**bundle.frozen, **tables, **bundle.layers(parameters)}
    for graph_input in list(model.graph.input):
        if (values := constants.get(graph_input.name)) is not None:
            model.graph.initializer.add(
                name=graph_input.name,
                dims=values.shape,
                data_type=schema.TensorProto.FLOAT,
                raw_data=values.astype("<f4", copy=False).tobytes(),
            )
            model.graph.input.remove(graph_input)
    described = {"format_version": FORMAT_VERSION, "spec": bundle.manifest.spec.model_dump_json()}
    for key, value in {**described, **metadata}.items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())


def stored_tensors(path: Path) -> dict[str, Array]:
    """Return what `export_model` has stored in a file, by name."""
    import onnx

    try:
        tensors = onnx.load_from_string(path.read_bytes()).graph.initializer
    except Exception:  # protobuf's own error, which the algorithms may not import.
        raise InputError(f"{path} is not an ONNX model.") from None
    return {t.name: onnx.numpy_helper.to_array(t) for t in tensors if not t.external_data}
