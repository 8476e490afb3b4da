"""A transport to members in this process."""

import time
from collections.abc import Sequence

from fedbeam.errors import FedbeamError
from fedbeam.wire.messages import Received, decode_order
from fedbeam.wire.responder import Host, Responder
from fedbeam.wire.transport import Event


class LocalTransport:
    """Members answer while they are being sent to, so none is ever late."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self._responders = [Responder(host) for host in hosts]
        self._events = [
            Event(link, responder.hello(), time.monotonic())
            for link, responder in enumerate(self._responders)
        ]

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        distinct = {id(message): message for _, message in messages if message is not None}
        decoded = {key: decode_order(message) for key, message in distinct.items()}
        self._deliver_all([(link, decoded[id(m)]) for link, m in messages if m is not None])

    def receive(self, timeout_s: float) -> list[Event]:
        events, self._events = self._events, []
        if timeout_s and not events:
            raise FedbeamError("The simulated UEs cannot make a quorum.")
        return events

    def _deliver_all(self, orders: Sequence[tuple[int, Received]]) -> None:
        for link, received in orders:
            self._deliver(link, received)

    def _deliver(self, link: int, received: Received) -> None:
        if received.message.HasField("stop") and not received.message.stop.is_refusal:
            return  # The failure is already on its way up this very stack.
        started = time.monotonic()
        answer = self._responders[link].respond(received)
        now = time.monotonic()
        self._events.append(Event(link, answer, now, took_s=now - started))
