"""Turns a bundle and its trained parameters into one self-contained ONNX file."""

from collections.abc import Mapping

from fedbeam.bundle.bundle import Bundle
from fedbeam.ndarrays import Array, FloatArray

FORMAT_VERSION = "1"


def export_model(
    bundle: Bundle, parameters: FloatArray, tables: Mapping[str, Array], metadata: Mapping[str, str]
) -> bytes:
    """Return the inference graph with its layers and tables stored inside."""
    import onnx  # A tenth of an agent's start-up, and most agents never export.

    model = onnx.load_from_string(bundle.inference_graph)
    constants = {**tables, **bundle.layers(parameters)}
    for graph_input in list(model.graph.input):
        if graph_input.name in constants:
            tensor = onnx.numpy_helper.from_array(constants[graph_input.name], graph_input.name)
            model.graph.initializer.append(tensor)
            model.graph.input.remove(graph_input)
    described = {"format_version": FORMAT_VERSION, "spec": bundle.manifest.spec.model_dump_json()}
    onnx.helper.set_model_props(model, {**described, **metadata})
    return bytes(model.SerializeToString())
