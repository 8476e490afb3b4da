"""The certificate authority (CA): its folder, and the device folders that it writes beside it.

ROOT/ca/     ca.key, ca.pem, revoked.pem, tokens/, and issued/ with a copy of each certificate
ROOT/NAME/   ca.pem, cert.pem, key.pem, and for a server or an edge revoked.pem
"""

import ipaddress
import itertools
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from fedbeam.errors import InputError, suggest
from fedbeam.files import can_name_files, make_private_folder, write_whole
from fedbeam.pki.credentials import (
    AUTHORITY,
    CERTIFICATE,
    CLOCK_SKEW_S,
    KEY,
    REVOKED,
    SERVING_ROLES,
    CertificateInfo,
    Identity,
    key_pem,
    new_key,
    read_pem,
)
from fedbeam.pki.revocation import SEEN, Revocations
from fedbeam.pki.tokens import Grant, TokenStore
from fedbeam.settings.certs import CA_FOLDER

logger = logging.getLogger(__name__)

_CA_KEY = "ca.key"
_PEM = serialization.Encoding.PEM

PrivateKey = ec.EllipticCurvePrivateKey


@dataclass(frozen=True)
class Signer:
    """The CA's certificate and key, which sign devices' certificates and revocation lists."""

    certificate: x509.Certificate
    key: PrivateKey

    @classmethod
    def create(cls, days: float) -> Self:
        key = new_key()
        # The number tells two CAs apart in error messages and in trust stores.
        subject = _subject(Identity(f"fedbeam CA {x509.random_serial_number() % 2**32:08x}", "ca"))
        draft = _draft(subject, subject, key.public_key(), days, math.inf, is_ca=True)
        return cls(draft.sign(key, hashes.SHA256()), key)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def expires_at(self) -> float:
        return self.certificate.not_valid_after_utc.timestamp()

    def certify(
        self, identity: Identity, key: CertificatePublicKeyTypes, hosts: Sequence[str], days: float
    ) -> x509.Certificate:
        """Sign a device's key. Every role may act as a TLS client, to check a server's health."""
        subject, latest = _subject(identity), self.expires_at
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        uses += [ExtendedKeyUsageOID.SERVER_AUTH] * (identity.role in SERVING_ROLES)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        draft = (
            _draft(subject, self.certificate.subject, key, days, latest, is_ca=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(issuer, critical=False)
        )
        if hosts:
            names = x509.SubjectAlternativeName(map(_host_name, hosts))
            draft = draft.add_extension(names, critical=False)
        return draft.sign(self.key, hashes.SHA256())

    def sign_revocations(self, number: int, serials: Iterable[int]) -> bytes:
        now = datetime.now(UTC)
        entries = [x509.RevokedCertificateBuilder(serial, now).build() for serial in serials]
        return (
            x509.CertificateRevocationListBuilder(revoked_certificates=entries)
            .issuer_name(self.certificate.subject)
            .last_update(now)
            .next_update(self.certificate.not_valid_after_utc)
            .add_extension(x509.CRLNumber(number), critical=False)
            .sign(self.key, hashes.SHA256())
            .public_bytes(_PEM)
        )


class Authority:
    """Issues, renews and revokes certificates. It needs no device's key. See `open_authority`.

    Attributes:
        holders: each device's latest certificate, by name.
    """

    def __init__(self, root: Path) -> None:
        self.root, self._own = root, root / CA_FOLDER
        try:
            key = serialization.load_pem_private_key(read_pem(self._own / _CA_KEY), None)
            if not isinstance(key, PrivateKey):
                raise TypeError("its key is of the wrong kind")
            self.signer = Signer(_load(self._own / AUTHORITY), key)
        except (ValueError, TypeError) as error:
            raise InputError(f"The CA in {self._own} is damaged: {error}") from None
        self.tokens, self._issued = TokenStore(self._own / "tokens"), self._own / "issued"
        self.holders: dict[str, CertificateInfo] = {}
        self._records: dict[str, CertificateInfo] = {}
        """What each file in issued/ says, by the file's name."""
        self._last_number = -1
        self.refresh()

    def refresh(self) -> None:
        """Read what other commands have signed or revoked since the CA was last locked."""
        if self.signer.expires_at < time.time():
            raise InputError(f"The CA in {self._own} has expired. Make one in another --dir.")
        files = set(os.listdir(self._issued) if self._issued.exists() else ())  # noqa: PTH208
        unread = (self._issued / name for name in files - self._records.keys())
        # Certificates that were copied in by hand go first, so that later ones supersede them.
        for path in sorted(unread, key=lambda path: (path.stem.isdecimal(), path)):
            if path.suffix == ".pem":
                try:
                    self._note(path, _load(path))
                except ValueError as error:
                    raise InputError(f"The CA in {self._own} is damaged: {error}") from None
        self.revocations = self._read_revocations()

    def is_revoked(self, name: str) -> bool:
        return self.holders[name] in self.revocations

    def is_valid(self, name: str) -> bool:
        """Return whether this name has a certificate that is neither expired nor revoked."""
        holder = self.holders.get(name)
        return bool(holder and time.time() < holder.expires_at and not self.is_revoked(name))

    def find(self, name: str) -> CertificateInfo:
        if name not in self.holders:
            raise InputError(f"{self.root} has no device '{name}'.{suggest(name, self.holders)}")
        return self.holders[name]

    def pem_of(self, holder: CertificateInfo) -> bytes:
        newest_first = reversed(self._records.items())
        return read_pem(self._issued / next(n for n, i in newest_first if i is holder))

    def issue(self, names: Sequence[str], role: str, hosts: Sequence[str], days: float) -> None:
        """Make a folder with a new key for each name, which must be free, expired or revoked."""
        self._require_free(names)
        for name in names:
            write_whole(self.root / name / KEY, key_pem(key := new_key()))
            self._write_folder(self.certify(Identity(name, role), key.public_key(), hosts, days))

    def grant(self, grants: Sequence[Grant]) -> list[str]:
        """Return a token for each grant. It takes the place of any earlier token of that name."""
        self._require_free(names := [grant.name for grant in grants])
        self.tokens.withdraw(set(names))
        return [self.tokens.add(grant) for grant in grants]

    def renew(self, names: Sequence[str], hosts: Sequence[str] | None, days: float) -> None:
        """Certify the same keys again, so that no secret has to travel."""
        for name in names:
            role = self.find(name).identity.role
            if self.is_revoked(name):
                raise InputError(f"'{name}' is revoked. Run `fedbeam certs {role}` for a new key.")
            if hosts and role not in SERVING_ROLES:
                raise InputError(f"--hosts is for servers and edges, not for {role} '{name}'.")
        for old in map(self.find, names):
            key = x509.load_pem_x509_certificate(self.pem_of(old)).public_key()
            self._write_folder(self.certify(old.identity, key, hosts or old.hosts, days))

    def revoke(self, names: Sequence[str]) -> None:
        """Revoke every certificate, every key and any token that these names have had."""
        waiting = {grant.name for grant in self.tokens.waiting()}
        banned = {name for name in names if name in waiting or self.find(name)}
        self.tokens.withdraw(banned)
        serials = set[int]()
        for info in self._records.values():
            if info.identity.name in banned:
                serials |= {info.serial, info.key_id}
        old = self.revocations
        pem = self.signer.sign_revocations(old.number + 1, old.serials | serials)
        self.revocations = Revocations.parse(pem, self.signer.certificate, REVOKED)
        for folder in self._folders_with_lists():
            write_whole(folder / REVOKED, pem)

    def certify(
        self, identity: Identity, key: CertificatePublicKeyTypes, hosts: Sequence[str], days: float
    ) -> CertificateInfo:
        return self.record(self.signer.certify(identity, key, hosts, days))

    def record(self, certificate: x509.Certificate) -> CertificateInfo:
        """Keep a copy before a certificate is handed out, or it could not be revoked."""
        path = self._issued / f"{self._last_number + 1:08}.pem"
        write_whole(path, certificate.public_bytes(_PEM))
        return self._note(path, certificate)

    def forget_expired(self, latest: CertificateInfo) -> None:
        """Delete the copies of a key's expired certificates, so that renewals do not add up."""
        for name, info in list(self._records.items()):
            if (
                info.key_id == latest.key_id
                and info is not latest
                and info.expires_at < time.time()
            ):
                (self._issued / name).unlink(missing_ok=True)
                del self._records[name]

    def _note(self, path: Path, certificate: x509.Certificate) -> CertificateInfo:
        info = CertificateInfo.of(certificate)
        self._records[path.name] = self.holders[info.identity.name] = info
        if path.stem.isdecimal():
            self._last_number = max(self._last_number, int(path.stem))
        return info

    def _require_free(self, names: Sequence[str]) -> None:
        if not can_name_files({*self.holders, *names}):
            raise InputError(
                "On this system a name must suit a folder, and differ from the other devices' "
                "names by more than letter case."
            )
        for name in names:
            if name not in self.holders and (self.root / name).exists():
                raise InputError(f"{self.root / name} exists already. Choose another name.")
            if self.is_valid(name):
                raise InputError(f"'{name}' has a certificate. Renew it, or revoke it first.")

    def _folders_with_lists(self) -> list[Path]:
        servers = [n for n, holder in self.holders.items() if holder.identity.role in SERVING_ROLES]
        return [self.root / name for name in (CA_FOLDER, *servers) if (self.root / name).is_dir()]

    def _read_revocations(self) -> Revocations:
        """Merge every list within reach: after a restore, servers know more than the CA."""
        known = Revocations.read(self._own / REVOKED, self.signer.certificate)
        for folder, name in itertools.product(self._folders_with_lists(), (REVOKED, SEEN)):
            try:
                if (folder / name).exists():
                    known |= Revocations.read(folder / name, self.signer.certificate)
            except InputError as error:
                logger.warning("%s It is passed over.", error)
        return known

    def _write_folder(self, holder: CertificateInfo) -> None:
        folder = self.root / holder.identity.name
        write_whole(folder / AUTHORITY, self.signer.pem)
        write_whole(folder / CERTIFICATE, self.pem_of(holder))
        if holder.identity.role in SERVING_ROLES:
            write_whole(folder / REVOKED, self.revocations.pem)


@contextmanager
def open_authority(root: Path, create_for_days: float | None = None) -> Iterator[Authority]:
    """Lock the CA for one command. With `create_for_days`, make it if there is none."""
    own = root / CA_FOLDER
    if create_for_days is None and not (own / _CA_KEY).exists():
        raise InputError(f"{root} holds no CA. Give its --dir, or run `fedbeam certs init`.")
    with locked(root):
        if create_for_days is not None and not (own / _CA_KEY).exists():
            _create(own, create_for_days)
        yield Authority(root)


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Wait until no other process is working on the CA, and keep them out."""
    own = root / CA_FOLDER
    with ExitStack() as held:
        try:
            make_private_folder(own)
            held.enter_context(FileLock(own / ".lock", mode=0o600))
        except OSError as error:
            raise InputError(f"{own} cannot hold a CA: {error.strerror}.") from None
        yield


def _create(own: Path, days: float) -> None:
    if (own / "issued").exists():
        raise InputError(f"{own} has issued certificates, but its {_CA_KEY} is gone. Put it back.")
    signer = Signer.create(days)
    write_whole(own / AUTHORITY, signer.pem)
    write_whole(own / REVOKED, signer.sign_revocations(0, ()))
    write_whole(own / _CA_KEY, key_pem(signer.key))


def _load(path: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(read_pem(path))


def _subject(identity: Identity) -> x509.Name:
    role = x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, identity.role)
    return x509.Name([role, x509.NameAttribute(NameOID.COMMON_NAME, identity.name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    subject: x509.Name,
    issuer: x509.Name,
    key: CertificatePublicKeyTypes,
    days: float,
    latest: float,
    is_ca: bool,
) -> x509.CertificateBuilder:
    now = int(time.time())  # Certificates hold whole seconds, and renewals keep the lifetime.
    until = min(now + round(days * 86_400), latest)
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(now - CLOCK_SKEW_S, UTC))
        .not_valid_after(datetime.fromtimestamp(until, UTC))
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
