"""Knows who is connected to a server of any kind, and keeps out those whom an operator excludes."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import DecodeError

from fedbeam.federation.incidents import IncidentLog
from fedbeam.jobs.releases import ModelId
from fedbeam.settings.commands import NAME_PATTERN
from fedbeam.wire.limits import MAX_STREAMS
from fedbeam.wire.transport import Event, Transport
from fedbeam.wire.v1 import federation_pb2 as pb

FORGET_AFTER_S = 86_400.0
"""A client that has been away for this long is no longer missed, unless the present run had it."""
_MAX_MODELS_CHARS = 300


class Visit(NamedTuple):
    """Who is, or was, behind a link. `at` is when the link opened or closed.

    `models` names those that an excluded UE held when it dialled, since nobody else hears that.
    """

    name: str
    is_edge: bool
    at: float
    models: str = ""


class Gate:
    """A transport that passes on all the links of another, but those of excluded clients.

    An excluded client's link stays open and is never answered, so that agents of any release wait
    quietly. To the rest of the server, that client has left. When a client is excluded or
    readmitted its links are closed, and it dials again.

    Attributes:
        excluded: the names to keep out. Any thread may replace it.
        links: the links that have said who they are.
        departed: the clients whose link has closed, by name, the longest gone first.
    """

    def __init__(self, transport: Transport, incidents: IncidentLog) -> None:
        self._transport, self._incidents = transport, incidents
        self.excluded: frozenset[str] = frozenset()
        self._enforced = self.excluded
        self.links: dict[int, Visit] = {}
        self.departed: OrderedDict[str, Visit] = OrderedDict()
        self._held: set[int] = set()

    @property
    def num_held(self) -> int:
        return len(self._held)

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        match messages:
            case [(link, bytes(last)), (_, None)] if visit := self.links.get(link):
                if (stop := pb.JoinResponse.FromString(last).stop).is_refusal:
                    self._incidents.note("turned_away", [visit.name], stop.reason)
        self._transport.send(messages)

    def receive(self, timeout_s: float) -> list[Event]:
        if (excluded := self.excluded) is not self._enforced:
            changed, self._enforced = excluded ^ self._enforced, excluded
            closing = [link for link, visit in self.links.items() if visit.name in changed]
            self._transport.send([(link, None) for link in closing])
        return list(filter(self._passes, self._transport.receive(timeout_s)))

    def _passes(self, event: Event) -> bool:
        if event.message is not None:
            if event.link not in self.links:
                self._note_arrival(event.link, event.message, event)
            return event.link not in self._held
        was_held = event.link in self._held
        self._held.discard(event.link)
        if visit := self.links.pop(event.link, None):
            self._note_departure(visit)
        return not was_held

    def _note_arrival(self, link: int, first: bytes, event: Event) -> None:
        """A message that is no greeting passes, and the server refuses it."""
        with suppress(DecodeError):
            message = pb.JoinRequest.FromString(first)
            greeting = message.presence if message.HasField("presence") else message.hello
            name = event.identity.name if event.identity else greeting.name
            if NAME_PATTERN.match(name):
                visit = Visit(name, greeting.is_edge, self._incidents.clock())
                if name in self._enforced:
                    self._held.add(link)
                    groups = () if visit.is_edge else message.presence.groups
                    held = (str(ModelId.read(model)) for each in groups for model in each.deployed)
                    visit = visit._replace(models=", ".join(held)[:_MAX_MODELS_CHARS])
                self.links[link] = visit

    def _note_departure(self, visit: Visit) -> None:
        departed, now = self.departed, self._incidents.clock()
        departed[visit.name] = visit._replace(at=now)
        departed.move_to_end(visit.name)
        if len(departed) > MAX_STREAMS:
            departed.popitem(last=False)
