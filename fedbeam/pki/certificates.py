"""X.509 certificates. The subject's common name is a device's name, and its unit the role."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedbeam.pki.credentials import Identity

SERVING_ROLES = ("server", "edge")
# A certificate is valid from a day before it is made, for devices whose clocks are behind.
_CLOCK_SKEW = timedelta(days=1)

PrivateKey = ec.EllipticCurvePrivateKey


@dataclass(frozen=True)
class Holder:
    """What a certificate says of its holder."""

    identity: Identity
    hosts: tuple[str, ...]
    serial: int
    expires_at: float

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Self:
        subject = {attribute.oid: str(attribute.value) for attribute in certificate.subject}
        name, role = NameOID.COMMON_NAME, NameOID.ORGANIZATIONAL_UNIT_NAME
        hosts = [
            str(host.value)
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for host in extension.value
        ]
        return cls(
            Identity(subject.get(name, ""), subject.get(role, "")),
            tuple(hosts),
            certificate.serial_number,
            certificate.not_valid_after_utc.timestamp(),
        )


@dataclass(frozen=True)
class Signer:
    """A CA's certificate with its key."""

    certificate: x509.Certificate
    key: PrivateKey

    @classmethod
    def create(cls, days: float) -> Self:
        key = new_key()
        # The number tells two CAs apart in error messages and in trust stores.
        subject = _subject(Identity(f"fedbeam CA {x509.random_serial_number() % 2**32:08x}", "ca"))
        draft = _draft(subject, subject, key.public_key(), _in_days(days), is_ca=True)
        return cls(draft.sign(key, hashes.SHA256()), key)

    def certify(
        self, identity: Identity, key: CertificatePublicKeyTypes, hosts: Sequence[str], days: float
    ) -> x509.Certificate:
        """Only servers and edges may serve. All may dial: a server checks its own health."""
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


def new_key() -> PrivateKey:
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
