"""Signed cards, by which a UE knows that its teammates' keys are not the server's own."""

import time
from collections.abc import Sequence
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from fedbeam.pki.credentials import CertificateInfo, CertsFolder, Identity
from fedbeam.pki.revocation import RevocationStore
from fedbeam.privacy.masks import Card, RefusedError

_LABEL = b"fedbeam card"


class CardSigner:
    """Signs a UE's own cards with its certificate's key, and checks those of its teammates."""

    def __init__(self, certs: CertsFolder) -> None:
        self._certs, authority = certs, certs.current.pems.authority
        self._authority = x509.load_pem_x509_certificate(authority)
        self._revocations = RevocationStore(certs.path, authority, needs_list=False)

    def sign(self, card: Card) -> Card:
        pems = self._certs.current.pems
        key = load_pem_private_key(pems.key, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)  # The CA issues no other kind.
        return card._replace(
            certificate=x509.load_pem_x509_certificate(pems.certificate).public_bytes(Encoding.DER),
            signature=key.sign(_LABEL + card.public_key, ec.ECDSA(SHA256())),
        )

    def check(self, cards: Sequence[Card], revocations: bytes) -> None:
        """Check by all the revocations that this UE has ever seen, and these new ones."""
        self._revocations.refresh()
        if revocations:
            self._revocations.adopt(revocations)
        for card in cards:
            self._check(card)

    def _check(self, card: Card) -> None:
        if (info := self._signer_of(card)) is None or info.identity != Identity(card.name, "ue"):
            fault = "no UE of that name under this CA has signed"
        elif info.expires_at < time.time():
            fault = "has an expired certificate"
        elif info in self._revocations.current:
            fault = "has a revoked certificate"
        else:
            return
        raise RefusedError(f"was sent a card of {card.name!r:.80} that {fault}")

    def _signer_of(self, card: Card) -> CertificateInfo | None:
        errors = ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion
        with suppress(*errors):
            certificate = x509.load_der_x509_certificate(card.certificate)
            certificate.verify_directly_issued_by(self._authority)
            if isinstance(key := certificate.public_key(), ec.EllipticCurvePublicKey):
                key.verify(card.signature, _LABEL + card.public_key, ec.ECDSA(SHA256()))
                return CertificateInfo.of(certificate)
        return None
