import hashlib
import io
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

from fedbeam.bundle import verify
from fedbeam.bundle.bundle import MAX_UNPACKED_BYTES, Bundle
from fedbeam.bundle.manifest import Layer, Manifest, ModelSpec
from fedbeam.bundle.verify import OPERATORS, check_bundle
from fedbeam.errors import FedbeamError
from fedbeam.federation.client import ClientSession
from fedbeam.wire.serialization import decode_request
from fedbeam.wire.v1 import federation_pb2 as pb


def graph(*nodes, functions=(), **parts):
    model = helper.make_model(helper.make_graph(nodes, "g", [], [], **parts), functions=functions)
    return model.SerializeToString()


def node(operator, **attributes):
    return helper.make_node(operator, ["x"], ["y"], **attributes)


SPEC = ModelSpec(model="m", kind="power", input_shape=(4,), output_grid=(4,))
SOUND = Bundle(
    manifest=Manifest(spec=SPEC, layers=(Layer(name="w", shape=(4,)),)),
    gradient_graph=graph(node("Relu")),
    inference_graph=graph(node("Relu")),
)
EXTERNAL = onnx.TensorProto(data_location="EXTERNAL", external_data=[{"key": "location"}])
SPARSE = onnx.SparseTensorProto(values=EXTERNAL)
BODY = helper.make_graph([], "body", [], [])
UNSOUND_GRAPHS = [
    ("'Loop'", graph(node("Loop", body=BODY))),
    ("'RandomNormal'", graph(node("Relu"), node("RandomNormal"))),
    ("'com.microsoft.Gelu'", graph(node("Gelu", domain="com.microsoft"))),
    ("subgraph", graph(node("Relu", body=BODY))),
    ("no plain value", graph(node("Constant", sparse_value=SPARSE))),
    ("functions", graph(functions=[helper.make_function("", "Relu", [], [], [], [])])),
    ("external data", graph(initializer=[EXTERNAL])),
    ("external data", graph(node("Constant", value=EXTERNAL))),
    ("sparse", graph(sparse_initializer=[SPARSE])),
    ("not ONNX", b"\xff" * 9),
    ("not ONNX", onnx.ModelProto(producer_name="..ORTM").SerializeToString()),
]


def with_file(name, content, method=zipfile.ZIP_DEFLATED, declared_bytes=None):
    packed = io.BytesIO(SOUND.to_bytes())
    with zipfile.ZipFile(packed, "a", method) as archive:
        archive.writestr(name, content)
        archive.getinfo(name).file_size = declared_bytes or len(content)
    return packed.getvalue()


@pytest.mark.parametrize("part", ["gradient", "inference"])
@pytest.mark.parametrize(
    ("complaint", "unsound"), UNSOUND_GRAPHS, ids=[c for c, _ in UNSOUND_GRAPHS]
)
def test_an_unsound_graph_is_refused_by_name(part, complaint, unsound):
    with pytest.raises(FedbeamError, match=f"its {part} graph .*{complaint}"):
        check_bundle(replace(SOUND, **{f"{part}_graph": unsound}).to_bytes())


def test_listed_operators_exist_and_none_takes_a_graph():
    graph_kinds = onnx.defs.OpSchema.AttrType.GRAPH, onnx.defs.OpSchema.AttrType.GRAPHS
    for operator in OPERATORS:
        attributes = onnx.defs.get_schema(operator).attributes.values()
        assert not [attribute for attribute in attributes if attribute.type in graph_kinds]


def test_sizes_are_bounded():
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]))
    huge = Manifest(spec=SPEC, layers=(Layer(name="w", shape=(1 << 20, 1 << 20)),))
    cases = {
        "limit of 64 MiB": bytes(verify.MAX_PACKED_BYTES + 1),
        "unpacks to over": with_file("a", b"0", declared_bytes=MAX_UNPACKED_BYTES),
        "other than deflate": with_file("a", b"0", zipfile.ZIP_BZIP2),
        "its parameters would take": replace(SOUND, manifest=huge).to_bytes(),
        "allow_pickle": with_file("a.npy", pickled.getvalue()),
    }
    for complaint, packed in cases.items():
        with pytest.raises(FedbeamError, match=complaint):
            check_bundle(packed)


def test_a_file_that_understates_its_size_is_not_inflated():
    packed = with_file("a", bytes(64 << 20), declared_bytes=10)
    tracemalloc.start()
    try:
        with pytest.raises(FedbeamError, match="cannot be read"):
            check_bundle(packed)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_member_checks_a_bundle_before_its_host_sees_it():
    looping = replace(SOUND, gradient_graph=UNSOUND_GRAPHS[0][1]).to_bytes()
    digest = hashlib.sha256(looping).digest()
    for complaint, bundle in {"'Loop'": looping, "its hash": SOUND.to_bytes()}.items():
        setup = pb.JoinResponse(setup=pb.Setup(bundle=bundle, bundle_sha256=digest))
        with pytest.raises(FedbeamError, match=complaint):
            ClientSession(client=None).respond(decode_request(setup.SerializeToString()))


def test_an_agent_checks_without_the_heavy_libraries_and_can_load_onnx_afterwards():
    script = """
import sys, ue_agent.agent, fedbeam.bundle.verify as check
check.check_bundle(sys.stdin.buffer.read())
print(sorted({"onnx", "cryptography", "zmq"} & set(sys.modules)))
import onnx
onnx.helper.make_model(onnx.helper.make_graph([onnx.helper.make_node("Relu", [], [])], "g", [], []))
"""
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, input=SOUND.to_bytes()).strip() == b"[]"
