"""CURVE keys, which protect the ZeroMQ link between an optimizer and its servers."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import zmq
import zmq.auth
from zmq.utils import z85

from fedbeam.errors import InputError, require_path
from fedbeam.files import write_whole
from fedbeam.pki.credentials import SERVING_ROLES
from fedbeam.settings.network import tcp_address

if TYPE_CHECKING:
    from fedbeam.pki.authority import Authority

OWN_KEYS = "curve.key_secret"
OPTIMIZER_KEY = "optimizer.key"
CLIENT_KEYS = "clients"
HOW_TO_MAKE = "Make them with:\n  fedbeam certs optimizer NAME --clients SERVER"

_KEY_LENGTH = 40
_MAX_KEY_FILE_BYTES = 64 << 10


def is_local(endpoint: str) -> bool:
    address = tcp_address(endpoint)
    return address is None or address.is_loopback


def public_key(path: Path) -> bytes:
    return _read_keys(path)[0]


def set_own_keys(socket: zmq.Socket[bytes], certs: Path) -> None:
    public, secret = _read_keys(certs / OWN_KEYS)
    if secret is None or zmq.curve_public(secret) != public:
        raise InputError(f"{certs / OWN_KEYS} does not hold the secret key of its public key.")
    socket.curve_publickey, socket.curve_secretkey = public, secret


def add_clients(authority: "Authority", name: str, clients: Sequence[str]) -> None:
    """Give an optimizer and its clients each other's public keys. Keys that exist are kept."""
    folder = authority.root / name
    if name in authority.holders or (folder.exists() and not (folder / CLIENT_KEYS).is_dir()):
        raise InputError(f"{folder} is not an optimizer's folder. Choose another name.")
    for client in clients:
        if authority.find(client).identity.role not in SERVING_ROLES:
            raise InputError(f"--clients takes servers and edges, and '{client}' is neither.")
        if authority.is_revoked(client):
            raise InputError(f"--clients: '{client}' is revoked.")
    optimizer_key = _obtain_keys(folder)
    for client in clients:
        client_key = _obtain_keys(authority.root / client)
        write_keys(folder / CLIENT_KEYS / f"{client}.key", client_key)
        write_keys(authority.root / client / OPTIMIZER_KEY, optimizer_key)


def remove_client(authority: "Authority", client: str) -> list[Path]:
    """Delete a client's keys, so that none is used again. Return the optimizers' copies."""
    for name in (OWN_KEYS, OPTIMIZER_KEY):
        (authority.root / client / name).unlink(missing_ok=True)
    listed = [folder / CLIENT_KEYS / f"{client}.key" for folder in authority.root.iterdir()]
    for path in (listed := [path for path in listed if path.is_file()]):
        path.unlink()
    return listed


def _obtain_keys(certs: Path) -> bytes:
    """Return the public key of a folder's own pair, which is made if there is none."""
    if not (certs / OWN_KEYS).exists():
        write_keys(certs / OWN_KEYS, *zmq.curve_keypair())
    return public_key(certs / OWN_KEYS)


def write_keys(path: Path, public: bytes, secret: bytes | None = None) -> None:
    """Write a file in ZeroMQ's certificate format."""
    text = b'curve\n    public-key = "%s"\n' % public
    write_whole(path, text + (b'    secret-key = "%s"\n' % secret if secret else b""))


def _read_keys(path: Path) -> tuple[bytes, bytes | None]:
    if not require_path(path).is_file() or path.stat().st_size > _MAX_KEY_FILE_BYTES:
        raise InputError(f"{path} is not a CURVE key file.")
    try:
        keys = zmq.auth.load_certificate(path)
        if all(key is None or _is_key(key) for key in keys):
            return keys
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, IndexError):
        pass
    raise InputError(f"{path} is not a CURVE key file, as zmq.auth.create_certificates writes.")


def _is_key(text: bytes) -> bool:
    try:
        return len(text) == _KEY_LENGTH and bool(z85.decode(text))
    except (KeyError, struct.error):
        return False
