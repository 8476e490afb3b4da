"""The CA's folder, and the device folders that it writes beside itself.

ROOT/ca/     ca.key, ca.pem, revoked.pem, and issued/ with a copy of every certificate
ROOT/NAME/   ca.pem, cert.pem, key.pem, and for a server or an edge revoked.pem
"""

import fcntl
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

from fedbeam.errors import InputError, suggest
from fedbeam.files import write_whole
from fedbeam.pki.certificates import SERVING_ROLES, Holder, PrivateKey, Signer, new_key
from fedbeam.pki.credentials import AUTHORITY, CERTIFICATE, KEY, REVOKED, Identity, read_pem
from fedbeam.pki.revocation import Revocations
from fedbeam.settings.certs import CA_FOLDER

_CA_KEY = "ca.key"
_PEM = serialization.Encoding.PEM


class Authority:
    """Get one from `open_authority`. It needs no device's key, so those can be moved away."""

    def __init__(self, root: Path) -> None:
        self.root, self._own = root, root / CA_FOLDER
        try:
            key = serialization.load_pem_private_key(read_pem(self._own / _CA_KEY), None)
            if not isinstance(key, PrivateKey):
                raise TypeError("its key is of the wrong kind")
            self.signer = Signer(_load(self._own / AUTHORITY), key)
            self._issued = [_load(path) for path in sorted(self._own.glob("issued/*.pem"))]
        except (ValueError, TypeError) as error:
            raise InputError(f"The CA in {self._own} is damaged: {error}") from None
        if Holder.of(self.signer.certificate).expires_at < time.time():
            raise InputError(f"The CA in {self._own} has expired. Make one in another --dir.")
        self.revocations = Revocations.read(self._own / REVOKED, self.signer.certificate)
        self.holders = {holder.identity.name: holder for holder in map(Holder.of, self._issued)}
        """Each device's latest certificate."""

    def is_revoked(self, name: str) -> bool:
        return self.holders[name].serial in self.revocations.serials

    def find(self, name: str) -> Holder:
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
            write_whole(self.root / name / KEY, _key_pem(key := new_key()))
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
        """Revoke every certificate that these names have had."""
        doomed = {self.find(name).identity.name for name in names}
        serials = {h.serial for h in map(Holder.of, self._issued) if h.identity.name in doomed}
        old = self.revocations
        self.revocations = Revocations.sign(self.signer, old.number + 1, old.serials | serials)
        servers = [n for n, holder in self.holders.items() if holder.identity.role in SERVING_ROLES]
        for folder in (self._own, *(self.root / name for name in servers)):
            if folder.is_dir():
                write_whole(folder / REVOKED, self.revocations.pem)

    def _certify(
        self, identity: Identity, key: CertificatePublicKeyTypes, hosts: Sequence[str], days: float
    ) -> None:
        certificate = self.signer.certify(identity, key, hosts, days)
        folder, pem = self.root / identity.name, certificate.public_bytes(_PEM)
        # The record comes first: a certificate that the CA does not know cannot be revoked.
        records = (self._own / "issued" / f"{n:08}.pem" for n in itertools.count(len(self._issued)))
        write_whole(next(path for path in records if not path.exists()), pem)
        self._issued.append(certificate)
        self.holders[identity.name] = Holder.of(certificate)
        write_whole(folder / AUTHORITY, self.signer.certificate.public_bytes(_PEM))
        write_whole(folder / CERTIFICATE, pem)
        if identity.role in SERVING_ROLES:
            write_whole(folder / REVOKED, self.revocations.pem)


@contextmanager
def open_authority(root: Path, create_for_days: float | None = None) -> Iterator[Authority]:
    """Lock the CA, and keep what is written meanwhile private to this user."""
    own, umask = root / CA_FOLDER, os.umask(0o077)
    try:
        if create_for_days is None and not (own / _CA_KEY).exists():
            raise InputError(f"{root} holds no CA. Give its --dir, or run `fedbeam certs init`.")
        with _locked(own):
            if create_for_days is not None and not (own / _CA_KEY).exists():
                _create(own, create_for_days)
            yield Authority(root)
    finally:
        os.umask(umask)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"{folder} cannot hold a CA: {error.strerror}.") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _create(own: Path, days: float) -> None:
    if (own / "issued").exists():
        raise InputError(f"{own} has issued certificates, but its {_CA_KEY} is gone. Put it back.")
    signer = Signer.create(days)
    write_whole(own / AUTHORITY, signer.certificate.public_bytes(_PEM))
    write_whole(own / REVOKED, Revocations.sign(signer, 0, ()).pem)
    write_whole(own / _CA_KEY, _key_pem(signer.key))


def _load(path: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(read_pem(path))


def _key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
