"""The certificate authority (CA): its folder, and the device folders that it writes beside it.

ROOT/ca/     ca.key, ca.pem, revoked.pem, and issued/ with a copy of every certificate
ROOT/NAME/   ca.pem, cert.pem, key.pem, and for a server or an edge revoked.pem
"""

import ipaddress
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from fedbeam.errors import InputError, suggest
from fedbeam.files import make_private_folder, write_whole
from fedbeam.pki.credentials import (
    AUTHORITY,
    CERTIFICATE,
    KEY,
    REVOKED,
    SERVING_ROLES,
    CertificateInfo,
    Identity,
    read_pem,
)
from fedbeam.pki.revocation import SEEN, Revocations
from fedbeam.settings.certs import CA_FOLDER

logger = logging.getLogger(__name__)

_CA_KEY = "ca.key"
_PEM = serialization.Encoding.PEM
# A certificate is valid from a day before it is made, for devices whose clocks are behind.
_CLOCK_SKEW = timedelta(days=1)

PrivateKey = ec.EllipticCurvePrivateKey


@dataclass(frozen=True)
class Signer:
    """The CA's certificate and key, which sign devices' certificates and revocation lists."""

    certificate: x509.Certificate
    key: PrivateKey

    @classmethod
    def create(cls, days: float) -> Self:
        key = _new_key()
        # The number tells two CAs apart in error messages and in trust stores.
        subject = _subject(Identity(f"fedbeam CA {x509.random_serial_number() % 2**32:08x}", "ca"))
        draft = _draft(subject, subject, key.public_key(), _in_days(days), is_ca=True)
        return cls(draft.sign(key, hashes.SHA256()), key)

    def certify(
        self, identity: Identity, key: CertificatePublicKeyTypes, hosts: Sequence[str], days: float
    ) -> x509.Certificate:
        """Sign a device's key. Every role may act as a TLS client, to check a server's health."""
        until = min(_in_days(days), self.certificate.not_valid_after_utc)
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        uses += [ExtendedKeyUsageOID.SERVER_AUTH] * (identity.role in SERVING_ROLES)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        draft = (
            _draft(_subject(identity), self.certificate.subject, key, until, is_ca=False)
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
    """Issues, renews and revokes certificates. It needs no device's key. See `open_authority`."""

    def __init__(self, root: Path) -> None:
        self.root, self._own = root, root / CA_FOLDER
        try:
            key = serialization.load_pem_private_key(read_pem(self._own / _CA_KEY), None)
            if not isinstance(key, PrivateKey):
                raise TypeError("its key is of the wrong kind")
            self.signer = Signer(_load(self._own / AUTHORITY), key)
            # Certificates that were copied in by hand go first, so that later ones supersede them.
            records = sorted(self._own.glob("issued/*.pem"), key=lambda p: (p.stem.isdigit(), p))
            self._issued = [_load(path) for path in records]
        except (ValueError, TypeError) as error:
            raise InputError(f"The CA in {self._own} is damaged: {error}") from None
        if CertificateInfo.of(self.signer.certificate).expires_at < time.time():
            raise InputError(f"The CA in {self._own} has expired. Make one in another --dir.")
        self.holders = {
            holder.identity.name: holder for holder in map(CertificateInfo.of, self._issued)
        }
        """Each device's latest certificate."""
        self.revocations = self._read_revocations()

    def is_revoked(self, name: str) -> bool:
        return self.holders[name] in self.revocations

    def find(self, name: str) -> CertificateInfo:
        if name not in self.holders:
            raise InputError(f"{self.root} has no device '{name}'.{suggest(name, self.holders)}")
        return self.holders[name]

    def issue(self, names: Sequence[str], role: str, hosts: Sequence[str], days: float) -> None:
        """Make a folder with a new key for each name, which must be free or revoked."""
        for name in names:
            if name not in self.holders and (self.root / name).exists():
                raise InputError(f"{self.root / name} exists already. Choose another name.")
            if name in self.holders and not self.is_revoked(name):
                raise InputError(f"'{name}' has a certificate. Renew it, or revoke it first.")
        for name in names:
            write_whole(self.root / name / KEY, _key_pem(key := _new_key()))
            self._certify(Identity(name, role), key.public_key(), hosts, days)

    def renew(self, names: Sequence[str], hosts: Sequence[str] | None, days: float) -> None:
        """Certify the same keys again, so that no secret has to travel."""
        for name in names:
            role = self.find(name).identity.role
            if self.is_revoked(name):
                raise InputError(f"'{name}' is revoked. Run `fedbeam certs {role}` for a new key.")
            if hosts and role not in SERVING_ROLES:
                raise InputError(f"--hosts is for servers and edges, not for {role} '{name}'.")
        keys = {issued.serial_number: issued.public_key() for issued in self._issued}
        for holder in map(self.find, names):
            self._certify(holder.identity, keys[holder.serial], hosts or holder.hosts, days)

    def revoke(self, names: Sequence[str]) -> None:
        """Revoke every certificate and every key that these names have had."""
        banned, serials = {self.find(name).identity.name for name in names}, set[int]()
        for info in map(CertificateInfo.of, self._issued):
            if info.identity.name in banned:
                serials |= {info.serial, info.key_id}
        old = self.revocations
        pem = self.signer.sign_revocations(old.number + 1, old.serials | serials)
        self.revocations = Revocations.parse(pem, self.signer.certificate, REVOKED)
        for folder in self._folders_with_lists():
            write_whole(folder / REVOKED, pem)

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

    def _certify(
        self, identity: Identity, key: CertificatePublicKeyTypes, hosts: Sequence[str], days: float
    ) -> None:
        certificate = self.signer.certify(identity, key, hosts, days)
        folder, pem = self.root / identity.name, certificate.public_bytes(_PEM)
        # The record comes first: a certificate that the CA does not know cannot be revoked.
        records = (self._own / "issued" / f"{n:08}.pem" for n in itertools.count(len(self._issued)))
        write_whole(next(path for path in records if not path.exists()), pem)
        self._issued.append(certificate)
        self.holders[identity.name] = CertificateInfo.of(certificate)
        write_whole(folder / AUTHORITY, self.signer.certificate.public_bytes(_PEM))
        write_whole(folder / CERTIFICATE, pem)
        if identity.role in SERVING_ROLES:
            write_whole(folder / REVOKED, self.revocations.pem)


@contextmanager
def open_authority(root: Path, create_for_days: float | None = None) -> Iterator[Authority]:
    """Lock the CA for one command. With `create_for_days`, make it if there is none."""
    own = root / CA_FOLDER
    if create_for_days is None and not (own / _CA_KEY).exists():
        raise InputError(f"{root} holds no CA. Give its --dir, or run `fedbeam certs init`.")
    with ExitStack() as held:
        try:
            make_private_folder(root)
            make_private_folder(own)
            held.enter_context(FileLock(own / ".lock", mode=0o600))
        except OSError as error:
            raise InputError(f"{own} cannot hold a CA: {error.strerror}.") from None
        if create_for_days is not None and not (own / _CA_KEY).exists():
            _create(own, create_for_days)
        yield Authority(root)


def _create(own: Path, days: float) -> None:
    if (own / "issued").exists():
        raise InputError(f"{own} has issued certificates, but its {_CA_KEY} is gone. Put it back.")
    signer = Signer.create(days)
    write_whole(own / AUTHORITY, signer.certificate.public_bytes(_PEM))
    write_whole(own / REVOKED, signer.sign_revocations(0, ()))
    write_whole(own / _CA_KEY, _key_pem(signer.key))


def _load(path: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(read_pem(path))


def _key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _in_days(days: float) -> datetime:
    return datetime.now(UTC) + timedelta(days=days)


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
    until: datetime,
    is_ca: bool,
) -> x509.CertificateBuilder:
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
        .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
