"""A server's clients: who may join, what each has been asked, and what it has replied.

Sockets and simulations both pass through here, so both count the bytes that were really encoded.
"""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from google.protobuf.message import DecodeError

from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import check_fit, fits
from fedbeam.errors import DivergedError, InputError
from fedbeam.federation.incidents import IncidentLog
from fedbeam.federation.messages import ClientStats, Counts, Reply, Request
from fedbeam.federation.setup import SITE, Setup
from fedbeam.learning.downlink import HeldVersion, ModelVersion
from fedbeam.privacy.masks import Card
from fedbeam.settings.data import ArraySettings
from fedbeam.wire import serialization
from fedbeam.wire.serialization import check_greeting, read_shape
from fedbeam.wire.transport import Event, Transport
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

Clock = Callable[[], float]
"""Returns the time in seconds, on the scale of the transport's events."""

PONG_TIMEOUT_S = 5.0
RENEWAL_S = 10.0
"""A UE that reconnects to renew keeps its team for this long, however many rounds go by."""
_MAX_CARD_BYTES = 4096
_FLAG_MEANS = (
    "The model fits the rows there badly. The data may be wrong, or faulty updates may be harming "
    "the model."
)


@dataclass(eq=False, kw_only=True)
class Contributor:
    """Whoever gives replies that a server can read: a UE with no masks, a team or an edge.

    It is idle while nothing is `pending`. `step_s` is the time that its last update took, for each
    local step. Only a team has `members`.
    """

    name: str
    members: tuple[str, ...] = ()
    is_edge: bool = False
    stats: ClientStats = field(default_factory=ClientStats)
    pending: dict[int, "SentRequest"] = field(default_factory=dict)
    step_s: float = 0.0

    @property
    def names(self) -> tuple[str, ...]:
        return self.members or (self.name,)


@dataclass(eq=False, kw_only=True)
class ConnectedClient(Contributor):
    """A UE or an edge that has said hello.

    Attributes:
        is_ready: whether it has loaded the run's bundle. Until then it is asked for nothing.
        card: a UE's key for masks.
    """

    link: int
    hello: pb.Hello
    shape: DataShape
    is_ready: bool = False
    held: HeldVersion = field(default_factory=HeldVersion)
    card: Card | None = None

    @property
    def is_site(self) -> bool:
        return self.is_edge and SITE in self.hello.capabilities


@dataclass(eq=False)
class SentRequest:
    """A request to one client. `reply` stays None if the client leaves or sends nonsense.

    Attributes:
        has_left: whether the client's link closed before it replied.
        parts: for a team, the requests to its members.
        fault: what was wrong with those members' replies.
    """

    client: Contributor
    request: Request
    version: ModelVersion | None
    sent_at: float
    was_repeated: bool = False
    reply: Reply | None = None
    took_s: float = 0.0
    has_left: bool = False
    parts: list["SentRequest"] = field(default_factory=list)
    fault: str = ""

    @property
    def has_lost_a_part(self) -> bool:
        """Whether a member has left without replying, so that this sum can never be completed."""
        return any(part.has_left for part in self.parts)


