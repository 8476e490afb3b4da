"""A device's --certs folder: the identity that it proves, and the renewal of its certificate.

`cryptography` is imported where it is used, so that a command without --certs never loads it.
"""

import hashlib
import logging
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from fedbeam.errors import InputError, require_path

if TYPE_CHECKING:
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
    from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

logger = logging.getLogger(__name__)

AUTHORITY, CERTIFICATE, KEY, REVOKED = "ca.pem", "cert.pem", "key.pem", "revoked.pem"
ENROLMENT = "enrolment.json"
SERVING_ROLES = ("server", "edge")
CLOCK_SKEW_S = 86_400
"""A certificate is valid from this long before it is made, for devices whose clocks are behind."""
_MAX_PEM_BYTES = 64 << 10


@dataclass(frozen=True)
class Identity:
    """A device's name and role: the common name and the unit in its certificate's subject."""

    name: str
    role: str


@dataclass(frozen=True)
class CertificateInfo:
    """What a certificate says of its holder.

    `key_id` is a hash of the public key, which a renewal keeps. It is short enough to be listed
    among revoked serial numbers, where it bans the certificates that a restored CA has forgotten
    or goes on to sign for that key.
    """

    identity: Identity
    hosts: tuple[str, ...]
    serial: int
    key_id: int
    issued_at: float
    expires_at: float

    @property
    def lifetime_s(self) -> float:
        return self.expires_at - self.issued_at

    @property
    def renews_at(self) -> float:
        """Renewal is due halfway, which leaves the other half for a device or a CA that is off."""
        return self.issued_at + self.lifetime_s / 2

    @classmethod
    def of(cls, certificate: "x509.Certificate") -> Self:
        from cryptography import x509

        subject = {part.rfc4514_attribute_name: str(part.value) for part in certificate.subject}
        hosts = [
            str(host.value)
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for host in extension.value
        ]
        return cls(
            Identity(subject.get("CN", ""), subject.get("OU", "")),
            tuple(hosts),
            certificate.serial_number,
            key_id(certificate.public_key()),
            certificate.not_valid_before_utc.timestamp() + CLOCK_SKEW_S,
            certificate.not_valid_after_utc.timestamp(),
        )

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        from cryptography import x509

        return cls.of(x509.load_pem_x509_certificate(pem))


class Pems(NamedTuple):
    """The files of a folder, in the order that `grpc.ssl_channel_credentials` takes them."""

    authority: bytes
    key: bytes
    certificate: bytes


@dataclass(frozen=True)
class Credentials:
    """A key and a certificate that belong together, with the CA that signed it."""

    pems: Pems = field(repr=False)
    identity: Identity
    expires_at: float


class CertsFolder:
    """Reads and checks a device's folder. `current` is the last valid content that it had."""

    def __init__(self, path: Path, roles: Sequence[str], name: str | None = None) -> None:
        self.path = require_path(path)
        self.current = verified(self._read(), path)
        self._lock, self._last_warning = threading.Lock(), ""
        own = self.current.identity
        if own.role not in roles:
            raise InputError(
                f"{path} is the folder of {own.role} '{own.name}', and this command needs one "
                f"made by `fedbeam certs {roles[0]}`."
            )
        if name not in (None, own.name):
            raise InputError(f"--name is '{name}', but the certificate names '{own.name}'.")
        if sys.platform != "win32" and (path / KEY).stat().st_mode & 0o007:
            logger.warning("Every user of this machine can read %s: chmod 600 it.", path / KEY)

    @property
    def name(self) -> str:
        return self.current.identity.name

    def refresh(self) -> Credentials:
        """Load a renewed certificate, from any thread. A faulty one is ignored with a warning."""
        with self._lock:
            try:
                if (pems := self._read()) != self.current.pems:
                    self._renew(verified(pems, self.path))
                _check_expiry(self.current.expires_at, self.path)
                self._last_warning = ""
            except InputError as error:
                if str(error) != self._last_warning:
                    logger.warning("%s", error)
                self._last_warning = str(error)
            return self.current

    def _renew(self, new: Credentials) -> None:
        old = self.current
        if (new.identity, new.pems.authority) != (old.identity, old.pems.authority):
            raise InputError(f"{self.path} holds another name, role or CA, which takes a restart.")
        self.current = new
        logger.info("Using the renewed certificate, valid until %s.", as_utc(new.expires_at))

    def _read(self) -> Pems:
        return Pems(*(read_pem(self.path / name) for name in (AUTHORITY, KEY, CERTIFICATE)))


def verified(pems: Pems, folder: Path) -> Credentials:
    """Check that these are a key, its valid certificate, and the CA that has signed it."""
    from cryptography import x509
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        authority = x509.load_pem_x509_certificate(pems.authority)
        certificate = x509.load_pem_x509_certificate(pems.certificate)
        info = CertificateInfo.of(certificate)
        if load_pem_private_key(pems.key, None).public_key() != certificate.public_key():
            raise ValueError("the key is another certificate's")
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise InputError(
            f"{folder} is damaged: {AUTHORITY} and {CERTIFICATE} must be PEM certificates, "
            f"and {KEY} the unencrypted key of {CERTIFICATE}."
        ) from None
    file = folder / CERTIFICATE
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        raise InputError(f"{file} is not from the CA beside it.") from None
    if time.time() < certificate.not_valid_before_utc.timestamp():
        raise InputError(f"{file} is not valid yet: is this machine's clock right?")
    _check_expiry(info.expires_at, folder)
    return Credentials(pems, info.identity, info.expires_at)


def _check_expiry(expires_at: float, folder: Path) -> None:
    if expires_at < time.time():
        raise InputError(
            f"{folder / CERTIFICATE} has expired, if this machine's clock is right. Where "
            f"the CA is, run `fedbeam certs renew NAME`. Then copy the new {CERTIFICATE} here, "
            "unless this device is enrolled and so fetches it."
        )


def held_certificate(folder: Path) -> CertificateInfo:
    """Return what a folder's certificate says, even if it has expired."""
    from cryptography import x509

    pem = read_pem(folder / CERTIFICATE)
    try:
        return CertificateInfo.from_pem(pem)
    except (ValueError, x509.InvalidVersion):
        raise InputError(f"{folder / CERTIFICATE} is damaged.") from None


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


def new_key() -> "EllipticCurvePrivateKey":
    from cryptography.hazmat.primitives.asymmetric import ec

    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: "EllipticCurvePrivateKey") -> bytes:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def key_id(key: "CertificatePublicKeyTypes") -> int:
    from cryptography import x509

    digest = x509.SubjectKeyIdentifier.from_public_key(key).digest
    return int.from_bytes(hashlib.sha256(digest).digest()[:19])


def fingerprint(certificate_pem: bytes) -> str:
    """Return the SHA-256 of a certificate, in hexadecimal."""
    import ssl

    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate_pem.decode())).hexdigest()


def as_utc(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(timestamp))
