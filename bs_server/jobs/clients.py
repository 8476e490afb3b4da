"""The UEs and edges that are connected to a job server, whatever their data."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from fedbeam.errors import InputError
from fedbeam.federation.clients import send_stop
from fedbeam.jobs.calls import Call, Fleet, encode_call, read_fleet
from fedbeam.wire.serialization import check_greeting
from fedbeam.wire.transport import Event, Transport
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)


@dataclass
class _Client:
    name: str
    is_edge: bool
    fleet: Fleet
    was_called: bool | None = None

    def is_eligible(self, call: Call) -> bool:
        return any(ue.is_eligible(call) for ue in self.fleet)


class WaitingClients:
    """Keeps the clients' presence streams, and calls those that are eligible to the present job.

    It is also that job's transport, which shows only the streams that carry the call's ticket.
    `fleet` is replaced and never changed, so any thread may read it.
    """

    def __init__(self, transport: Transport) -> None:
        self.fleet = self._next_fleet = Fleet()
        self._transport = transport
        self._clients: dict[int, _Client] = {}
        self._link_of: dict[str, int] = {}
        self._call: Call | None = None
        self._supervise: Callable[[], None] = lambda: None
        self._job_links: set[int] = set()

    @contextmanager
    def calling(self, call: Call, supervise: Callable[[], None]) -> Iterator[None]:
        """Call the clients to a job. `supervise` runs before each wait, and may raise to end it."""
        self._announce(call, supervise)
        try:
            yield
        finally:
            self._announce(None, lambda: None)
            self.send([(link, None) for link in self._job_links])
            self._job_links.clear()

    def num_edges(self, call: Call) -> int:
        return sum(each.is_edge and each.is_eligible(call) for each in self._clients.values())

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        self._transport.send(messages)

    def receive(self, timeout_s: float) -> list[Event]:
        """Handle the events of the presence streams, and return those of the job's streams."""
        self._supervise()
        for_job = []
        for event in self._transport.receive(timeout_s):
            if event.link not in self._job_links:
                self._handle(event)
            if event.link in self._job_links:
                for_job.append(event)
            if event.message is None:
                self._job_links.discard(event.link)
        self.fleet = self._next_fleet
        return for_job

    def _handle(self, event: Event) -> None:
        if event.message is None:
            if client := self._forget(event.link):
                logger.info("%s has disconnected.", client.name)
            return
        try:
            message = pb.JoinRequest.FromString(event.message)
            if message.HasField("presence"):
                self._register(message.presence, event)
            elif message.HasField("hello") and not message.hello.ticket:  # It expects a single run.
                self.send([(event.link, encode_call(None)), (event.link, None)])
            elif self._call and message.hello.ticket == self._call.ticket:
                self._job_links.add(event.link)
            else:  # Left over from an earlier job.
                self.send([(event.link, None)])
        except (DecodeError, InputError) as error:
            self._refuse(event.link, str(error))

    def _register(self, presence: pb.Presence, event: Event) -> None:
        check_greeting(presence, event.identity)
        client = _Client(presence.name, presence.is_edge, read_fleet(presence))
        if before := self._forget(event.link):
            client.was_called = before.was_called
        else:
            logger.info("%s is connected.", client.name)
        # The newer stream wins a name, since the older is usually one that the same device lost.
        if (older := self._link_of.get(client.name)) is not None:
            self._refuse(older, f"Another has connected as '{client.name}'. Choose a --name.")
        self._clients[event.link], self._link_of[client.name] = client, event.link
        self._next_fleet = self._next_fleet + client.fleet
        self._tell(event.link, client)

    def _forget(self, link: int) -> _Client | None:
        if client := self._clients.pop(link, None):
            del self._link_of[client.name]
            self._next_fleet = self._next_fleet - client.fleet
        return client

    def _refuse(self, link: int, reason: str) -> None:
        logger.warning("Refused a client: %s", reason)
        self._forget(link)
        send_stop(self._transport, link, reason, is_refusal=True)

    def _announce(self, call: Call | None, supervise: Callable[[], None]) -> None:
        self._call, self._supervise = call, supervise
        for link, client in self._clients.items():
            self._tell(link, client)

    def _tell(self, link: int, client: _Client) -> None:
        is_called = self._call is not None and client.is_eligible(self._call)
        if is_called != client.was_called:
            client.was_called = is_called
            self.send([(link, encode_call(self._call if is_called else None))])
