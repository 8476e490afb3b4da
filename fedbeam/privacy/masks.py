"""Pairwise masks that cancel in a team's sum (Kursawe, Danezis and Kohlweiss, 2011).

Each pair of teammates shares a key, from which both draw the same mask for each sum. The one with
the lower name adds it and the other subtracts it, in integers that wrap around. So one reply, or
the sum of any incomplete team, is uniformly random to the server.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedbeam.ndarrays import Array


class RefusedError(Exception):
    """A UE will not take part in a team or a sum. The text completes a sentence about the UE."""


class Card(NamedTuple):
    """A UE's public key for masks. Under TLS, the key of its certificate (DER) has signed it."""

    name: str
    public_key: bytes
    certificate: bytes = b""
    signature: bytes = b""


class MaskingKey:
    """A UE's X25519 key, which lasts for one stream and is never stored.

    `cryptography` is imported where it is used, so that a process with no masks never loads it.
    """

    def __init__(self, name: str) -> None:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        self._name, self._private = name, X25519PrivateKey.generate()
        self.public_key = self._private.public_key().public_bytes_raw()
        self._pair_keys: dict[str, bytes] = {}
        # It is never reset, since a team that returns has the same pair keys as before.
        self._last_number = 0

    def agree(self, cards: Sequence[Card]) -> None:
        """Derive a key with each other member of this team, in place of the last team's."""
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        roster = b"".join(card.name.encode() + b"\0" + card.public_key for card in sorted(cards))
        salt = hashlib.sha256(roster).digest()
        try:
            self._pair_keys = {
                card.name: HKDF(SHA256(), 32, salt, b"fedbeam pair key").derive(
                    self._private.exchange(X25519PublicKey.from_public_bytes(card.public_key))
                )
                for card in cards
                if card.name != self._name
            }
        except ValueError:  # A key of the wrong length, or one that would give a known secret.
            raise RefusedError("was sent a card with an invalid key") from None

    def mask(self, arrays: Sequence[Array], number: int, context: bytes) -> None:
        """Mask arrays of unsigned integers in place.

        Masks cancel only among teammates who give the same number, context and array sizes.
        """
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

        if number <= self._last_number:
            raise RefusedError("was asked to use a mask for a second time")
        self._last_number = number
        info = b"fedbeam mask" + number.to_bytes(8, "little") + context
        zeros = bytes(sum(array.nbytes for array in arrays))
        for teammate, pair_key in self._pair_keys.items():
            key = HKDFExpand(SHA256(), 32, info).derive(pair_key)
            stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(zeros)
            combine, start = np.add if self._name < teammate else np.subtract, 0
            for array in arrays:
                combine(array, np.frombuffer(stream, array.dtype, len(array), start), array)
                start += array.nbytes
