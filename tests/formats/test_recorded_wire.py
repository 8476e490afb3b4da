"""Today's agents, servers and optimizers understand what those of version 1 have sent."""

import importlib
import io
import json
import queue
import zipfile
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest
import zmq
import zmq.auth
from google.protobuf.json_format import MessageToDict
from services import PATIENCE_S
from version1 import FROZEN, assert_same_run, frozen_json

from fedbeam.learning.codecs import make_codec
from fedbeam.wire.v1 import federation_pb2 as pb
from fedbeam.wire.v1 import jobs_pb2, tuning_pb2

SERVICE = "fedbeam.wire.v1.FederationService"
PLAIN = "--plain-updates"  # The upgrade step for peers that know no masks.


def parsed(kind, texts):
    return [kind.FromString(b64decode(text)) for text in texts]


def kind_of(message):
    return message.WhichOneof("body")


def conversation(call):
    """Return a member's messages, without an edge's news of its UEs, and its server's."""
    answers = [each for each in parsed(pb.JoinRequest, call["requests"]) if kind_of(each)]
    return answers, parsed(pb.JoinResponse, call["responses"])


def job_calls(method):
    return [call for call in frozen_json("wire/jobs.json") if call["method"].endswith(method)]


def manifest(setup):
    return json.loads(zipfile.ZipFile(io.BytesIO(setup.bundle)).read("manifest.json"))


def pems(name):
    return [Path("certs", name, file).read_bytes() for file in ("ca.pem", "key.pem", "cert.pem")]


def dial(address, name):
    credentials = grpc.ssl_channel_credentials(*pems(name))
    return grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)])


def join(channel, first):
    """Open a member's stream. Return the queue of what it sends, and the orders that it gets."""
    outbox = queue.SimpleQueue()
    outbox.put(first)
    call = channel.stream_stream(
        f"/{SERVICE}/Join", pb.JoinRequest.SerializeToString, pb.JoinResponse.FromString
    )
    return outbox, call(iter(outbox.get, None), timeout=PATIENCE_S)


@contextmanager
def serving(handle_stream):
    """Serve members under the stored server's certificate, and yield the address."""
    handler = grpc.stream_stream_rpc_method_handler(
        handle_stream, pb.JoinRequest.FromString, pb.JoinResponse.SerializeToString
    )
    handlers = [grpc.method_handlers_generic_handler(SERVICE, {"Join": handler})]
    server, (ca, key, cert) = grpc.server(ThreadPoolExecutor(4), handlers), pems("base")
    port = server.add_secure_port(
        "127.0.0.1:0", grpc.ssl_server_credentials([(key, cert)], ca, True)
    )
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)


def give_orders(orders, requests, answers):
    """Send each order when the one before it is answered, and note the answers."""
    for order in orders:
        yield order
        answers.append(latest := next(each for each in requests if kind_of(each)))
        while latest.HasField("edge_status") and not latest.edge_status.census.num_ues:
            latest = next(requests)  # The edge is ready before its UE is.


def assert_same_answers(answers, recorded, setup):
    assert [(kind_of(each), each.order_id) for each in answers] == [
        (kind_of(each), each.order_id) for each in recorded
    ]
    settings = json.loads(setup.settings_json)
    sizes = [int(np.prod(layer["shape"])) for layer in manifest(setup)["layers"]]
    codec = make_codec(sizes, settings["bits"], settings["keep"])
    for new, old in zip(answers, recorded, strict=True):
        assert new.hello.name == old.hello.name
        assert new.hello.shape.row_shape == old.hello.shape.row_shape
        assert new.ready.census == old.ready.census or old.HasField("edge_status")
        if kind_of(old) == "update":
            for field in ("step_length", "num_rows", "num_samples", "loss"):
                assert getattr(new.update, field) == pytest.approx(getattr(old.update, field), 0.01)
            ours, theirs = codec.decode(new.update.payload), codec.decode(old.update.payload)
            # Rounding can move a few values to the next level, or swap two that a sparse one keeps.
            assert np.linalg.norm(ours - theirs) < 0.4 * np.linalg.norm(theirs)
        if kind_of(old) == "scores":
            ours, theirs = new.scores.tallies["model"], old.scores.tallies["model"]
            assert ours.num_rows == theirs.num_rows
            assert ours.sums[:3] == pytest.approx(theirs.sums[:3], abs=1)


