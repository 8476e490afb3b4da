"""Decides which devices the CA certifies when they ask: newcomers by token, and others by key."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec

from fedbeam.errors import InputError
from fedbeam.pki.authority import locked, open_authority
from fedbeam.pki.credentials import SERVING_ROLES, CertificateInfo, Identity, as_utc, key_id
from fedbeam.pki.tokens import Grant

logger = logging.getLogger(__name__)

_UNREADABLE = ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion


class DeniedError(InputError):
    """A device may not have a certificate. The message is meant for that device's owner."""


class Registrar:
    """Answers devices' requests for the CA in `root`, while `fedbeam certs` may also change it."""

    def __init__(self, root: Path) -> None:
        with open_authority(root) as authority:
            self._authority, self.signer = authority, authority.signer

    def answer(self, signing_request: bytes, token: str, present: bytes) -> tuple[bytes, bytes]:
        """Return a device's certificate, and the revocation lists if it is a server or an edge.

        The request's signature proves that the device holds its key. So a device whose reply was
        lost asks again, and gets the same certificate although its token is spent.
        """
        key, authority = _proven_key(signing_request), self._authority
        with locked(authority.root):
            authority.refresh()
            self._recall(present, key)
            holder = self._certified(key, token)
            is_serving = holder.identity.role in SERVING_ROLES
            return authority.pem_of(holder), authority.revocations.pem if is_serving else b""

    def _certified(self, key: ec.EllipticCurvePublicKey, token: str) -> CertificateInfo:
        authority, own_id = self._authority, key_id(key)
        holder = next((each for each in authority.holders.values() if each.key_id == own_id), None)
        if own_id in authority.revocations.serials or (holder and holder in authority.revocations):
            raise DeniedError("Its key is revoked. Enrol into an empty folder, with a new token.")
        grant = authority.tokens.find(token) if token else None
        if holder and grant and holder.identity.name != grant.name:
            raise DeniedError(
                f"Its key belongs to '{holder.identity.name}', and the token is for "
                f"'{grant.name}'. Enrol into another folder."
            )
        if holder and time.time() < holder.expires_at:
            if grant:  # The CA has failed between certifying this key and spending its token.
                authority.tokens.spend(token)
            return self._renewed(holder, key)
        if grant:
            return self._enrolled(grant, token, key)
        if token:
            raise DeniedError("Its token is wrong, spent or expired. Ask for a new one.")
        if holder:
            raise DeniedError(
                "Its certificate has expired. Enrol with a new token, or run "
                f"`fedbeam certs renew {holder.identity.name}` where the CA is."
            )
        raise DeniedError("The CA has no certificate for its key, so it needs a token.")

    def _enrolled(
        self, grant: Grant, token: str, key: ec.EllipticCurvePublicKey
    ) -> CertificateInfo:
        if self._authority.is_valid(grant.name):
            raise DeniedError(f"Another key has been certified as '{grant.name}'.")
        new = self._authority.certify(
            Identity(grant.name, grant.role), key, grant.hosts, grant.days
        )
        # The token goes last, or a crash in between would leave the device with neither.
        self._authority.tokens.spend(token)
        logger.info("Enrolled %s '%s' until %s.", grant.role, grant.name, as_utc(new.expires_at))
        return new

    def _renewed(self, old: CertificateInfo, key: ec.EllipticCurvePublicKey) -> CertificateInfo:
        """Sign only what is due and can last longer, so that no device can fill the CA's disk."""
        if time.time() < old.renews_at or old.expires_at >= self.signer.expires_at:
            return old
        new = self._authority.certify(old.identity, key, old.hosts, old.lifetime_s / 86_400)
        self._authority.forget_expired(new)
        logger.info("Renewed '%s' until %s.", new.identity.name, as_utc(new.expires_at))
        return new

    def _recall(self, present: bytes, key: ec.EllipticCurvePublicKey) -> None:
        """Record a certificate that the CA has forgotten, as it does when it is restored."""
        with suppress(*_UNREADABLE):
            certificate = x509.load_pem_x509_certificate(present)
            certificate.verify_directly_issued_by(self.signer.certificate)
            shown = CertificateInfo.of(certificate)
            known = self._authority.holders.get(shown.identity.name)
            if shown.key_id == key_id(key) and (not known or known.issued_at < shown.issued_at):
                self._authority.record(certificate)


def _proven_key(signing_request: bytes) -> ec.EllipticCurvePublicKey:
    with suppress(*_UNREADABLE):
        request = x509.load_pem_x509_csr(signing_request)
        key = request.public_key()
        is_p256 = isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"
        if is_p256 and request.is_signature_valid:
            assert isinstance(key, ec.EllipticCurvePublicKey)
            return key
    raise DeniedError("Its request is no PKCS #10 request that is signed by a P-256 key.")
