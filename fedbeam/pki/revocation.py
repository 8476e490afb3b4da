"""The list of revoked certificates: an X.509 CRL, which only the CA can write."""

import logging
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from fedbeam.errors import FedbeamError, InputError
from fedbeam.files import write_whole
from fedbeam.pki.certificates import Signer
from fedbeam.pki.credentials import read_pem

logger = logging.getLogger(__name__)

MAX_LIST_BYTES = 16 << 20


@dataclass(frozen=True)
class Revocations:
    """Each list that the CA signs has a higher `number`, and holds all of the one before."""

    number: int
    serials: frozenset[int]
    pem: bytes

    @classmethod
    def sign(cls, signer: Signer, number: int, serials: Iterable[int]) -> Self:
        now, revoked = datetime.now(UTC), frozenset(serials)
        entries = [x509.RevokedCertificateBuilder(serial, now).build() for serial in revoked]
        crl = (
            x509.CertificateRevocationListBuilder(revoked_certificates=entries)
            .issuer_name(signer.certificate.subject)
            .last_update(now)
            .next_update(signer.certificate.not_valid_after_utc)
            .add_extension(x509.CRLNumber(number), critical=False)
            .sign(signer.key, hashes.SHA256())
        )
        return cls(number, revoked, crl.public_bytes(Encoding.PEM))

    @classmethod
    def verify(cls, pem: bytes, authority: x509.Certificate, source: object) -> Self:
        key = authority.public_key()
        with suppress(ValueError, x509.ExtensionNotFound, x509.InvalidVersion):
            crl = x509.load_pem_x509_crl(pem)
            if isinstance(key, ec.EllipticCurvePublicKey) and crl.is_signature_valid(key):
                number = crl.extensions.get_extension_for_class(x509.CRLNumber).value.crl_number
                return cls(number, frozenset(entry.serial_number for entry in crl), pem)
        raise InputError(f"{source} is not a revocation list signed by this CA.")

    @classmethod
    def read(cls, path: Path, authority: x509.Certificate) -> Self:
        return cls.verify(read_pem(path, MAX_LIST_BYTES), authority, path)


class RevocationStore:
    """A server's newest list, from its folder or its parent. It never goes back to an older one."""

    def __init__(self, path: Path, authority_pem: bytes) -> None:
        self._path, self._authority = path, x509.load_pem_x509_certificate(authority_pem)
        self._lock = threading.Lock()
        self._stamp = self._stamp_now()
        self.current = Revocations.read(path, self._authority)

    def refresh(self) -> None:
        """Take up a list that was copied into the folder."""
        if (stamp := self._stamp_now()) == self._stamp:
            return
        self._stamp = stamp
        try:
            found = Revocations.read(self._path, self._authority)
        except InputError as error:  # Perhaps half copied, so it is not written over.
            logger.warning("%s Keeping list %d.", error, self.current.number)
            return
        if found.number < self.current.number:
            logger.warning("%s is older than the list in use, which is put back.", self._path)
            self._store()
        self._take(found)

    def adopt(self, pem: bytes) -> None:
        """Take up and store the parent's list, if it is newer."""
        try:
            if self._take(Revocations.verify(pem, self._authority, "What the parent sent")):
                self._store()
        except InputError as error:
            logger.warning("%s", error)

    def _take(self, offered: Revocations) -> bool:
        with self._lock:
            if is_newer := offered.number > self.current.number:
                self.current = offered
                logger.info("Using revocation list %d.", offered.number)
            return is_newer

    def _store(self) -> None:
        try:
            with self._lock:
                write_whole(self._path, self.current.pem)
        except FedbeamError as error:
            logger.warning("%s The newest revocations hold only until this server stops.", error)

    def _stamp_now(self) -> tuple[int, ...]:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_ctime_ns
        return ()
