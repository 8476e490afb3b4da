"""A cohort whose members are reached by encoded messages, over any transport.

Sockets and simulations both pass through here, so both count the bytes that were really encoded.
"""

import itertools
import logging
import time
from collections.abc import Callable, Mapping

from google.protobuf.message import DecodeError

from fedbeam.errors import DivergedError
from fedbeam.learning.cohort import Census, Counts, Member, Request
from fedbeam.learning.work import Order
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.antennas import ArraySettings
from fedbeam.wire.messages import encode_order, read_answer, read_census, read_counts
from fedbeam.wire.roster import Peer, Roster
from fedbeam.wire.transport import Event, Transport
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)


class WireCohort:
    """`on_change` is called whenever UEs have come or gone."""

    def __init__(
        self, transport: Transport, conventions: ArraySettings, on_change: Callable[[], None]
    ) -> None:
        self._transport, self._on_change = transport, on_change
        self.counts = Counts()
        self.roster = Roster(transport, conventions, self.counts)
        self._order_ids = itertools.count(1)
        self._model: FloatArray | None = None
        self._model_version = 0
        self._has_changed = False

    def members(self) -> list[Member]:
        peers = self.roster.by_name
        return [member for name in sorted(peers) if (member := peers[name].member)]

    def absentees(self) -> list[str]:
        return sorted(self.roster.departed)

    def ask(self, parameters: FloatArray, orders: Mapping[str, Order]) -> list[Request]:
        """Equal messages are encoded once, whatever the number of members."""
        if parameters is not self._model:
            self._model, self._model_version = parameters, self._model_version + 1
        order_id, now = next(self._order_ids) if orders else 0, time.monotonic()
        encoded: dict[tuple[int, bool], bytes] = {}
        requests, messages = [], []
        for name, order in orders.items():
            peer = self.roster.by_name[name]
            if member := peer.member:
                key = id(order), peer.model_version == self._model_version
                if key not in encoded:
                    encoded[key] = encode_order(order_id, order, None if key[1] else parameters)
                peer.model_version = self._model_version
                member.pending[order_id] = Request(name, order, now, member.is_edge)
                requests.append(member.pending[order_id])
                messages.append((peer, encoded[key]))
        self.roster.send(messages)
        return requests

    def poll(self, timeout_s: float) -> list[Request]:
        ended = [r for event in self._transport.receive(timeout_s) for r in self._handle(event)]
        for holder in self.roster.silent_holders():
            ended += self._drop(holder.link, "is silent, and another has its name")
        if self._has_changed:
            self._has_changed = False
            self._on_change()
        return ended

    def stop_all(self, reason: str) -> None:
        """Tell every member that the run has failed."""
        for link in self.roster.by_link:
            self.roster.stop(link, reason)

    def _handle(self, event: Event) -> list[Request]:
        if event.message is None:
            return self._drop(event.link, "has left")
        peer = self.roster.by_link.get(event.link)
        try:
            message = pb.JoinRequest.FromString(event.message)
            if peer is None and message.HasField("hello"):
                if newcomer := self.roster.greet(event.link, message.hello, event.identity):
                    self.roster.count_received(newcomer, len(event.message))
                return []
            if peer is None:
                return self._drop(event.link, "sent no hello")
            self.roster.count_received(peer, len(event.message))
            self.roster.heard_from(peer)
            return self._read(peer, message, event)
        except (DecodeError, TypeError, ValueError) as error:
            self.roster.refuse(event.link, f"It sent a malformed message: {error}")
            return self._drop(event.link, "was refused")

    def _read(self, peer: Peer, message: pb.JoinRequest, event: Event) -> list[Request]:
        body, hello = message.WhichOneof("body"), peer.hello
        if body == "divergence" and hello.is_edge:
            raise DivergedError(message.divergence[:500])
        if body == "failure":
            logger.warning("%s has failed: %r", hello.name, message.failure[:500])
            return self._drop(peer.link, "has left")
        if body == "ready" and peer.member is None:
            stated = read_census(message.ready.census)
            own = stated if hello.is_edge else Census(1, stated.num_rows, stated.data_bytes)
            peer.member, self._has_changed = Member(hello.name, hello.is_edge, own), True
            logger.info("%s has joined.", hello.name)
        if peer.member and hello.is_edge and message.HasField("edge_status"):
            self._take_status(peer.member, message.edge_status)
        if body in (None, "ready", "pong"):
            return []
        answer = read_answer(message)
        if peer.member is None or message.order_id not in peer.member.pending:
            self.counts.num_rejected += 1  # Repeated, or from an earlier stream.
            return []
        request = peer.member.pending.pop(message.order_id)
        request.answer, request.took_s = answer, event.took_s or event.arrived_at - request.sent_at
        return [request]

    def _take_status(self, edge: Member, status: pb.EdgeStatus) -> None:
        self.counts.add(read_counts(status))
        census = read_census(status.census)
        self._has_changed |= census != edge.census
        edge.census = census

    def _drop(self, link: int, why: str) -> list[Request]:
        self._transport.send([(link, None)])
        peer = self.roster.remove(link)
        if peer is None or peer.member is None:
            return []
        logger.info("%s %s.", peer.hello.name, why)
        self._has_changed = True
        return list(peer.member.pending.values())
