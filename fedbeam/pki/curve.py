"""CURVE keys, and the rule that nothing beyond loopback goes without them."""

import struct
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

from fedbeam.errors import InputError, require_path
from fedbeam.files import write_whole
from fedbeam.settings.optimizer import tcp_address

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


def obtain_keys(certs: Path) -> bytes:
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
