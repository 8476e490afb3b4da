"""The UEs and edges that are connected to a job server, whatever their data."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from google.protobuf.message import DecodeError

from bs_server.jobs.reporters import Reporters
from fedbeam.errors import InputError
from fedbeam.federation.clients import send_stop
from fedbeam.federation.teams import Members
from fedbeam.jobs.calls import Call, Fleet, encode_call, read_fleet
from fedbeam.jobs.releases import ModelId, ModelStatus, Releases
from fedbeam.wire.limits import MAX_STREAMS
from fedbeam.wire.serialization import check_greeting
from fedbeam.wire.transport import Event, Transport
from fedbeam.wire.v1 import federation_pb2 as pb
from fedbeam.wire.v1 import fleet_pb2

logger = logging.getLogger(__name__)

IDLE_S = 0.05
"""How long a server with no job waits for its clients at a time."""
_REVIEW_EVERY_S = 1.0


class ModelSource(Protocol):
    """Where a server gets the models that it hands out: the root's disk, or an edge's parent."""

    @property
    def releases(self) -> Releases: ...

    def model(self, model: ModelId) -> bytes | None:
        """Return the content of its `model.onnx`, or None if that is not here."""


@dataclass
class _Client:
    """A UE or an edge, as it last described itself, and what it has been told.

    Attributes:
        status: None if it keeps no models, as under release 0.1.0.
        sent: those of the models that it wants which are on their way to it.
    """

    name: str
    is_edge: bool
    fleet: Fleet = field(default_factory=Fleet)
    status: ModelStatus | None = None
    was_called: bool | None = None
    releases: Releases = field(default_factory=Releases)
    sent: frozenset[ModelId] = frozenset()

    def is_eligible(self, call: Call) -> bool:
        return any(ue.is_eligible(call) for ue in self.fleet)

    def share_of(self, releases: Releases) -> Releases:
        if self.is_edge:
            return releases
        (ue,) = self.fleet
        return releases.for_ue(self.name, ue.shape, ue.submitters)


class WaitingClients:
    """Keeps the clients' presence streams, calls them to jobs, and hands them the models they lack.

    It is also the present job's transport, which shows only the streams that carry the call's
    ticket. Its attributes are replaced and never changed, so any thread may read them.

    Attributes:
        wanted: the models that its clients are waiting for.
        new_rows: for each model, how many UEs would report if it were checked now.
        called_teams: in a check, the teams of its own UEs that report.
    """

    def __init__(self, transport: Transport, source: ModelSource) -> None:
        self.fleet = self._next_fleet = Fleet()
        self.wanted, self.new_rows = frozenset[ModelId](), Counter[ModelId]()
        self.called_teams: list[Members] = []
        self._transport, self._source, self._releases = transport, source, Releases()
        self._clients: dict[int, _Client] = {}
        self._link_of: dict[str, int] = {}
        self._last_models: dict[str, str] = {}
        self._call: Call | None = None
        self._supervise: Callable[[], None] = lambda: None
        self._job_links: set[int] = set()
        self._reporters, self._review_at = Reporters(), 0.0
        self._teams: dict[ModelId, list[Members]] = {}
        self._called_to_check: set[str] = set()

    @contextmanager
    def calling(self, call: Call, supervise: Callable[[], None]) -> Iterator[None]:
        """Call the clients to a job. `supervise` runs before each wait, and may raise to end it."""
        self.called_teams = self._teams.get(call.model, []) if call.is_check else []
        self._called_to_check = {name for team in self.called_teams for name in team}
        self._called_to_check.update(self._edges_with_new_rows(call.model))
        self._announce(call, supervise)
        try:
            yield
        finally:
            self._announce(None, lambda: None)
            self.send([(link, None) for link in self._job_links])
            self._job_links.clear()

    def add_models(self, status: fleet_pb2.Status, _caller: str) -> None:
        """Add the models that its own UEs have deployed to a status. Any thread may call this."""
        ues = [each for each in list(self._clients.values()) if not each.is_edge]
        models = self._last_models | {each.name: self._models_of(each) for each in ues}
        for member in status.members:
            member.model = models.get(member.name) or member.model

    def _models_of(self, ue: _Client) -> str:
        """Name the models that a UE's apps read, or all that it holds if none is in use."""
        held = {model for profile in ue.fleet for model in profile.models}
        names = [
            f"{r.model}{' (canary)' * bool(r.only_ues)}" for r in self._releases.foremost(held)
        ]
        return ", ".join(names or map(str, sorted(held)))

    def called(self) -> list[str]:
        """Return the clients that should serve the present call. Any thread may call this."""
        call, clients = self._call, list(self._clients.values())
        return [
            each.name
            for each in clients
            if call and each.was_called and any(u.failed_ticket != call.ticket for u in each.fleet)
        ]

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
        if (releases := self._source.releases) is not self._releases:
            self._releases, self._review_at = releases, 0.0
            for link, client in self._clients.items():
                self._tell(link, client)
        if time.monotonic() >= self._review_at:
            self._send_models()
            self._count_new_rows()
            self._review_at = time.monotonic() + (IDLE_S if self.wanted else _REVIEW_EVERY_S)
        return for_job

    def _handle(self, event: Event) -> None:
        if event.message is None:
            if client := self._forget(event.link):
                logger.info("%s has disconnected.", client.name)
                self._remember_models(client)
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

    def _remember_models(self, departed: _Client) -> None:
        self._last_models.pop(departed.name, None)
        if not departed.is_edge:
            self._last_models[departed.name] = self._models_of(departed)
        if len(self._last_models) > MAX_STREAMS:
            del self._last_models[next(iter(self._last_models))]

    def _register(self, presence: pb.Presence, event: Event) -> None:
        check_greeting(presence, event.identity)
        fleet, client = read_fleet(presence), self._forget(event.link)
        if client is None or (client.name, client.is_edge) != (presence.name, presence.is_edge):
            client = _Client(presence.name, presence.is_edge)
            logger.info("%s is connected.", client.name)
        client.fleet, self._review_at = fleet, 0.0
        client.status = ModelStatus.read(presence.models) if presence.HasField("models") else None
        # The newer stream wins a name, since the older is usually one that the same device lost.
        if (older := self._link_of.get(client.name)) is not None:
            self._refuse(older, f"Another has connected as '{client.name}'. Choose a --name.")
        self._clients[event.link], self._link_of[client.name] = client, event.link
        self._next_fleet = self._next_fleet + client.fleet
        self._tell(event.link, client)

    def _forget(self, link: int) -> _Client | None:
        if client := self._clients.pop(link, None):
            del self._link_of[client.name]
            self._next_fleet, self._review_at = self._next_fleet - client.fleet, 0.0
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
        """Send a client its releases and the present call, if they are news to it."""
        if client.status and (releases := client.share_of(self._releases)) != client.releases:
            client.releases = releases
            self.send([(link, releases.encode())])
        call = self._call
        is_called = call is not None and client.is_eligible(call)
        if call and call.is_check:
            is_called &= client.name in self._called_to_check
        if is_called != client.was_called:
            client.was_called = is_called
            self.send([(link, encode_call(call if is_called else None))])

    def _send_models(self) -> None:
        """Send each client, once, the models that it asks for, if they are among its releases."""
        waiting = defaultdict[ModelId, list[int]](list)
        for link, client in self._clients.items():
            wanted = client.status.wanted if client.status else frozenset()
            client.sent &= wanted
            for model in (wanted - client.sent) & {each.model for each in client.releases}:
                waiting[model].append(link)
        for model in list(waiting):
            if (onnx := self._source.model(model)) is not None:
                trained = pb.TrainedModel(id=model.message(), onnx=onnx)
                message, links = (
                    pb.JoinResponse(model=trained).SerializeToString(),
                    waiting.pop(model),
                )
                self.send([(link, message) for link in links])
                for link in links:
                    self._clients[link].sent |= {model}
        self.wanted = frozenset(waiting)

    def _count_new_rows(self) -> None:
        ues = {
            c.name: c.status.new_rows for c in self._clients.values() if c.status and not c.is_edge
        }
        self._teams = self._reporters.teams(self._releases, ues, time.monotonic())
        new_rows = Counter({model: sum(map(len, teams)) for model, teams in self._teams.items()})
        for release in self._releases:
            new_rows[release.model] += sum(self._edges_with_new_rows(release.model).values())
        self.new_rows = +new_rows

    def _edges_with_new_rows(self, model: ModelId) -> dict[str, int]:
        return {
            each.name: each.status.new_rows[model].num_ues
            for each in self._clients.values()
            if each.is_edge and each.status and model in each.status.new_rows
        }
