"""Decides who may join a server and who may operate it.

With --certs, that goes by the role in a certificate. Without, only the server's own user may.
"""

import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import grpc

from fedbeam.errors import FedbeamError, InputError
from fedbeam.pki.credentials import CertificateInfo, CertsFolder, Credentials, Identity
from fedbeam.settings.network import LOCAL_SUBMITTER, Address
from fedbeam.wire import loopback
from fedbeam.wire.grpc_client import require_loopback
from fedbeam.wire.limits import MAX_STREAMS_PER_DEVICE
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
T = TypeVar("T")
_MEMBER_ROLES = ("ue", "edge")


class Refusal(NamedTuple):
    """The status that ends a call. A client gives up on PERMISSION_DENIED, and else dials again."""

    code: grpc.StatusCode
    reason: str


class NotAllowedError(FedbeamError):
    """An operator has asked for what only another operator may have."""


class OwnerAuth:
    """Admits the processes of the user who runs the server, on loopback."""

    def bind(self, server: grpc.aio.Server, address: Address) -> int:
        require_loopback(address, "server", "cloud", listen=address)
        loopback.require_known_users()
        port = server.add_insecure_port(str(address))
        self._addresses = Address(address.host, port).numeric_loopbacks
        return port

    def member(self, link: int, context: Context) -> Refusal | None:
        peer = Address.parse(unquote(context.peer()).partition(":")[2])  # After ipv4: or ipv6:
        own = self._addresses[-1 if ":" in peer.host else 0]
        if (caller := loopback.other_end(own, peer)) is None:
            return Refusal(grpc.StatusCode.UNAVAILABLE, "the caller is no open socket of this user")
        if not caller.is_ours:
            reason = f"without --certs a server admits only its own user, not user {caller.uid}"
            return _refuse(grpc.StatusCode.PERMISSION_DENIED, reason)
        return None

    def operator(self, context: Context) -> Identity | Refusal:
        return self.member(0, context) or Identity(LOCAL_SUBMITTER, "operator")

    def edge(self, context: Context) -> Refusal | None:
        return self.member(0, context)


