"""One-time tokens, each of which lets one device enrol under a given name and role."""

import hashlib
import secrets
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedbeam.errors import InputError
from fedbeam.files import write_whole


class Grant(BaseModel):
    """The certificate that a token's bearer may have, if they ask before `expires_at`."""

    format_version: Literal[1] = 1
    name: str
    role: str
    hosts: tuple[str, ...]
    days: float
    expires_at: float


class TokenStore:
    """Keeps each grant in a file that is named by its token's hash, and never the token itself."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, grant: Grant) -> str:
        """Return a new token. It has 128 random bits, so a plain hash is enough to hide it."""
        token = secrets.token_hex(16)
        write_whole(self._path(token), grant.model_dump_json().encode())
        return token

    def find(self, token: str) -> Grant | None:
        return _read(path) if (path := self._path(token)).exists() else None

    def spend(self, token: str) -> None:
        self._path(token).unlink(missing_ok=True)

    def waiting(self) -> list[Grant]:
        """Return the grants of the tokens that are neither spent nor expired, by name."""
        grants = filter(None, map(_read, self._folder.glob("*.json")))
        return sorted(grants, key=lambda grant: grant.name)

    def withdraw(self, names: Collection[str]) -> None:
        """Delete the tokens of these names, and all that have expired."""
        for path in self._folder.glob("*.json"):
            if (grant := _read(path)) is None or grant.name in names:
                path.unlink()

    def _path(self, token: str) -> Path:
        return self._folder / f"{hashlib.sha256(token.encode()).hexdigest()}.json"


def _read(path: Path) -> Grant | None:
    """Return None for a grant that has expired."""
    try:
        grant = Grant.model_validate_json(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged, or of a later release. Delete it.") from None
    return grant if time.time() < grant.expires_at else None
