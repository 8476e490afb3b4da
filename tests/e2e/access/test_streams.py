"""Which thread of a client answers a request over gRPC, and what holds whichever it is."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from services import PATIENCE_S

from bs_server.transport import GrpcTransport
from fedbeam.errors import FedbeamError
from fedbeam.federation.messages import FinishRequest, SaveRequest, TrainRequest
from fedbeam.settings.network import Address
from fedbeam.tuning.hyperparameters import Hyperparameters
from fedbeam.wire import grpc_client
from fedbeam.wire.serialization import encode_request
from fedbeam.wire.v1 import federation_pb2 as pb


class Session:
    """It notes the thread of each request, works once `may_work` is set, and fails at number 99."""

    is_finished = needs_tending = False

    def __init__(self):
        self.threads, self.may_work = {}, threading.Event()
        self.may_work.set()

    def hello(self):
        self.own_thread = threading.current_thread()
        return b""

    def respond(self, received):
        assert self.may_work.wait(PATIENCE_S)
        if (number := received.message.order_id) == 99:
            raise FedbeamError("No luck.")
        self.threads[number] = threading.current_thread()
        self.is_finished = isinstance(received.request, FinishRequest)
        return pb.JoinRequest(order_id=number).SerializeToString()

    def tend(self):
        return None


class Peer:
    """The server's end of the link to one session."""

    def __init__(self, transport, session, ending):
        self._transport, self.session, self.ending = transport, session, ending
        self._link, self._events = transport.receive(PATIENCE_S)[0].link, []

    def send(self, *messages):
        self._transport.send([(self._link, message) for message in messages])

    def next(self):
        self._events = self._events or self._transport.receive(PATIENCE_S)
        return pb.JoinRequest.FromString(self._events.pop(0).message)

    def train_until_the_loop_answers(self):
        """A request that comes before the last one has been counted as done is handed over too."""
        for number in range(1, 50):
            self.send(train(number))
            if self.session.threads[self.next().order_id] != self.session.own_thread:
                return
        pytest.fail("the event loop has never answered")


def train(number, local_steps=1):
    return encode_request(number, TrainRequest((number,), Hyperparameters(1, local_steps)), None)


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.setattr(grpc_client, "_QUICK_S", math.inf)
    with GrpcTransport(Address("127.0.0.1", 0)) as transport, ThreadPoolExecutor(1) as pool:
        session, dialler = Session(), grpc_client.Dialler(transport.address)
        yield (
            peer := Peer(transport, session, pool.submit(grpc_client.take_part, dialler, session))
        )
        session.may_work.set()
        peer.send(encode_request(1000, FinishRequest(), None), None)


@pytest.mark.parametrize("long_work", [train(60, 2), encode_request(60, SaveRequest(), None)])
def test_work_that_may_be_long_holds_up_no_ping_and_is_not_overtaken(peer, long_work):
    peer.train_until_the_loop_answers()
    peer.session.may_work.clear()

    peer.send(long_work, train(61), pb.JoinResponse(ping=pb.Ping()).SerializeToString())

    assert peer.next().HasField("pong")
    peer.session.may_work.set()
    assert [peer.next().order_id, peer.next().order_id] == [60, 61]


def test_slow_updates_never_move_to_the_event_loop(peer, monkeypatch):
    monkeypatch.setattr(grpc_client, "_QUICK_S", 0)

    for number in range(1, 20):
        peer.send(train(number))
        assert peer.session.threads[peer.next().order_id] == peer.session.own_thread


def test_a_failure_on_the_event_loop_reaches_the_server_and_the_caller(peer):
    peer.train_until_the_loop_answers()

    peer.send(train(99))

    assert peer.next().failure == "No luck."
    with pytest.raises(FedbeamError, match="No luck"):
        peer.ending.result(PATIENCE_S)
