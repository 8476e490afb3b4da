"""Turns a bundle and its trained parameters into one self-contained ONNX file."""

from collections.abc import Mapping
from pathlib import Path

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, FloatArray

FORMAT_VERSION = "1"


def export_model(
    bundle: Bundle, parameters: FloatArray, tables: Mapping[str, Array], metadata: Mapping[str, str]
) -> bytes:
    """Return the inference graph with its layers and tables stored inside."""
    import onnx  # A tenth of an agent's start-up, and most agents never export.

    model = onnx.load_from_string(bundle.inference_graph)
    constants = {**bundle.frozen, **tables, **bundle.layers(parameters)}
    for graph_input in list(model.graph.input):
        if graph_input.name in constants:
            tensor = onnx.numpy_helper.from_array(constants[graph_input.name], graph_input.name)
            model.graph.initializer.append(tensor)
            model.graph.input.remove(graph_input)
    described = {"format_version": FORMAT_VERSION, "spec": bundle.manifest.spec.model_dump_json()}
    onnx.helper.set_model_props(model, {**described, **metadata})
    return bytes(model.SerializeToString())


def stored_tensors(path: Path) -> dict[str, Array]:
    """Return what `export_model` has stored in a file, by name."""
    import onnx

    try:
        tensors = onnx.load_from_string(path.read_bytes()).graph.initializer
    except Exception:  # protobuf's own error, which the algorithms may not import.
        raise InputError(f"{path} is not an ONNX model.") from None
    return {t.name: onnx.numpy_helper.to_array(t) for t in tensors if not t.external_data}
