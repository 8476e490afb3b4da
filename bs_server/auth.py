"""A server's side of mutual TLS: its own certificate, and which holders it lets in."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping

import grpc
from cryptography import x509

from bs_server.transport import Refusal
from fedbeam.pki.certificates import Holder
from fedbeam.pki.credentials import REVOKED, CertsFolder, Credentials, Identity
from fedbeam.pki.revocation import RevocationStore
from fedbeam.wire.limits import MAX_STREAMS_PER_DEVICE
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

_MEMBER_ROLES = ("ue", "edge")


class Gate:
    """TLS has checked the CA's signature. This checks the rest, for as long as a stream is open."""

    def __init__(self, certs: CertsFolder) -> None:
        self.certs = certs
        authority = certs.current.pems.authority
        self.revocations = RevocationStore(certs.path / REVOKED, authority)
        self._authority = Holder.of(x509.load_pem_x509_certificate(authority))
        self._served = certs.current
        self._holders: dict[int, Holder] = {}
        self._num_streams: Counter[Identity] = Counter()
        self._list_told: dict[int, int] = {}

    def server_credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(
            _configuration(self._served),
            self._renewed,  # type: ignore[arg-type]  # The stubs forget that None means unchanged.
            require_client_authentication=True,
        )

    def admit(self, link: int, auth_context: Mapping[str, Iterable[bytes]]) -> Identity | Refusal:
        holder = self._holder(auth_context)
        who = holder.identity
        if who.role not in _MEMBER_ROLES:
            reason = f"only UEs and edges may join, and '{who.name}' has the role {who.role}"
            return _refuse(grpc.StatusCode.PERMISSION_DENIED, reason)
        if refusal := self._objection(holder):
            return refusal
        if self._num_streams[who] >= MAX_STREAMS_PER_DEVICE:
            reason = f"'{who.name}' has {MAX_STREAMS_PER_DEVICE} streams open already"
            return _refuse(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
        self._holders[link] = holder
        self._num_streams[who] += 1
        if who.role == "edge":
            self._list_told[link] = 0
        return who

    def operator(self, auth_context: Mapping[str, Iterable[bytes]]) -> Identity | Refusal:
        holder = self._holder(auth_context)
        if (who := holder.identity).role != "operator":
            reason = f"only operators may use jobs, and '{who.name}' has the role {who.role}"
            return _refuse(grpc.StatusCode.PERMISSION_DENIED, reason)
        return self._objection(holder) or who

    def release(self, link: int) -> None:
        self._list_told.pop(link, None)
        if holder := self._holders.pop(link, None):
            self._num_streams[holder.identity] -= 1

    def review(self) -> dict[int, Refusal]:
        """Look at the folder and the clock again. Return the links that must now be closed."""
        self.certs.refresh()
        self.revocations.refresh()
        return {n: no for n, holder in self._holders.items() if (no := self._objection(holder))}

    def news(self) -> list[tuple[int, bytes]]:
        """Return the revocation list for each edge that has not been sent it."""
        current = self.revocations.current
        behind = [link for link, number in self._list_told.items() if number < current.number]
        self._list_told |= dict.fromkeys(behind, current.number)
        message = pb.JoinResponse(revocations=current.pem).SerializeToString() if behind else b""
        return [(link, message) for link in behind]

    def expiries(self) -> dict[str, float]:
        """Return when certificates expire: this server's, the CA's, and the first member's."""
        own = {"own": self.certs.current.expires_at, "ca": self._authority.expires_at}
        members = [holder.expires_at for holder in list(self._holders.values())]
        return own | ({"member": min(members)} if members else {})

    def _holder(self, auth_context: Mapping[str, Iterable[bytes]]) -> Holder:
        self.revocations.refresh()
        (pem,) = auth_context["x509_pem_cert"]
        return Holder.of(x509.load_pem_x509_certificate(pem))

    def _objection(self, holder: Holder) -> Refusal | None:
        if holder.serial in self.revocations.current.serials:
            code, state = grpc.StatusCode.PERMISSION_DENIED, "is revoked"
        elif holder.expires_at < time.time():
            code, state = grpc.StatusCode.UNAUTHENTICATED, "has expired"
        else:
            return None
        return _refuse(code, f"the certificate of '{holder.identity.name}' {state}")

    def _renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake."""
        before, self._served = self._served, self.certs.refresh()
        return None if self._served is before else _configuration(self._served)


def _refuse(code: grpc.StatusCode, reason: str) -> Refusal:
    logger.warning("Closed a stream: %s.", reason)
    return Refusal(code, reason)


def _configuration(credentials: Credentials) -> grpc.ServerCertificateConfiguration:
    authority, key, certificate = credentials.pems
    return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)
