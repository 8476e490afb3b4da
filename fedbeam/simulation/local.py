"""A transport to clients in this process."""

import time
from collections.abc import Callable, Sequence

from fedbeam.errors import FedbeamError
from fedbeam.federation.client import Client, ClientSession
from fedbeam.wire.serialization import Received, decode_request
from fedbeam.wire.transport import Event

Messages = Sequence[tuple[int, bytes]]
Answer = tuple[bytes, float] | None
"""A client's reply and the seconds that it took, or None for a message that needs no reply."""


class LocalTransport:
    """Calls its clients directly. All of them reply during the next `receive`, so none is late.

    Messages wait until then so that a whole round's requests can be worked on together.
    """

    def __init__(self, clients: Sequence[Client]) -> None:
        self._sessions = [ClientSession(client) for client in clients]
        self._undelivered: list[tuple[int, bytes]] = []
        self._events = [
            Event(link, session.hello(), time.monotonic())
            for link, session in enumerate(self._sessions)
        ]

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        self._undelivered += [(link, message) for link, message in messages if message is not None]

    def receive(self, timeout_s: float) -> list[Event]:
        events, messages, self._events, self._undelivered = self._events, self._undelivered, [], []
        answers, now = self.exchange(messages) if messages else [], time.monotonic()
        for (link, _), answer in zip(messages, answers, strict=True):
            if answer:
                events.append(Event(link, answer[0], now, took_s=answer[1]))
        if timeout_s and not events:
            raise FedbeamError("The simulated UEs cannot make a quorum.")
        return events

    def exchange(self, messages: Messages) -> list[Answer]:
        """Deliver messages by link, and return the answers in the same order."""
        decoded = {message: decode_request(message) for message in {m for _, m in messages}}
        return self._answer_all([(link, decoded[message]) for link, message in messages])

    def _answer_all(self, requests: Sequence[tuple[int, Received]]) -> list[Answer]:
        return [self._answer(link, received) for link, received in requests]

    def _answer(self, link: int, received: Received) -> Answer:
        if received.message.HasField("stop") and not received.message.stop.is_refusal:
            return None  # The server is already raising this failure.
        started = time.monotonic()
        return self._sessions[link].respond(received), time.monotonic() - started


def exchange_in_shares(
    messages: Messages,
    share_of: Sequence[int],
    exchange: Callable[[list[Messages]], list[list[Answer]]],
) -> list[Answer]:
    """Exchange messages with clients that are dealt into shares. `share_of` has each link's.

    The answers keep the order of the messages, so the number of shares cannot change a run.
    """
    shares: list[list[tuple[int, bytes]]] = [[] for _ in range(max(share_of) + 1)]
    for link, message in messages:
        shares[share_of[link]].append((link, message))
    answers = [iter(each) for each in exchange([*shares])]
    return [next(answers[share_of[link]]) for link, _ in messages]
