"""Who may join a server, and under which name."""

import hashlib
import logging
import time
from dataclasses import dataclass, field, replace

from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import check_fit
from fedbeam.errors import InputError
from fedbeam.learning.cohort import Counts, Member
from fedbeam.learning.versions import Held
from fedbeam.pki.credentials import Identity
from fedbeam.settings.antennas import ArraySettings
from fedbeam.wire.greeting import check_greeting, read_shape
from fedbeam.wire.transport import Transport
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

PONG_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class Offer:
    """What every member is set up with. Edges get more of the settings than UEs."""

    bundle: bytes
    ue_settings_json: str
    edge_settings_json: str
    split_rule: int
    bundle_sha256: bytes = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "bundle_sha256", hashlib.sha256(self.bundle).digest())


@dataclass(eq=False)
class Peer:
    """One link that has said hello. It is a `member` once it has loaded the bundle."""

    link: int
    hello: pb.Hello
    shape: DataShape
    member: Member | None = None
    held: Held = field(default_factory=Held)


class Roster:
    """Until `shape` is set, the first member to join decides what its data leaves open."""

    def __init__(self, transport: Transport, conventions: ArraySettings, counts: Counts) -> None:
        self._transport, self._conventions, self._counts = transport, conventions, counts
        self.shape: DataShape | None = None
        self.by_link: dict[int, Peer] = {}
        self.by_name: dict[str, Peer] = {}
        self.departed: set[str] = set()
        self._offer: Offer | None = None
        self._claims: dict[str, tuple[Peer, float]] = {}

    def send(self, messages: list[tuple[Peer, bytes]]) -> None:
        for peer, message in messages:
            if peer.hello.is_edge:
                self._counts.backhaul_down_bytes += len(message)
            else:
                self._counts.downlink_bytes += len(message)
        self._transport.send([(peer.link, message) for peer, message in messages])

    def count_received(self, peer: Peer, num_bytes: int) -> None:
        if peer.hello.is_edge:
            self._counts.backhaul_up_bytes += num_bytes
        else:
            self._counts.uplink_bytes += num_bytes

    def greet(self, link: int, hello: pb.Hello, identity: Identity | None) -> Peer | None:
        """Admit or refuse a newcomer. If its name is taken, the holder must show it is alive."""
        try:
            peer = Peer(link, hello, self._checked_shape(hello, identity))
        except InputError as error:
            self.refuse(link, str(error))
            return None
        if hello.name in self._claims:
            self.refuse(link, _name_taken(hello.name))
        elif holder := self.by_name.get(hello.name):
            self._claims[hello.name] = peer, time.monotonic() + PONG_TIMEOUT_S
            self.send([(holder, pb.JoinResponse(ping=pb.Ping()).SerializeToString())])
        else:
            self._admit(peer)
        return peer

    def offer(self, offer: Offer, shape: DataShape) -> None:
        """Set up those who are here and those to come."""
        self._offer, self.shape = offer, shape
        for peer in list(self.by_link.values()):
            peer.member, peer.held = None, Held()
            try:
                check_fit(peer.shape, shape, peer.hello.name, "this run")
                self._set_up(peer)
            except InputError as error:
                self.refuse(peer.link, str(error))

    def heard_from(self, peer: Peer) -> None:
        if claim := self._claims.pop(peer.hello.name, None):
            self.refuse(claim[0].link, _name_taken(peer.hello.name))

    def silent_holders(self) -> list[Peer]:
        now = time.monotonic()
        return [self.by_name[name] for name, (_, due) in self._claims.items() if now > due]

    def remove(self, link: int) -> Peer | None:
        """Forget a link. Whoever was waiting for its name gets it."""
        self._claims = {
            name: claim for name, claim in self._claims.items() if claim[0].link != link
        }
        if peer := self.by_link.pop(link, None):
            del self.by_name[peer.hello.name]
            self.departed.add(peer.hello.name)
            if claim := self._claims.pop(peer.hello.name, None):
                self._admit(claim[0])
        return peer

    def refuse(self, link: int, reason: str) -> None:
        logger.warning("Refused a member: %s", reason)
        self._counts.num_rejected += 1
        self.stop(link, reason, is_refusal=True)

    def stop(self, link: int, reason: str, is_refusal: bool = False) -> None:
        send_stop(self._transport, link, reason, is_refusal)

    def _checked_shape(self, hello: pb.Hello, identity: Identity | None) -> DataShape:
        check_greeting(hello, identity)
        shape = read_shape(hello.shape)
        agreed = self.shape or replace(
            shape, conventions=self._conventions.over(shape.conventions), has_direction=False
        )
        if shape.kind == "channel":
            agreed.conventions.antenna_array(agreed.row_shape[-1])
        check_fit(shape, agreed, hello.name, "this run")
        self.shape = agreed
        return shape

    def _admit(self, peer: Peer) -> None:
        self.by_link[peer.link] = self.by_name[peer.hello.name] = peer
        self.departed.discard(peer.hello.name)
        self._set_up(peer)

    def _set_up(self, peer: Peer) -> None:
        if offer := self._offer:
            setup = pb.Setup(
                bundle=b"" if peer.hello.bundle_sha256 == offer.bundle_sha256 else offer.bundle,
                bundle_sha256=offer.bundle_sha256,
                split_rule=offer.split_rule,
                settings_json=offer.edge_settings_json
                if peer.hello.is_edge
                else offer.ue_settings_json,
            )
            self.send([(peer, pb.JoinResponse(setup=setup).SerializeToString())])


def send_stop(transport: Transport, link: int, reason: str, is_refusal: bool) -> None:
    stop = pb.JoinResponse(stop=pb.Stop(reason=reason, is_refusal=is_refusal))
    transport.send([(link, stop.SerializeToString()), (link, None)])


def _name_taken(name: str) -> str:
    return f"Another agent is connected under the name '{name}'. Choose one with --name."
