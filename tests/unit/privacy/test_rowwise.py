"""No graph can let one row affect another's result, or move the clipped sum by over the norm."""

import numpy as np
import onnx.parser
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

from fedbeam.bundle.rowwise import vectorize
from fedbeam.bundle.rowwise.clipping import ClippedGradients
from fedbeam.bundle.rowwise.graph import RowwiseGraph
from fedbeam.bundle.rowwise.trace import REDUCTIONS, Trace
from fedbeam.bundle.runtime import open_session
from fedbeam.errors import InputError

LANES = 16


class RandomGraph:
    """Applies random operators to two inputs of a row and a shared one. Axes may be negative."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.shared = {"w": rng.standard_normal((3, 4), np.float32)}
        self.batch = {"x": self.draw_rows(4, 3), "y": self.draw_rows(3)}
        self.inputs = self.shared | {name: rows[:1] for name, rows in self.batch.items()}
        self.values, self.nodes, self.stored = dict(self.inputs), [], []
        for _ in range(60):
            self.try_a_node()

    def draw_rows(self, *shape):
        return self.rng.standard_normal((LANES + 5, *shape), np.float32)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def constant(self, values, dtype=np.int64):
        self.stored.append(
            numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.stored)}")
        )
        return self.stored[-1].name

    def try_a_node(self):
        rng, constant, pick = self.rng, self.constant, self.pick
        floats = [name for name, x in self.values.items() if x.dtype == np.float32]
        a, b, c = (pick(floats) for _ in range(3))
        masks = [name for name, x in self.values.items() if x.dtype == bool] or [a]
        indices = [name for name, x in self.values.items() if x.dtype == np.int64] or [a]
        shape = self.values[a].shape
        rank = max(1, len(shape))
        axis, flag = int(rng.integers(-rank, rank)), int(rng.integers(2))
        axes = [at - rank * flag for at in range(rank) if rng.random() < 0.5]
        bounds = [constant([bound]) for bound in pick([(0, 2, axis, 1), (-1, -9, axis, -1)])]
        choices = [
            (pick(["Add", "Mul", "Sub", "Max", "Greater"]), [a, b], {}),
            (pick(["Abs", "Cos", "Tanh", "Sigmoid", "Relu", "Identity"]), [a], {}),
            ("Where", [pick(masks), a, b], {}),
            ("Clip", [a, "", constant(0.5, np.float32)], {}),
            (pick(["Softmax", "LogSoftmax", "Flatten"]), [a], {"axis": axis} if flag else {}),
            (pick(["ArgMax", "ArgMin"]), [a], {"axis": axis, "keepdims": flag}),
            (pick(REDUCTIONS.split()), [a, constant(axes)], {"keepdims": pick([0, 1])}),
            ("ReduceSum", [a], {"noop_with_empty_axes": flag}),
            ("Reshape", [a, constant(pick([[-1], [-1, 1], [1, -1], [-1, 3], [1, 2, -1]]))], {}),
            (pick(["Squeeze", "Unsqueeze"]), [a, constant([axis])], {}),
            ("Transpose", [a], {"perm": rng.permutation(rank).tolist()} if flag else {}),
            ("Concat", [a, b], {"axis": axis}),
            ("Slice", [a, *bounds], {}),
            ("Split", [a], {"axis": axis, "num_outputs": 2}),
            (pick(["Expand", "Tile"]), [a, constant([2] + [1] * (rank - 1))], {}),
            ("Gather", [a, constant(pick([-1, [0, 0], [[0], [-1]]]))], {"axis": axis}),
            (pick(["Gather", "GatherElements"]), [a, pick(indices)], {"axis": axis}),
            ("GatherND", [a, constant([[0], [-1]])], {}),
            ("Pad", [a, constant([1] * rank + [flag] * rank), pick(["", b])], {}),
            ("ScatterND", [a, constant([[0]]), b], {"reduction": pick(["none", "add"])}),
            ("ScatterElements", [a, pick(indices), b], {"axis": axis, "reduction": "add"}),
            ("CumSum", [a, constant(axis)], {"reverse": flag}),
            ("MatMul", [a, b], {}),
            ("MatMul", [a, "w"], {}),
            ("Gemm", [a, "w", c][: 2 + flag], {"transB": pick([0, 1])}),
            ("AveragePool", [a], {"kernel_shape": [2]}),
        ]
        operator, inputs, attributes = pick(choices)
        outputs = [f"v{len(self.values) + n}" for n in range(1 + (operator == "Split"))]
        node = helper.make_node(operator, inputs, outputs, **attributes)
        if operator == "MatMul" and min(self.values[name].ndim for name in inputs) < 2:
            return
        try:
            results = open_session(self.packed([*self.nodes, node], outputs)).run(None, self.inputs)
        except Exception:
            return
        if all(0 < x.size < 500 and np.isfinite(x).all() for x in results):
            self.nodes.append(node)
            self.values |= zip(outputs, results, strict=True)

    def packed(self, nodes, outputs):
        inputs = [helper.make_tensor_value_info(n, 1, x.shape) for n, x in self.inputs.items()]
        used = {name for node in nodes for name in node.input}
        stored = [tensor for tensor in self.stored if tensor.name in used]
        results = [ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "random", inputs, results, stored)
        opsets = [helper.make_opsetid("", 18)]
        return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()


def run_all(graph, shared, batch):
    return [np.concatenate(chunks) for chunks in zip(*graph.run(shared, batch), strict=True)]


def test_a_vectorized_graph_gives_each_row_its_own_result_whatever_the_others_are():
    rules_used = set()
    for seed in range(16):
        random = RandomGraph(seed)
        outputs, shared, batch = [*random.values][3:], random.shared, random.batch
        packed = random.packed(random.nodes, outputs)
        try:
            trace = Trace(packed, shared, batch)
        except InputError:  # On a row of ones, an index is out of range.
            continue
        graph, session = RowwiseGraph(trace, outputs, LANES), open_session(packed)
        assert graph.is_vectorized
        rules_used |= {
            vectorize._RULES[node.op_type]
            for node in random.nodes
            if node.output[0] in trace.per_row
        }

        together = run_all(graph, shared, batch)

        for at in (0, 7, LANES + 4):
            row = {name: rows[at : at + 1] for name, rows in batch.items()}
            # In another lane, between rows of NaN, not one bit may change.
            moved = {
                name: np.concatenate([x * np.nan] * 3 + [x, x * np.nan]) for name, x in row.items()
            }
            for mine, alone in zip(together, run_all(graph, shared, moved), strict=True):
                np.testing.assert_array_equal(mine[at], alone[3])
        row = {name: rows[:1] for name, rows in batch.items()}
        for mine, expected in zip(together, session.run(outputs, shared | row), strict=True):
            assert mine[0].shape == expected.shape
            np.testing.assert_allclose(mine[0], expected, rtol=1e-3, atol=1e-4)
    assert rules_used == set(vectorize._OPERATORS_BY_RULE)


def gradient_graph(body, opset=18):
    header = f'<ir_version: 8, opset_import: ["": {opset}]> g (float[4] w, float[B, 4] x)'
    constants = """first = Constant<value_ints = [0]>()  flat = Constant<value_ints = [-1]>()
        big = Constant<value_float = 1e6>()"""
    text = f"{header} => (float[N] gradient) {{ {constants} {body} }}"
    return onnx.parser.parse_model(text).SerializeToString()


# In a batch, each of these lets one row decide what all the others add.
HOSTILE = {
    "the batch's maximum": """top = ReduceMax(x, first)  all = Mul(x, top)
        gradient = ReduceSum<keepdims = 0>(all, first)""",
    "a softmax over rows": """share = Softmax<axis = -2>(x)  all = Mul(share, x)
        gradient = ReduceSum<keepdims = 0>(all, first)""",
    "all pairs of rows": """t = Transpose(x)  pairs = MatMul(x, t)  all = MatMul(pairs, x)
        gradient = ReduceSum<keepdims = 0>(all, first)""",
    "the number of rows": """n = Shape<end = 1>(x)  f = Cast<to = 1>(n)  c = Cos(f)
        all = Mul(x, c)  gradient = ReduceSum<keepdims = 0>(all, first)""",
    "a running sum": """zero = Constant<value_int = 0>()  all = CumSum(x, zero)
        gradient = ReduceSum<keepdims = 0>(all, first)""",
    "an overflow": """huge = Mul(x, big)  all = Exp(huge)  none = Log(x)  both = Add(all, none)
        gradient = ReduceSum<keepdims = 0>(both, first)""",
    "an index out of range": """at = Cast<to = 7>(x)  all = Gather(w, at)
        gradient = ReduceSum<keepdims = 0>(all, first)""",
}
SHARED = {"w": np.float32([1, 2, 3, 4])}


@pytest.mark.parametrize("opset", [18, 19], ids=["vectorized", "row by row"])
@pytest.mark.parametrize("trick", HOSTILE)
def test_adding_a_row_moves_the_clipped_sum_by_at_most_the_norm(trick, opset):
    rows = np.random.default_rng(0).uniform(1e-6, 3, (2 * LANES, 4)).astype(np.float32)
    rows[::2] *= 1e-5
    trace = Trace(gradient_graph(HOSTILE[trick], opset), SHARED, {"x": rows})
    clipped = ClippedGradients(trace, 4, LANES)
    assert clipped.graph.is_vectorized == (opset == 18)

    without = clipped.sum(SHARED, {"x": rows}, 0.5)

    assert np.linalg.norm(without) > 2
    for added in (1e4, -1e4, 1e30, np.inf, np.nan):
        for at in (0, 5, len(rows)):
            moved = clipped.sum(SHARED, {"x": np.insert(rows, at, added, axis=0)}, 0.5) - without
            assert np.linalg.norm(moved) <= 0.5 * (1 + 1e-9)


@pytest.mark.parametrize("opset", [18, 19], ids=["vectorized", "row by row"])
def test_an_outer_product_is_clipped_as_if_it_had_been_formed(opset):
    body = """wide = Concat<axis = 1>(x, x, x, x, x)  tall = Transpose(wide)  c = Cos(wide)
        outer = MatMul(tall, c)  first_part = Reshape(outer, flat)  own = Reshape(x, flat)
        gradient = Concat<axis = 0>(first_part, own)"""
    rows = np.random.default_rng(1).standard_normal((LANES + 3, 4), np.float32)
    rows[:5] *= 0.01  # These are short enough as they are.
    clipped = ClippedGradients(Trace(gradient_graph(body, opset), SHARED, {"x": rows}), 404, LANES)

    wide = np.tile(rows, 5)
    whole = np.hstack([(wide[:, :, None] * np.cos(wide)[:, None]).reshape(len(rows), -1), rows])
    expected = (whole / np.maximum(1, np.linalg.norm(whole, axis=1, keepdims=True))).sum(axis=0)
    np.testing.assert_allclose(clipped.sum(SHARED, {"x": rows}, 1.0), expected, atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "n = Cast<to = 7>(row)  zeros = ConstantOfShape(n)  z = ReduceSum<keepdims = 0>(zeros)",
        "n = Cast<to = 7>(w)  wide = Expand(big, n)  z = ReduceSum<keepdims = 0>(wide)",
        "n = Cast<to = 7>(row)  ratio = Div(n, n)  z = Cast<to = 1>(ratio)",
        "n = Cast<to = 7>(row)  ratio = Div(n, flat)  z = Cast<to = 1>(ratio)",
        "text = Cast<to = 8>(row)  z = Cast<to = 1>(text)",
    ],
)
def test_a_graph_is_refused_if_a_row_could_stall_or_crash_it(body):
    graph = gradient_graph(f"row = Reshape(x, flat)  {body}  gradient = Add(row, z)")

    with pytest.raises(InputError, match="more time or memory, or crash"):
        Trace(graph, SHARED, {"x": np.ones((1, 4), np.float32)})