class TlsAuth:
    """Admits by certificate. TLS checks the CA's signature, and this the role and revocation."""

    def __init__(self, certs: CertsFolder) -> None:
        from fedbeam.pki.revocation import RevocationStore  # It loads cryptography.

        self.certs, self._served = certs, certs.current
        self.revocations = RevocationStore(certs.path, certs.current.pems.authority)
        self._authority = CertificateInfo.from_pem(certs.current.pems.authority)
        self.on_refusal: Callable[[str, str], None] = lambda name, reason: None
        """Is told of each UE or edge whose certificate is no longer valid."""
        self._members: dict[int, CertificateInfo] = {}
        self._num_streams: Counter[Identity] = Counter()
        self._num_serials_sent: dict[int, int] = {}
        """For each edge's link. The revoked serials only grow, so their number is a version."""

    def bind(self, server: grpc.aio.Server, address: Address) -> int:
        credentials = grpc.dynamic_ssl_server_credentials(
            _configuration(self._served),
            self._renewed,  # type: ignore[arg-type]  # The stubs forget that None means unchanged.
            require_client_authentication=True,
        )
        return server.add_secure_port(str(address), credentials)

    def member(self, link: int, context: Context) -> Identity | Refusal:
        """Check a stream that wants to join, and keep track of it until `release`."""
        certificate = self._certificate(context)
        who = certificate.identity
        if who.role not in _MEMBER_ROLES:
            reason = f"only UEs and edges may join, and '{who.name}' has the role {who.role}"
            return _refuse(grpc.StatusCode.PERMISSION_DENIED, reason)
        if refusal := self._check_valid(certificate):
            return refusal
        if self._num_streams[who] >= MAX_STREAMS_PER_DEVICE:
            reason = f"'{who.name}' has {MAX_STREAMS_PER_DEVICE} streams open already"
            return _refuse(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
        self._members[link] = certificate
        self._num_streams[who] += 1
        if who.role == "edge":
            self._num_serials_sent[link] = 0
        return who

    def operator(self, context: Context) -> Identity | Refusal:
        return self._in_role("operator", context)

    def edge(self, context: Context) -> Identity | Refusal:
        return self._in_role("edge", context)

    def release(self, link: int) -> None:
        self._num_serials_sent.pop(link, None)
        if certificate := self._members.pop(link, None):
            self._num_streams[certificate.identity] -= 1

    def lapsed_links(self) -> dict[int, Refusal]:
        """Read the folder again, and return the links whose certificates are no longer valid."""
        self.certs.refresh()
        self.revocations.refresh()
        verdicts = {link: self._check_valid(each) for link, each in self._members.items()}
        return {link: refusal for link, refusal in verdicts.items() if refusal}

    def revocations_to_send(self) -> list[tuple[int, bytes]]:
        """Return a message with the revocation lists for each edge that lacks any."""
        current, sent = self.revocations.current, self._num_serials_sent
        behind = [link for link, number in sent.items() if number < len(current.serials)]
        sent |= dict.fromkeys(behind, len(current.serials))
        message = pb.JoinResponse(revocations=current.pem).SerializeToString() if behind else b""
        return [(link, message) for link in behind]

    def revocation_lists(self) -> bytes:
        return self.revocations.current.pem

    def expiries(self) -> dict[str, float]:
        """Return when certificates expire: this server's, the CA's, and the first member's."""
        own = {"own": self.certs.current.expires_at, "ca": self._authority.expires_at}
        members = [certificate.expires_at for certificate in list(self._members.values())]
        return own | ({"member": min(members)} if members else {})

    def _in_role(self, role: str, context: Context) -> Identity | Refusal:
        certificate = self._certificate(context)
        if (who := certificate.identity).role != role:
            reason = f"only {role}s may make this call, and '{who.name}' has the role {who.role}"
            return _refuse(grpc.StatusCode.PERMISSION_DENIED, reason)
        return self._check_valid(certificate) or who

    def _certificate(self, context: Context) -> CertificateInfo:
        self.revocations.refresh()
        (pem,) = context.auth_context()["x509_pem_cert"]
        return CertificateInfo.from_pem(pem)

    def _check_valid(self, certificate: CertificateInfo) -> Refusal | None:
        if certificate in self.revocations.current:
            code, state = grpc.StatusCode.PERMISSION_DENIED, "is revoked"
        elif certificate.expires_at < time.time():
            code, state = grpc.StatusCode.UNAUTHENTICATED, "has expired"
        else:
            return None
        if (who := certificate.identity).role in _MEMBER_ROLES:
            self.on_refusal(who.name, f"Its certificate {state}.")
        return _refuse(code, f"the certificate of '{who.name}' {state}")

    def _renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """Return this server's certificate if it has changed. gRPC asks before each handshake."""
        before, self._served = self._served, self.certs.refresh()
        return None if self._served is before else _configuration(self._served)


Auth = OwnerAuth | TlsAuth


async def require(verdict: T | Refusal, context: Context) -> T:
    """Return a verdict, unless it is a refusal. That ends the call."""
    if isinstance(verdict, Refusal):
        await context.abort(*verdict)
    return verdict


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    """End a call that fails with the status from which `Operator` makes the same error again."""
    try:
        yield
    except NotAllowedError as error:
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
    except InputError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])
    except (FedbeamError, OSError) as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:2000])


def _refuse(code: grpc.StatusCode, reason: str) -> Refusal:
    logger.warning("Closed a stream: %s.", reason)
    return Refusal(code, reason)


def _configuration(credentials: Credentials) -> grpc.ServerCertificateConfiguration:
    authority, key, certificate = credentials.pems
    return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)
