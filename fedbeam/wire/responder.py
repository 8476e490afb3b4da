"""A member's side of the protocol, with no socket: messages in, answers out."""

import hashlib
from dataclasses import asdict
from typing import Protocol

from fedbeam.bundle.verify import check_bundle
from fedbeam.data.dataset import DataShape
from fedbeam.errors import FedbeamError, InputError
from fedbeam.learning.cohort import Census, Counts
from fedbeam.learning.model import Model
from fedbeam.learning.versions import Route, Version
from fedbeam.learning.work import Answer, Done, FinishOrder, KeepOrder, ScoreOrder, TrainOrder
from fedbeam.wire.greeting import hello_message
from fedbeam.wire.messages import Received, answer_message, status_message
from fedbeam.wire.v1 import federation_pb2 as pb


class StoppedError(FedbeamError):
    """The server's run has failed."""


class ServesJobsError(FedbeamError):
    """The server has no single run to join: it calls its members to jobs."""


class Host(Protocol):
    """What stands behind a link: one UE, or an edge with its UEs."""

    name: str
    is_edge: bool

    @property
    def shape(self) -> DataShape: ...

    def use_split_rule(self, rule: int) -> None:
        """Take note of the run's `split_rule`. It comes before `set_up`."""

    def set_up(self, bundle: bytes, settings_json: str) -> Model:
        """Get ready for a run. It comes before any `work` or `keep`."""

    def work(self, version: Version, order: TrainOrder | ScoreOrder | FinishOrder) -> Answer: ...

    def keep(self) -> None: ...

    def census(self) -> Census: ...

    def counts(self) -> Counts:
        """Return what has been counted below this host, in all."""

    def tend(self) -> None:
        """Do what needs doing while no order is open."""


class Responder:
    """It outlives streams, so a member that reconnects keeps its bundle.

    `ticket` is that of the call which it answers, at a job server.
    """

    def __init__(self, host: Host, ticket: str = "") -> None:
        self.host, self._ticket = host, ticket
        self.is_finished = False
        self._setup = pb.Setup()
        self._is_ready = False
        self._model: Model | None = None
        self._version: Version | None = None
        self._told = Census(), Counts()

    @property
    def needs_tending(self) -> bool:
        return self.host.is_edge

    def hello(self) -> bytes:
        """Return the first message of a new stream."""
        self._is_ready, host = False, self.host
        hello = hello_message(host.name, host.shape, host.is_edge, self._setup.bundle_sha256)
        hello.hello.ticket = self._ticket
        return hello.SerializeToString(deterministic=True)

    def respond(self, received: Received) -> bytes:
        message, order = received.message, received.order
        if message.HasField("stop"):
            raise stopped(message.stop, self.host.name)
        if message.HasField("setup"):
            return self._set_up(message.setup)
        if order is None or self._model is None or not self._is_ready:
            if message.HasField("call"):
                raise ServesJobsError("The server runs jobs.")
            raise FedbeamError("The server sent an order that this release cannot follow.")
        if isinstance(order, KeepOrder):
            self.host.keep()
            return self._encode(answer_message(message.order_id, Done()))
        self._version = _follow(self._model, self._version, received.route)
        if self._version is None:
            return self._encode(pb.JoinRequest(order_id=message.order_id, fetch=pb.Fetch()))
        answer = self.host.work(self._version, order)
        self.is_finished = isinstance(order, FinishOrder)
        return self._encode(answer_message(message.order_id, answer))

    def tend(self) -> bytes | None:
        """Let the host work between orders. Return a message if its UEs have come or gone."""
        self.host.tend()
        has_news = self._is_ready and self.host.census() != self._told[0]
        return self._encode(pb.JoinRequest()) if has_news else None

    def idle(self) -> None:
        self.host.tend()

    def _set_up(self, setup: pb.Setup) -> bytes:
        held = self._setup
        if any(
            getattr(setup, key) != getattr(held, key)
            for key in ("bundle_sha256", "settings_json", "split_rule")
        ):
            bundle = setup.bundle or held.bundle
            if hashlib.sha256(bundle).digest() != setup.bundle_sha256:
                raise FedbeamError("The model bundle does not match its hash.")
            check_bundle(bundle)
            self.host.use_split_rule(setup.split_rule or 1)
            self._model = self.host.set_up(bundle, setup.settings_json)
            self._setup.CopyFrom(setup)
            self._setup.bundle = bundle
        self._is_ready, self._version = True, None
        self._told = self.host.census(), self._told[1]
        return self._encode(
            pb.JoinRequest(ready=pb.Ready(census=pb.Census(**asdict(self._told[0]))))
        )

    def _encode(self, message: pb.JoinRequest) -> bytes:
        if self.host.is_edge:
            census, counts = self.host.census(), self.host.counts()
            message.edge_status.CopyFrom(status_message(census, counts - self._told[1]))
            self._told = census, counts
        return message.SerializeToString()


def stopped(stop: pb.Stop, name: str) -> FedbeamError:
    if stop.is_refusal:
        return InputError(f"The server refused {name}. {stop.reason}")
    return StoppedError(f"The server ended the run. {stop.reason}")


def _follow(model: Model, held: Version | None, route: Route | None) -> Version | None:
    """Return the version that an order is about, or None if the whole model must be fetched."""
    if route is None:
        return held
    try:
        if route.whole is not None and len(route.whole) != model.codec.num_values:
            raise ValueError(f"it has {len(route.whole)} parameters")
        version = model.downlink.follow(held, route)
        if version is None and route.whole is not None:
            raise ValueError("its checksum is wrong")
    except ValueError as error:
        raise FedbeamError(
            f"The server sent a model that does not fit its bundle: {error}"
        ) from None
    return version
