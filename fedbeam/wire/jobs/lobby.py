"""Where the members of a job server wait, whatever their data."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from fedbeam.errors import InputError
from fedbeam.wire.greeting import check_greeting
from fedbeam.wire.jobs.calls import Attendees, Call, encode_call, read_attendees
from fedbeam.wire.roster import send_stop
from fedbeam.wire.transport import Event, Transport
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)


@dataclass
class _Visitor:
    name: str
    is_edge: bool
    attendees: Attendees
    was_called: bool | None = None


class Lobby:
    """It is also the present job's transport, on which only that job's streams show.

    `attendees` is replaced and never changed, so any thread may read it.
    """

    def __init__(self, transport: Transport) -> None:
        self.attendees = self._counted = Attendees()
        self._transport = transport
        self._visitors: dict[int, _Visitor] = {}
        self._link_of: dict[str, int] = {}
        self._call: Call | None = None
        self._supervise: Callable[[], None] = lambda: None
        self._job_links: set[int] = set()

    @contextmanager
    def calling(self, call: Call, supervise: Callable[[], None]) -> Iterator[None]:
        """Call the members that a job wants. `supervise` runs before each wait, and may raise."""
        self._announce(call, supervise)
        try:
            yield
        finally:
            self._announce(None, lambda: None)
            self.send([(link, None) for link in self._job_links])
            self._job_links.clear()

    def num_edges(self, call: Call) -> int:
        return sum(each.is_edge and _is_wanted(each, call) for each in self._visitors.values())

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        self._transport.send(messages)

    def receive(self, timeout_s: float) -> list[Event]:
        self._supervise()
        events = [event for event in self._transport.receive(timeout_s) if self._is_jobs(event)]
        self.attendees = self._counted
        return events

    def _is_jobs(self, event: Event) -> bool:
        """Return whether an event is the job's. Deal with it if it is not."""
        if event.link in self._job_links:
            if event.message is None:
                self._job_links.remove(event.link)
            return True
        if event.message is None:
            if visitor := self._forget(event.link):
                logger.info("%s has disconnected.", visitor.name)
            return False
        try:
            self._sort(pb.JoinRequest.FromString(event.message), event)
        except (DecodeError, InputError) as error:
            self._refuse(event.link, str(error))
        return event.link in self._job_links

    def _sort(self, message: pb.JoinRequest, event: Event) -> None:
        if message.HasField("presence"):
            self._welcome(message.presence, event)
        elif message.HasField("hello") and not message.hello.ticket:
            self.send([(event.link, encode_call(None)), (event.link, None)])
        elif self._call and message.hello.ticket == self._call.ticket:
            self._job_links.add(event.link)
        else:  # Left over from an earlier job.
            self.send([(event.link, None)])

    def _welcome(self, presence: pb.Presence, event: Event) -> None:
        check_greeting(presence, event.identity)
        visitor = _Visitor(presence.name, presence.is_edge, read_attendees(presence))
        if before := self._forget(event.link):
            visitor.was_called = before.was_called
        else:
            logger.info("%s is connected.", visitor.name)
        # More often than not, the holder is a stream that the same device has lost.
        if (holder := self._link_of.get(visitor.name)) is not None:
            self._refuse(holder, f"Another has connected as '{visitor.name}'. Choose a --name.")
        self._visitors[event.link], self._link_of[visitor.name] = visitor, event.link
        self._counted = self._counted + visitor.attendees
        self._tell(event.link, visitor)

    def _forget(self, link: int) -> _Visitor | None:
        if visitor := self._visitors.pop(link, None):
            del self._link_of[visitor.name]
            self._counted = self._counted - visitor.attendees
        return visitor

    def _refuse(self, link: int, reason: str) -> None:
        logger.warning("Refused a member: %s", reason)
        self._forget(link)
        send_stop(self._transport, link, reason, is_refusal=True)

    def _announce(self, call: Call | None, supervise: Callable[[], None]) -> None:
        self._call, self._supervise = call, supervise
        for link, visitor in self._visitors.items():
            self._tell(link, visitor)

    def _tell(self, link: int, visitor: _Visitor) -> None:
        is_called = self._call is not None and _is_wanted(visitor, self._call)
        if is_called != visitor.was_called:
            visitor.was_called = is_called
            self.send([(link, encode_call(self._call if is_called else None))])


def _is_wanted(visitor: _Visitor, call: Call) -> bool:
    return any(attendee.is_wanted(call) for attendee in visitor.attendees)
