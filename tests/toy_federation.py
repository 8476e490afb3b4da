"""A whole federation with no socket, no torch and no real time, for tests of the core.

UE n minimises ½·Σ a_n·(θ − c_n)², with its own centre c_n and curvature a_n. All its rows are
equal, so its gradient a_n·(θ − c_n) is exact, and an algorithm can be written out beside it.
"""

import heapq
import itertools
from dataclasses import replace

import numpy as np
import onnx.parser

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import Layer, Manifest, ModelSpec
from fedbeam.data.dataset import Dataset
from fedbeam.errors import FedbeamError
from fedbeam.federation.client import ClientSession, UeClient
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.round import Progress, run_rounds
from fedbeam.federation.server import Server
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.strategies import with_strategy_settings
from fedbeam.settings.commands import RunSettings
from fedbeam.wire.serialization import decode_request
from fedbeam.wire.transport import Event
from fedbeam.wire.v1.federation_pb2 import JoinRequest

SIZE = 10
FIRST = np.zeros(SIZE, np.float32)
_HEADER = '<ir_version: 8, opset_import: ["": 18]> toy (float[10] theta, float[B, 2, 1, 10] image)'
_GRADIENT = """=> (float loss, float[10] gradient) {
    axes = Constant<value_ints = [0, 2]>()
    mean = ReduceMean<keepdims = 0>(image, axes)
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    centre = Gather(mean, zero)
    curvature = Gather(mean, one)
    offset = Sub(theta, centre)
    gradient = Mul(curvature, offset)
    twice = Mul(gradient, offset)
    loss = ReduceMean<keepdims = 0>(twice)
}"""
_INFERENCE = """=> (float[B, 10] scores, int64[B] beam) {
    axes = Constant<value_ints = [1, 2]>()
    mean = ReduceMean<keepdims = 0>(image, axes)
    scores = Add(mean, theta)
    beam = ArgMax<axis = 1, keepdims = 0>(scores)
}"""
BUNDLE = Bundle(
    manifest=Manifest(
        spec=ModelSpec(model="custom", kind="image", input_shape=(2, 1, SIZE), output_grid=(10,)),
        layers=(Layer(name="theta", shape=(SIZE,)),),
    ),
    gradient_graph=onnx.parser.parse_model(_HEADER + _GRADIENT).SerializeToString(),
    inference_graph=onnx.parser.parse_model(_HEADER + _INFERENCE).SerializeToString(),
).starting_from(FIRST)


class ToyUe(UeClient):
    """UE number n has 4·(n + 1) training rows. It notes the round key of each of its turns.

    Attributes:
        delay_s: how long its replies take; None for never.
        spoil: returns what it sends in place of an honest update.
    """

    def __init__(self, number, state=None, rules=None):
        rng = np.random.default_rng(number)
        self.centre, self.curvature = rng.integers(1, 9, SIZE), rng.integers(1, 4, SIZE)
        self.num_rows, self.delay_s, self.turns = 4 * (number + 1), 0.1, []
        self.spoil = lambda update: update
        split = np.array([0] * self.num_rows + [1, 2])
        row = np.uint8([self.centre, self.curvature]).reshape(1, 2, 1, SIZE)
        columns = {"split": split, "label": np.zeros_like(split)}
        rows = Dataset(kind="image", values=row.repeat(len(split), 0), source="", columns=columns)
        super().__init__(f"ue{number}", rows, state, rules=rules)

    def gradient(self, theta):
        return self.curvature * (theta - self.centre)

    def train(self, version, request):
        self.turns.append(request.round_key)
        return self.spoil(super().train(version, request))

    def scale_gradient(self, factor):
        def spoil(update):
            codec = self.trainer.model.codec
            return replace(
                update, payload=codec.encode(factor * codec.decode(update.payload), None)
            )

        self.spoil = spoil


