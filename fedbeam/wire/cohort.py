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
from fedbeam.learning.versions import Held, Version
from fedbeam.learning.work import Order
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
        self._has_changed = False

    def members(self) -> list[Member]:
        peers = self.roster.by_name
        return [member for name in sorted(peers) if (member := peers[name].member)]

    def absentees(self) -> list[str]:
        return sorted(self.roster.departed)

    def ask(self, version: Version | None, orders: Mapping[str, Order]) -> list[Request]:
        order_id, now = next(self._order_ids) if orders else 0, time.monotonic()
        requests = []
        for name, order in orders.items():
            if member := self.roster.by_name[name].member:
                member.pending[order_id] = Request(name, order, now, member.is_edge, version)
                requests.append(member.pending[order_id])
        self._send(order_id, requests)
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

    def _send(self, order_id: int, requests: list[Request]) -> None:
        """Equal messages are encoded once, whatever the number of members."""
        encoded: dict[tuple[int, Held], tuple[bytes, Held]] = {}
        messages = []
        for request in requests:
            peer, version = self.roster.by_name[request.name], request.version
            if (key := (id(request.order), peer.held)) not in encoded:
                route, held = version.route_from(peer.held) if version else (None, peer.held)
                encoded[key] = encode_order(order_id, request.order, route), held
            message, peer.held = encoded[key]
            messages.append((peer, message))
        self.roster.send(messages)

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
        if peer.member is None or message.order_id not in peer.member.pending:
            self.counts.num_rejected += 1  # Repeated, or from an earlier stream.
            return []
        request = peer.member.pending[message.order_id]
        if body == "fetch" and not request.was_repeated:
            logger.warning("%s's copy of the model differs; sending it whole.", hello.name)
            peer.held, request.was_repeated = Held(), True
            self._send(message.order_id, [request])
            return []
        request.answer = read_answer(message)
        request.took_s = event.took_s or event.arrived_at - request.sent_at
        del peer.member.pending[message.order_id]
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