def test_every_kind_of_message_keeps_its_fields_numbers_names_and_types():
    for sample in frozen_json("wire/messages.json"):
        kind = getattr(importlib.import_module(sample["module"]), sample["kind"])

        message = kind.FromString(b64decode(sample["bytes"]))

        assert MessageToDict(message, preserving_proto_field_name=True) == sample["fields"]


@pytest.mark.parametrize("keep", [1, 0.25, 0.002])
@pytest.mark.parametrize("bits", [*range(1, 9), 32])
def test_a_payload_decodes_to_the_same_bits(bits, keep):
    with np.load(FROZEN / "wire/payloads.npz") as stored:
        codec = make_codec(stored["sizes"].tolist(), bits, keep)
        payload, decoded = (
            stored[f"payload {bits} {keep}"].tobytes(),
            stored[f"decoded {bits} {keep}"],
        )

    codec.check(payload)
    np.testing.assert_array_equal(codec.decode(payload), decoded)


@pytest.mark.parametrize("name", ["dense", "sparse", "edge"])
def test_a_member_follows_the_recorded_server(name, v1, start):
    recording = frozen_json(f"wire/{name}.json")
    recorded, orders = conversation(recording)
    answers = []

    def replay(requests, context):
        answers.append(next(requests))
        yield from give_orders(orders, requests, answers)

    with serving(replay) as address:
        edges = []
        if name == "edge":
            flags = "--listen", "127.0.0.1:0", "--certs", "certs/edge0"
            edges.append(start("server", *flags, "--parent", address))
            address = edges[0].address
        agent = start(
            "agent", "--server", address, "--certs", "certs/ue0", "--data", "data/ue0.npz", PLAIN
        )
        results = [member.result() for member in (agent, *edges)]

    assert_same_answers(answers, recorded, orders[0].setup)
    assert results[0]["parameters_sha256"] == recording["summary"]["parameters_sha256"]


@pytest.mark.parametrize("name", ["dense", "sparse", "edge"])
def test_a_server_trains_with_the_recorded_member(name, v1, start):
    recording = frozen_json(f"wire/{name}.json")
    (hello, *answers), recorded = conversation(recording)
    news = [each for each in parsed(pb.JoinRequest, recording["requests"]) if not kind_of(each)]
    # When a checkpoint is due depends on the clock, so `Keep` is answered whenever it comes.
    script = [pair for pair in zip(recorded, answers, strict=True) if kind_of(pair[0]) != "keep"]
    flags = "--listen", "127.0.0.1:0", "--certs", "certs/base", "--no-report", "--out", "run"
    server = start("server", *flags, PLAIN, *recording["flags"])

    with dial(server.address, hello.hello.name) as channel:
        outbox, orders = join(channel, hello)
        while script:
            order, answer = next(orders), pb.JoinRequest(done=pb.Done())
            if kind_of(order) == "revocations":
                continue
            if kind_of(order) != "keep":
                expected, answer = script.pop(0)
                assert kind_of(order) == kind_of(expected), order
            if kind_of(order) == "setup":
                # A client of version 1 refuses a key that it does not know. An edge fills in the
                # defaults, but a UE written from the protocol's page may read any setting.
                sent, known = (json.loads(each.setup.settings_json) for each in (order, expected))
                assert sent == ({key: known[key] for key in sent} if hello.hello.is_edge else known)
                assert manifest(order.setup) == manifest(expected.setup)
            answer.order_id = order.order_id
            outbox.put(answer)
            for each in news if kind_of(answer) == "ready" else ():
                outbox.put(each)
        outbox.put(None)
        server.result()

    assert_same_run("run", recording)


def test_an_agent_serves_the_recorded_job_server(v1, start):
    (_, referral), (_, calls), (recorded, orders) = map(conversation, job_calls("/Join"))
    call = next(each for each in calls if each.call.ticket)
    answers, finished = [], queue.SimpleQueue()

    def replay(requests, context):
        first = next(requests)
        if kind_of(first) == "presence":
            yield call
        elif first.hello.ticket == call.call.ticket:
            answers.append(first)
            yield from give_orders(orders, requests, answers)
            finished.put(True)
        else:
            yield from referral
        list(requests)  # The agent is the one to close a stream.

    with serving(replay) as address:
        flags = "--certs", "certs/ue0", "--data", "data/ue0.npz", "--submitters", "local"
        start("agent", "--server", address, PLAIN, *flags)
        finished.get(timeout=PATIENCE_S)

    assert_same_answers(answers, recorded, orders[0].setup)


