"""Computes a graph's values for each row of a batch: vectorized if possible, else one by one."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedbeam.bundle.rowwise.trace import Trace
from fedbeam.bundle.rowwise.vectorize import vectorize
from fedbeam.bundle.runtime import open_session
from fedbeam.ndarrays import Array

logger = logging.getLogger(__name__)

# Bounds the memory that the results of rows take, when they are run one by one.
_VALUES_PER_CHUNK = 1 << 18
_LANE_MULTIPLE, _MAX_LANES = 16, 160


def lanes_for(num_rows: int) -> int:
    """Return a number of lanes of which few are idle, for random samples of this mean size."""
    usual_most = num_rows + math.sqrt(num_rows)
    in_one_run = usual_most / math.ceil(usual_most / _MAX_LANES)
    return _LANE_MULTIPLE * math.ceil(in_one_run / _LANE_MULTIPLE)


class RowwiseGraph:
    """A loaded graph in which each row is a batch of its own.

    Args:
        outputs: any of the traced values.
        num_lanes: the rows in one vectorized run. It is the same for every run, so that not even
            rounding can depend on how many rows there are.
    """

    def __init__(self, trace: Trace, outputs: Sequence[str], num_lanes: int) -> None:
        self._inputs, self._per_row = trace.inputs, trace.per_row
        self._zeros = [np.zeros_like(trace.values[name]) for name in outputs]
        try:
            graph, self._outputs = vectorize(trace, outputs, num_lanes)
            self._session, self.is_vectorized = open_session(graph), True
            self._chunk_size = num_lanes
        except Exception as error:  # onnxruntime too may refuse, for a type that it lacks.
            logger.debug("Running the graph row by row, because of %s.", error)
            self._outputs = [*outputs]
            self._session, self.is_vectorized = open_session(trace.graph_for(outputs)), False
            self._chunk_size = max(1, _VALUES_PER_CHUNK // sum(x.size for x in self._zeros))

    def run(self, shared: Mapping[str, Array], batch: Mapping[str, Array]) -> Iterator[list[Array]]:
        """Yield the outputs of some rows at a time, each with a new first axis for those rows."""
        common = {name: shared[name] for name in self._inputs if name not in self._per_row}
        own = [name for name in self._inputs if name in self._per_row]
        num_rows = len(next(iter(batch.values())))
        run_chunk = self._in_lanes if self.is_vectorized else self._one_by_one
        for start in range(0, num_rows, self._chunk_size):
            count = min(self._chunk_size, num_rows - start)
            yield run_chunk(common, {x: batch[x][start : start + count] for x in own}, count)

    def _in_lanes(
        self, common: dict[str, Array], rows: dict[str, Array], count: int
    ) -> list[Array]:
        inputs = dict(common)
        for name, values in rows.items():
            inputs[name] = np.ones((1, *values.shape[1:], self._chunk_size), values.dtype)
            inputs[name][0, ..., :count] = values.transpose(*range(1, values.ndim), 0)
        results = self._session.run(self._outputs, inputs)
        return [x[..., :count].transpose(-1, *range(x.ndim - 1)) for x in results]

    def _one_by_one(
        self, common: dict[str, Array], rows: dict[str, Array], count: int
    ) -> list[Array]:
        """A row on which the graph fails gets zeros. The error's text could hold its values."""
        results = []
        for at in range(count):
            inputs = common | {name: values[at : at + 1] for name, values in rows.items()}
            try:
                results.append(self._session.run(self._outputs, inputs))
            except Exception:  # onnxruntime's errors share no narrower base.
                results.append(self._zeros)
        return [np.array(each) for each in zip(*results, strict=True)]
