"""ONNX's protobuf messages, without the rest of the package."""

import functools
import importlib.machinery
import importlib.util
from types import ModuleType


@functools.cache
def onnx_schema() -> ModuleType:
    """The whole package would take 12 MB of an agent's memory, and a sixth of a short run."""
    package = importlib.util.find_spec("onnx")
    folders = package and package.submodule_search_locations
    spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", folders or [])
    if spec is None or spec.loader is None:
        return importlib.import_module("onnx")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
