"""Revoked certificates. They are listed in X.509 CRLs, which only the CA can sign.

A revocation is never taken back, so lists are merged and not replaced. Their numbers decide
nothing: a CA that is restored from a backup signs a number for the second time.
"""

import logging
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from fedbeam.errors import FedbeamError, InputError
from fedbeam.files import write_whole
from fedbeam.pki.credentials import REVOKED, CertificateInfo, read_pem

logger = logging.getLogger(__name__)

SEEN = "revoked-seen.pem"
"""A server's own record of the lists that it has seen. Nobody copies another file over it."""
_MAX_LIST_BYTES = 16 << 20
_PEM_BLOCK = re.compile(rb"-----BEGIN X509 CRL-----[^-]*-----END X509 CRL-----")


@dataclass(frozen=True)
class Revocations:
    """One or more signed lists, each under the serial numbers that it revokes."""

    lists: Mapping[frozenset[int], bytes]
    number: int
    """The highest CRL number among them."""

    @classmethod
    def parse(cls, pem: bytes, authority: x509.Certificate, source: object) -> "Revocations":
        key, found = authority.public_key(), cls({}, 0)
        with suppress(ValueError, x509.ExtensionNotFound, x509.InvalidVersion):
            for block in _PEM_BLOCK.findall(pem):
                crl = x509.load_pem_x509_crl(block)
                if not (isinstance(key, ec.EllipticCurvePublicKey) and crl.is_signature_valid(key)):
                    raise ValueError("another CA's")
                number = crl.extensions.get_extension_for_class(x509.CRLNumber).value.crl_number
                found |= cls({frozenset(e.serial_number for e in crl): block + b"\n"}, number)
            if found.lists:
                return found
        raise InputError(f"{source} is not a revocation list signed by this CA.")

    @classmethod
    def read(cls, path: Path, authority: x509.Certificate) -> "Revocations":
        return cls.parse(read_pem(path, _MAX_LIST_BYTES), authority, path)

    @cached_property
    def serials(self) -> frozenset[int]:
        return frozenset().union(*self.lists)

    @cached_property
    def pem(self) -> bytes:
        return b"".join(self.lists.values())

    def __contains__(self, certificate: CertificateInfo) -> bool:
        return certificate.serial in self.serials or certificate.key_id in self.serials

    def __or__(self, other: "Revocations") -> "Revocations":
        """Return the lists of both, less those that a longer one covers."""
        both = {**self.lists, **other.lists}
        needed = {own: pem for own, pem in both.items() if not any(own < more for more in both)}
        return Revocations(needed, max(self.number, other.number))


class RevocationStore:
    """All that a device has ever seen revoked, in its folder or by word of its server."""

    def __init__(self, folder: Path, authority_pem: bytes, needs_list: bool = True) -> None:
        self._inbox, self._record = folder / REVOKED, folder / SEEN
        self._authority = x509.load_pem_x509_certificate(authority_pem)
        self._lock, self._stamp = threading.Lock(), self._stamp_now()
        self.current = Revocations({}, 0)
        if self._record.exists():
            self.current = Revocations.read(self._record, self._authority)
        if needs_list or self._inbox.exists():
            self._merge(Revocations.read(self._inbox, self._authority), self._inbox)

    def refresh(self) -> None:
        """Add a list that was copied into the folder."""
        if (stamp := self._stamp_now()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self._merge(Revocations.read(self._inbox, self._authority), self._inbox)
        except InputError as error:
            logger.warning("%s It is passed over; earlier revocations stay in force.", error)

    def adopt(self, pem: bytes) -> None:
        """Add the lists that this device's server has sent."""
        source = "The server's list"
        try:
            if self._merge(Revocations.parse(pem, self._authority, source), source):
                self._save(self._inbox)  # Or it would be reported as outdated at every start.
        except InputError as error:
            logger.warning("%s It is passed over.", error)

    def _merge(self, offered: Revocations, source: object) -> bool:
        """Return whether anything new is revoked."""
        with self._lock:
            known = self.current.serials
            if known - offered.serials:
                logger.warning(
                    "%s lacks earlier revocations, which stay in force. It is outdated, or the CA "
                    "was restored from a backup: then copy %s into the CA's own folder.",
                    source,
                    self._record,
                )
            if is_news := bool(offered.serials - known):
                self.current |= offered
                logger.info("Using revocation list %d.", offered.number)
                self._save(self._record)
            return is_news

    def _save(self, path: Path) -> None:
        try:
            write_whole(path, self.current.pem)
        except FedbeamError as error:
            logger.warning("%s A restart may forget the newest revocations.", error)

    def _stamp_now(self) -> tuple[int, ...]:
        with suppress(OSError):
            status = self._inbox.stat()
            return status.st_ino, status.st_size, status.st_ctime_ns
        return ()