class ClientManager:
    """Admits clients, sends them requests and matches their replies, over any transport.

    Args:
        conventions: of the antenna array, as far as the server's settings state them.
        on_change: called whenever UEs have come or gone.

    Attributes:
        shape: what the run's data is like. While it is None, UEs with any data may wait here.
        counts: since the start, including what the edges below have counted.
        num_ues: as in `stats`, but kept up to date, so that it can be read after every arrival.
        ue_names: of all the UEs that have ever been ready, here or at an edge below.
        departed: the names of those who were connected once, and are not now.
    """

    def __init__(
        self,
        transport: Transport,
        conventions: ArraySettings,
        clock: Clock,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self._transport, self._conventions, self._on_change = transport, conventions, on_change
        self.clock = clock
        self.shape: DataShape | None = None
        self.counts, self.incidents = Counts(), IncidentLog(clock)
        self.num_ues = 0
        self.ue_names: set[str] = set()
        self.departed: set[str] = set()
        self._expected_until: dict[str, float] = {}
        self.connected: dict[str, ConnectedClient] = {}
        self._by_link: dict[int, ConnectedClient] = {}
        # Newcomers whose name is taken, each with the time by which its holder must answer a ping.
        self._contenders: dict[str, tuple[ConnectedClient, float]] = {}
        self._setup: Setup | None = None
        self._request_ids = itertools.count(1)
        self._has_changed = False

    def ready(self) -> list[ConnectedClient]:
        """Return the clients that can be asked, in the order of their names."""
        return [client for _, client in sorted(self.connected.items()) if client.is_ready]

    def expected(self) -> set[str]:
        """Return those who have left just now, and only to come back with a new certificate."""
        now = self.clock()
        self._expected_until = {name: at for name, at in self._expected_until.items() if now < at}
        return set(self._expected_until)

    def stats(self) -> ClientStats:
        ready = [client.stats for client in self.connected.values() if client.is_ready]
        return ClientStats(
            self.num_ues,
            sum(each.num_rows for each in ready),
            sum(each.data_bytes for each in ready),
            sum(each.num_private for each in ready),
            max((each.epsilon for each in ready), default=0.0),
        )

    def commonest_shape(self, edge_weight: float) -> tuple[DataShape, float]:
        """Return the shape that fits the data of most connected UEs, and their number."""
        votes = defaultdict[DataShape, float](float)
        for client in self.connected.values():
            votes[client.shape] += edge_weight if client.is_edge else 1
        proposals = []
        for proposed in map(self._proposed_by, votes):
            fitting = [shape for shape in votes if fits(shape, proposed)]
            shape = replace(proposed, has_direction=any(each.has_direction for each in fitting))
            proposals.append((shape, sum(votes[each] for each in fitting)))
        shape, num_ues = max(proposals, key=lambda proposal: proposal[1])
        units = [c.shape.in_degrees for c in self.connected.values() if fits(c.shape, shape)]
        return replace(shape, in_degrees=2 * sum(units) > len(units)), num_ues

    def set_up(self, setup: Setup, shape: DataShape) -> None:
        """Send the run's bundle and settings to those who are here, and to those who come."""
        self._setup, self.shape, self.num_ues = setup, shape, 0
        for client in list(self.connected.values()):
            client.is_ready, client.held = False, HeldVersion()
            self._send_setup(client)

    def ask(
        self, version: ModelVersion | None, requests: Mapping[str, Request]
    ) -> list[SentRequest]:
        """Send requests by name, each with whatever brings the client's model to this version."""
        request_id, now = next(self._request_ids) if requests else 0, self.clock()
        sent = [
            SentRequest(self.connected[name], requests[name], version, now) for name in requests
        ]
        for each in sent:
            each.client.pending[request_id] = each
        self._send_requests(request_id, sent)
        return sent

    def poll(self, timeout_s: float) -> list[SentRequest]:
        """Wait until anything happens, and return the requests that have come to an end."""
        ended = [
            sent for event in self._transport.receive(timeout_s) for sent in self._handle(event)
        ]
        for name, (_, due) in list(self._contenders.items()):
            if self.clock() > due:
                ended += self._drop(
                    self.connected[name].link, "is silent, and another has its name"
                )
        if self._has_changed:
            self._has_changed = False
            self._on_change()
        return ended

    def stop_all(self, reason: str) -> None:
        """Tell every client that the run has failed."""
        for link in self._by_link:
            send_stop(self._transport, link, reason, is_refusal=False)

    def _send_requests(self, request_id: int, requests: list[SentRequest]) -> None:
        """Equal messages are encoded once, whatever the number of clients."""
        encoded: dict[tuple[int, HeldVersion], tuple[bytes, HeldVersion]] = {}
        messages = []
        for sent in requests:
            client, version = self.connected[sent.client.name], sent.version
            if (key := (id(sent.request), client.held)) not in encoded:
                delta, held = version.delta_from(client.held) if version else (None, client.held)
                encoded[key] = serialization.encode_request(request_id, sent.request, delta), held
            message, client.held = encoded[key]
            messages.append((client, message))
        self._send(messages)

    def _send(self, messages: list[tuple[ConnectedClient, bytes]]) -> None:
        for client, message in messages:
            if client.is_edge:
                self.counts.backhaul_down_bytes += len(message)
            else:
                self.counts.downlink_bytes += len(message)
        self._transport.send([(client.link, message) for client, message in messages])

    def _handle(self, event: Event) -> list[SentRequest]:
        if event.message is None:
            return self._drop(event.link, "has left")
        try:
            message = pb.JoinRequest.FromString(event.message)
            if client := self._by_link.get(event.link):
                self._count_received(client, event.message)
                return self._read(client, message, event)
            if not message.HasField("hello"):
                return self._drop(event.link, "sent no hello")
            self._greet(message.hello, event)
            return []
        except (DecodeError, TypeError, ValueError) as error:
            self._refuse(event.link, f"It sent a malformed message: {error}")
            return self._drop(event.link, "was refused")

    def _count_received(self, client: ConnectedClient, message: bytes | None) -> None:
        if client.is_edge:
            self.counts.backhaul_up_bytes += len(message or b"")
        else:
            self.counts.uplink_bytes += len(message or b"")

    def _greet(self, hello: pb.Hello, event: Event) -> None:
        """Admit or refuse a newcomer. If its name is taken, its holder must answer a ping."""
        try:
            check_greeting(hello, event.identity)
            shape = read_shape(hello.shape)
            client = ConnectedClient(
                name=hello.name, is_edge=hello.is_edge, link=event.link, hello=hello, shape=shape
            )
            self._check_data(client)
        except InputError as error:
            self._refuse(event.link, str(error))
            return
        self._count_received(client, event.message)
        if client.name in self._contenders:
            self._refuse(client.link, _name_is_taken(client.name))
        elif holder := self.connected.get(client.name):
            self._contenders[client.name] = client, self.clock() + PONG_TIMEOUT_S
            self._send([(holder, pb.JoinResponse(ping=pb.Ping()).SerializeToString())])
        else:
            self._admit(client)

    def _check_data(self, client: ConnectedClient) -> None:
        if client.is_edge and self.shape:  # It will refuse those of its own UEs that do not fit.
            client.shape = self.shape
        wanted = self.shape or self._proposed_by(client.shape)
        if wanted.kind == "channel":
            wanted.conventions.antenna_array(wanted.row_shape[-1])
        check_fit(client.shape, wanted, client.name, "this run")

    def _proposed_by(self, shape: DataShape) -> DataShape:
        """Return the run's shape if this data were to settle all that the server leaves open."""
        conventions = self.shape.conventions if self.shape else self._conventions
        return replace(shape, conventions=conventions.over(shape.conventions), has_direction=False)

    def _admit(self, client: ConnectedClient) -> None:
        self._by_link[client.link] = self.connected[client.name] = client
        self.departed.discard(client.name)
        self._send_setup(client)

    def _send_setup(self, client: ConnectedClient) -> None:
        if (setup := self._setup) is None:
            return
        try:
            self._check_data(client)
            message = setup.message_for(client.hello)
        except InputError as error:
            self._refuse(client.link, str(error))
            return
        client.hello.bundle_sha256 = setup.bundle_sha256  # A site's fitting need not send it again.
        self._send([(client, message)])

    def _read(
        self, client: ConnectedClient, message: pb.JoinRequest, event: Event
    ) -> list[SentRequest]:
        if contender := self._contenders.pop(client.name, None):
            self._refuse(contender[0].link, _name_is_taken(client.name))
        body = message.WhichOneof("body")
        if body == "divergence" and client.is_edge:
            raise DivergedError(message.divergence[:500])
        if body == "renewing":
            self._expected_until[client.name] = self.clock() + RENEWAL_S
            return self._drop(client.link, "is renewing its certificate")
        if body == "failure":
            logger.warning("%s has failed: %r", client.name, message.failure[:500])
            self.incidents.note("failed", [client.name], message.failure)
            return self._drop(client.link, "has left")
        if body == "ready" and not client.is_ready:
            self._note_ready(client, message.ready)
            self.incidents.clear("flagged", client.name)
        if message.doubts_data:
            logger.warning("%s has raised a flag. %s", client.name, _FLAG_MEANS)
            self.incidents.note("flagged", [client.name], _FLAG_MEANS)
        if client.is_ready and client.is_edge and message.HasField("edge_status"):
            status = serialization.read_status(message.edge_status)
            self._has_changed |= status.stats != client.stats
            self.num_ues += status.stats.num_ues - client.stats.num_ues
            client.stats = status.stats
            self.counts += status.counts
            self.ue_names |= status.ue_names
        if body in (None, "ready", "pong"):
            return []
        if (sent := client.pending.get(message.order_id)) is None:
            self.counts.num_rejected += 1  # It is a repeat, or belongs to an earlier stream.
            return []
        if body == "fetch" and not sent.was_repeated:
            logger.warning("%s's copy of the model differs; sending it whole.", client.name)
            client.held, sent.was_repeated = HeldVersion(), True
            self._send_requests(message.order_id, [sent])
            return []
        sent.reply = serialization.read_reply(message)
        sent.took_s = event.took_s or event.arrived_at - sent.sent_at
        return [client.pending.pop(message.order_id)]

    def _note_ready(self, client: ConnectedClient, ready: pb.Ready) -> None:
        if ready.card.ByteSize() > _MAX_CARD_BYTES:
            raise ValueError("its card is too large")
        client.card = serialization.read_card(ready.card)._replace(name=client.name)
        stats = serialization.read_stats(ready.census)
        as_one_ue = replace(stats, num_ues=1, num_private=min(1, stats.num_private))
        client.stats = stats if client.is_edge else as_one_ue
        client.is_ready = self._has_changed = True
        self.num_ues += client.stats.num_ues
        if not client.is_edge:
            self.ue_names.add(client.name)
        logger.info("%s has joined.", client.name)

    def _refuse(self, link: int, reason: str) -> None:
        logger.warning("Refused a client: %s", reason)
        self.counts.num_rejected += 1
        send_stop(self._transport, link, reason, is_refusal=True)

    def _drop(self, link: int, why: str) -> list[SentRequest]:
        """Close a link, and return its open requests. Whoever was waiting for its name gets it."""
        self._transport.send([(link, None)])
        self._contenders = {n: each for n, each in self._contenders.items() if each[0].link != link}
        if (client := self._by_link.pop(link, None)) is None:
            return []
        del self.connected[client.name]
        self.departed.add(client.name)
        if client.is_ready:
            logger.info("%s %s.", client.name, why)
            self.num_ues -= client.stats.num_ues
            self._has_changed = True
        if contender := self._contenders.pop(client.name, None):
            self._admit(contender[0])
        for sent in client.pending.values():
            sent.has_left = True
        return list(client.pending.values())


def send_stop(transport: Transport, link: int, reason: str, is_refusal: bool) -> None:
    stop = pb.JoinResponse(stop=pb.Stop(reason=reason, is_refusal=is_refusal))
    transport.send([(link, stop.SerializeToString()), (link, None)])


def _name_is_taken(name: str) -> str:
    return f"Another agent is connected under the name '{name}'. Choose one with --name."
