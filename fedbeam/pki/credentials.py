"""A device's --certs folder."""

import logging
import ssl
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fedbeam.errors import InputError, require_path

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """Who a certificate says is at the other end of a link."""

    name: str
    role: str


AUTHORITY, CERTIFICATE, KEY, REVOKED = "ca.pem", "cert.pem", "key.pem", "revoked.pem"
# OpenSSL's X509_V_ERR numbers.
NOT_YET_VALID, EXPIRED = 9, 10
_MAX_PEM_BYTES = 64 << 10


class Pems(NamedTuple):
    """In the order that `grpc.ssl_channel_credentials` takes them."""

    authority: bytes
    key: bytes
    certificate: bytes


@dataclass(frozen=True)
class Credentials:
    pems: Pems = field(repr=False)
    identity: Identity
    expires_at: float


class CertsFolder:
    """`current` is the last sound content of the folder. Any thread may `refresh` it."""

    def __init__(self, path: Path, roles: Sequence[str], name: str | None = None) -> None:
        self.path = require_path(path)
        self.current = self._verified(self._read())
        self._lock, self._complaint = threading.Lock(), ""
        own = self.current.identity
        if own.role not in roles:
            raise InputError(
                f"{path} is the folder of {own.role} '{own.name}', and this command needs one "
                f"made by `fedbeam certs {roles[0]}`."
            )
        if name not in (None, own.name):
            raise InputError(f"--name is '{name}', but the certificate names '{own.name}'.")
        if (path / KEY).stat().st_mode & 0o007:
            logger.warning("Every user of this machine can read %s: chmod 600 it.", path / KEY)

    @property
    def name(self) -> str:
        return self.current.identity.name

    def refresh(self) -> Credentials:
        """Take up a renewed certificate. A faulty one, perhaps half copied, is passed over."""
        with self._lock:
            try:
                if (pems := self._read()) != self.current.pems:
                    self._renew(self._verified(pems))
                if self.current.expires_at < time.time():
                    raise InputError(self._expired())
                self._complaint = ""
            except InputError as error:
                if str(error) != self._complaint:
                    logger.warning("%s", error)
                self._complaint = str(error)
            return self.current

    def context(self, protocol: int) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.load_verify_locations(self.path / AUTHORITY)
        # With no password given, OpenSSL would ask the terminal for one.
        context.load_cert_chain(self.path / CERTIFICATE, self.path / KEY, password="")
        return context

    def _renew(self, new: Credentials) -> None:
        old = self.current
        if (new.identity, new.pems.authority) != (old.identity, old.pems.authority):
            raise InputError(f"{self.path} holds another name, role or CA, which takes a restart.")
        self.current = new
        logger.info("Using the renewed certificate, valid until %s.", as_utc(new.expires_at))

    def _read(self) -> Pems:
        return Pems(*(read_pem(self.path / name) for name in (AUTHORITY, KEY, CERTIFICATE)))

    def _verified(self, pems: Pems) -> Credentials:
        try:
            facts = _shake_own_hand(*map(self.context, _BOTH_SIDES))
        except ssl.SSLCertVerificationError as error:
            raise InputError(self._why_invalid(error)) from None
        except OSError:
            raise InputError(
                f"{self.path} is damaged: {AUTHORITY} and {CERTIFICATE} must be PEM certificates, "
                f"and {KEY} the unencrypted key of {CERTIFICATE}."
            ) from None
        subject = dict(pair for part in facts["subject"] for pair in part)
        identity = Identity(
            subject.get("commonName", ""), subject.get("organizationalUnitName", "")
        )
        return Credentials(pems, identity, ssl.cert_time_to_seconds(facts["notAfter"]))

    def _why_invalid(self, error: ssl.SSLCertVerificationError) -> str:
        if error.verify_code == EXPIRED:
            return self._expired()
        if error.verify_code == NOT_YET_VALID:
            return f"{self.path / CERTIFICATE} is not valid yet: is this machine's clock right?"
        return f"{self.path / CERTIFICATE} is not from the CA beside it ({error.verify_message})."

    def _expired(self) -> str:
        return (
            f"{self.path / CERTIFICATE} has expired, if this machine's clock is right. Where the "
            f"CA is, run `fedbeam certs renew NAME`, and copy the new {CERTIFICATE} here."
        )


def read_pem(path: Path, max_bytes: int = _MAX_PEM_BYTES) -> bytes:
    try:
        if path.is_file() and path.stat().st_size <= max_bytes:
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    raise InputError(
        f"{path} is missing, or is no PEM file. --certs takes one device's folder, such as "
        "certs/NAME, as `fedbeam certs` wrote it."
    )


def as_utc(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(timestamp))


_BOTH_SIDES = (ssl.PROTOCOL_TLS_CLIENT, ssl.PROTOCOL_TLS_SERVER)


def _shake_own_hand(client: ssl.SSLContext, server: ssl.SSLContext) -> dict[str, Any]:
    """Return what a server reads from the client's certificate, after a handshake in memory.

    That is the standard library's only public way to check and parse a certificate, and
    `cryptography` would add a tenth to an agent's memory.
    """
    client.check_hostname = False
    client.verify_mode, server.verify_mode = ssl.CERT_NONE, ssl.CERT_REQUIRED
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
    for end in 3 * ends:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return dict(ends[1].getpeercert() or {})
