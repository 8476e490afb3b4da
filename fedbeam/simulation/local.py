"""A transport to clients in this process."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.errors import FedbeamError
from fedbeam.federation.client import Client, ClientSession, UeClient
from fedbeam.wire.serialization import Received, decode_request
from fedbeam.wire.transport import Event


class LocalTransport:
    """Calls its clients directly. They reply during `send`, so none is ever late."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self._sessions = [ClientSession(client) for client in clients]
        self._events = [
            Event(link, session.hello(), time.monotonic())
            for link, session in enumerate(self._sessions)
        ]

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        distinct = {id(message): message for _, message in messages if message is not None}
        decoded = {key: decode_request(message) for key, message in distinct.items()}
        self._deliver_all([(link, decoded[id(m)]) for link, m in messages if m is not None])

    def receive(self, timeout_s: float) -> list[Event]:
        events, self._events = self._events, []
        if timeout_s and not events:
            raise FedbeamError("The simulated UEs cannot make a quorum.")
        return events

    def _deliver_all(self, requests: Sequence[tuple[int, Received]]) -> None:
        for link, received in requests:
            self._deliver(link, received)

    def _deliver(self, link: int, received: Received) -> None:
        if received.message.HasField("stop") and not received.message.stop.is_refusal:
            return  # The server is already raising this failure in the same thread.
        started = time.monotonic()
        answer = self._sessions[link].respond(received)
        now = time.monotonic()
        self._events.append(Event(link, answer, now, took_s=now - started))


def simulated_ues(ues: Mapping[str, Dataset], state: Path, device: str | None) -> LocalTransport:
    """Return a transport to UEs on onnxruntime or, with a `device`, on torch."""
    if device is None:
        return LocalTransport([UeClient(name, rows, state) for name, rows in ues.items()])
    from fedbeam.simulation.batched import BatchedTransport

    return BatchedTransport(ues, state, device)