def toy_ues(count, state=None):
    return [ToyUe(number, state) for number in range(count)]


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Network:
    """A transport on which time passes only while a server waits.

    Attributes:
        sent, received: every message to each client, and every reply of it, by name.
        errors: what has ended each client, by name.
    """

    def __init__(self, clients=(), clock=None):
        self.clock, self.sent, self.received, self.errors = clock or Clock(), {}, {}, {}
        self._sessions, self._links = {}, itertools.count()
        self._queue, self._order = [], itertools.count()
        for client in clients:
            self.join(client)

    def join(self, client, after_s=0.0, edit_hello=lambda hello: hello):
        session = self._sessions[link := next(self._links)] = ClientSession(client)
        self._push(link, edit_hello(session.hello()), after_s)

    def cut(self, client):
        for link in [link for link, each in self._sessions.items() if each.client is client]:
            self.send([(link, None)])

    def send(self, messages):
        for link, message in messages:
            if message is None:
                if self._sessions.pop(link, None):
                    self._push(link, None, 0)
            elif session := self._sessions.get(link):
                self._deliver(link, session, decode_request(message))

    def receive(self, timeout_s):
        assert self.clock.now < 10_000, "the server would wait for ever"
        for link, session in self._sessions.items():
            if session.needs_tending and (news := session.tend()):
                self._push(link, news, 0)
        next_at = self._queue[0][0] if self._queue else np.inf
        self.clock.now = max(self.clock.now, min(self.clock.now + timeout_s, next_at))
        events = []
        while self._queue and self._queue[0][0] <= self.clock.now:
            events.append(heapq.heappop(self._queue)[-1])
        return events

    def _deliver(self, link, session, received):
        name, delay_s = session.client.name, getattr(session.client, "delay_s", 0.1)
        self.sent.setdefault(name, []).append(received.message)
        if delay_s is None:
            return None
        if received.message.HasField("ping"):
            return self._push(link, b"\x3a\x00", delay_s)  # A JoinRequest that holds a Pong.
        try:
            reply = session.respond(received)
        except FedbeamError as error:
            self.errors[name] = str(error)
        else:
            self.received.setdefault(name, []).append(JoinRequest.FromString(reply))
            self._push(link, reply, delay_s)

    def _push(self, link, message, after_s):
        at = self.clock.now + after_s
        heapq.heappush(self._queue, (at, next(self._order), Event(link, message, at)))


def toy_settings(**values):
    usual = {"bits": 32, "downlink_bits": 32, "rate": 0.05, "local_rate": 0.05, "rounds": 6}
    usual |= {"eval_every": 1000} | ({} if "strategy" in values else {"server_optimizer": "sgd"})
    return with_strategy_settings(RunSettings.parse(usual | values))


def toy_edge(name, ues, clock, **own_flags):
    """Return an edge that was started by itself, with only its own flags."""
    network = Network(ues, clock)
    edge = EdgeClient(Server(name, RunSettings.parse(own_flags), network, clock=clock), len(ues))
    edge.network = network
    return edge


def toy_root(ues, groups=None, /, **values):
    """Return a root that has not started. `groups` has the numbers of each edge's UEs."""
    clock = Clock()
    edges = [toy_edge(f"edge{n}", [ues[i] for i in g], clock) for n, g in enumerate(groups or ())]
    network = Network(edges or ues, clock)
    settings = toy_settings(**{"ues": len(ues), "edges": len(edges)} | values)
    server = Server("root", settings, network, clock=clock)
    server.network, server.edges = network, edges
    return server


def toy_rounds(server, progress=None):
    """Start the server, and return an iterator over its rounds."""
    server.start(BUNDLE, server.settings)
    server.wait_for_clients(server.settings.ues, server.settings.edges)
    return run_rounds(server, progress or Progress(ModelVersion.whole(FIRST), FIRST))


def trained(ues, groups=None, **values):
    """Return the last round of a whole run."""
    *_, last = toy_rounds(toy_root(ues, groups, **values))
    return last


def validating_root(ues, transport=None, groups=(), **values):
    """Return a root that has not started, and holds a validation row of each UE.

    `transport` may put another transport between it and its network. `groups` has the numbers of
    each edge's UEs.
    """
    clock = Clock()
    edges = [toy_edge(f"edge{n}", [ues[i] for i in g], clock) for n, g in enumerate(groups)]
    network = Network(edges or ues, clock)
    rows = np.uint8([[ue.centre, ue.curvature] for ue in ues]).reshape(-1, 2, 1, SIZE)
    columns = {"split": np.ones(len(ues), int), "label": np.zeros(len(ues), int)}
    validation = Dataset(kind="image", values=rows, source="", columns=columns)
    settings = toy_settings(ues=len(ues), validation="held.npz", **values)
    link = transport(network) if transport else network
    server = Server("root", settings, link, validation, clock=network.clock)
    server.network = network
    return server