def test_a_job_server_trains_the_recorded_job_with_the_recorded_agent(v1, start):
    _, ((presence, *_), _), ((hello, *answers), _) = map(conversation, job_calls("/Join"))
    flags = "--listen", "127.0.0.1:0", "--certs", "certs/base", "--out", "store"
    server = start("server", "--jobs", PLAIN, *flags)

    def ask(name, **changes):
        """Send the operator's recorded request. Return the responses, and the recorded ones."""
        call, kind = job_calls(name)[-1], getattr(jobs_pb2, f"{name}Response")
        (request,) = parsed(getattr(jobs_pb2, f"{name}Request"), call["requests"])
        request.MergeFrom(type(request)(**changes))
        method = operator.unary_stream(call["method"], response_deserializer=kind.FromString)
        responses = method(request.SerializeToString(), timeout=PATIENCE_S)
        return list(responses), parsed(kind, call["responses"])

    with dial(server.address, "alice") as operator, dial(server.address, "ue0") as ue:
        standing, calls = join(ue, presence)
        job = ask("SubmitJob")[0][0].job
        call = next(each.call for each in calls if each.call.ticket)
        standing.put(presence)
        hello.hello.ticket = call.ticket
        outbox, orders = join(ue, hello)
        for answer, order in zip(answers, orders, strict=False):
            answer.order_id = order.order_id
            outbox.put(answer)
        watched, _ = ask("WatchJob", id=job.id)
        (listed,), _ = ask("ListJobs")
        (held,), (once_held,) = ask("DescribeData")
        pieces, old_pieces = ask("FetchJob", id=job.id)
        outbox.put(None)
        standing.put(None)

    assert (call.job, call.submitter) == (job.id, "alice")
    assert [each.state for each in (watched[-1].job, *listed.jobs)] == ["done", "done"]
    assert [(each.shape, each.num_ues) for each in held.holdings] == [
        (each.shape, each.num_ues) for each in once_held.holdings
    ]
    assert {each.path for each in pieces} >= {"model.onnx", "run.toml", "rounds.jsonl"}
    summary, old_summary = (json.loads(each[-1].content) for each in (pieces, old_pieces))
    assert summary["test"]["gain"] == old_summary["test"]["gain"]


def test_an_optimizer_gives_the_recorded_advice_under_the_stored_keys(v1, start):
    optimizer = start("optimizer", "--listen", "tcp://127.0.0.1:0", "--certs", "certs/tuner")
    exchanges = frozen_json("wire/tuning.json")
    requests = parsed(tuning_pb2.OptimizerRequest, [each["request"] for each in exchanges])
    recorded = parsed(tuning_pb2.OptimizerReply, [each["reply"] for each in exchanges])

    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, PATIENCE_S * 1000
        keys = zmq.auth.load_certificate("certs/base/curve.key_secret")
        socket.curve_publickey, socket.curve_secretkey = keys
        socket.curve_serverkey = zmq.auth.load_certificate("certs/base/optimizer.key")[0]
        socket.connect(optimizer.address)

        def assert_same_reply(request, old):
            socket.send(request.SerializeToString())
            new = tuning_pb2.OptimizerReply.FromString(socket.recv())
            assert new.WhichOneof("outcome") == old.WhichOneof("outcome"), new
            assert (new.request_id, new.advice.num_events) == (
                old.request_id,
                old.advice.num_events,
            )
            assert new.advice.knobs == old.advice.knobs
            assert new.analytics.num_edges == old.analytics.num_edges

        for request, old in zip(requests, recorded, strict=True):
            if request.HasField("open"):
                opening = request
            assert_same_reply(request, old)
            if request.HasField("report"):  # Go on from the old tuner's state, as after a restart.
                opening.request_id = old.request_id
                opening.open.tuner_state = old.advice.tuner_state
                opening.open.num_events = old.advice.num_events
                assert_same_reply(opening, old)
