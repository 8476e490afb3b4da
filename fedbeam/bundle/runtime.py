"""Runs a bundle's graphs on onnxruntime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import COLUMN_INPUTS
from fedbeam.bundle.search import BLANK_INPUTS
from fedbeam.ndarrays import Array, FloatArray


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    """Load a graph so that it gives the same bits in every process of a machine."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 4  # Failures are raised; there is no need to print them too.
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def column_inputs(columns: Mapping[Any, Array]) -> dict[str, Array]:
    """Return those of the data's columns that a graph can take. A position loses its height."""
    return {
        name: columns[name][:, : shape[0]].astype(np.float32)
        for name, shape in COLUMN_INPUTS.items()
        if name in columns
    }


class Runtime:
    """A bundle ready to run.

    Args:
        tables: the graphs' constant inputs, such as the codebook.
        local_rate: the rate of the SGD steps that will be taken with `gradient`.
    """

    def __init__(
        self, bundle: Bundle, tables: Mapping[str, Array], local_rate: float = 1.0
    ) -> None:
        self.bundle, tables = bundle, {**bundle.frozen, **tables}
        self._statistics, self._local_rate = bundle.manifest.statistics, local_rate
        self._gradient = Graph(bundle.gradient_graph, tables)
        self.inference = Graph(bundle.inference_graph, tables)

    def row_shapes(self) -> dict[str, list[int]]:
        """Return the shape of one row of each input that an app feeds."""
        shapes = self.inference.input_shapes.items()
        return {name: shape[1:] for name, shape in shapes if shape and isinstance(shape[0], str)}

    def gradient(
        self, parameters: FloatArray, batch: Mapping[str, Array], rng: np.random.Generator
    ) -> tuple[float, FloatArray]:
        """Return the loss on a batch, and its flat gradient.

        In the places of running statistics it holds (old − new)/local_rate, so that a step of SGD
        yields the new statistics.
        """
        inputs = {**self.bundle.layers(parameters), **self.with_masks(batch, rng)}
        loss, gradient = self._gradient.run(inputs, ["loss", "gradient"]).values()
        if self._statistics is not None:
            gradient[self._statistics] /= self._local_rate
        return float(loss), gradient

    def with_masks(self, batch: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        """Return the batch with a fresh draw of each dropout mask."""
        inputs = dict(batch)
        for mask in self.bundle.manifest.masks:
            draws = rng.random((len(batch["target"]), *mask.shape), dtype=np.float32)
            inputs[mask.name] = (draws >= mask.rate) / np.float32(1 - mask.rate)
        return inputs

    def scores(self, parameters: FloatArray, inputs: Mapping[str, Array]) -> FloatArray:
        """Return [batch, num_classes]; the higher, the better the class."""
        return self.outputs(parameters, inputs, ["scores"])["scores"]

    def outputs(
        self, parameters: FloatArray, inputs: Mapping[str, Array], names: Sequence[str] = ()
    ) -> dict[str, Array]:
        """Return some of the model's outputs by name, or all of them."""
        return self.inference.run({**inputs, **self.bundle.layers(parameters)}, names)


class Graph:
    """A loaded graph, which takes just the inputs that it needs from those on offer.

    Attributes:
        input_shapes: by name, with a batch axis first in all but the tables and layers.
    """

    def __init__(self, graph: bytes, tables: Mapping[str, Array]) -> None:
        self.session, self._tables = open_session(graph), tables
        self.input_shapes = {node.name: node.shape for node in self.session.get_inputs()}
        self.output_names = [node.name for node in self.session.get_outputs()]

    def with_blanks(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Add zeros for those blank inputs of a search that the graph takes and that are absent."""
        filled = dict(inputs)
        for name in BLANK_INPUTS:
            if name in self.input_shapes and name not in filled:
                shape = len(next(iter(inputs.values()))), *self.input_shapes[name][1:]
                filled[name] = np.zeros(shape, dtype=np.float32)
        return filled

    def run(self, inputs: Mapping[str, Array], names: Sequence[str] = ()) -> dict[str, Array]:
        """Return some outputs by name, or all. The blank inputs of a search may be left out."""
        offered, names = {**self._tables, **self.with_blanks(inputs)}, names or self.output_names
        values = self.session.run([*names], {name: offered[name] for name in self.input_shapes})
        return dict(zip(names, values, strict=True))
