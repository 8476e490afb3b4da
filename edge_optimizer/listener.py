"""The optimizer's socket, and who may connect to it."""

import asyncio
import contextlib
import logging
import socket as sockets
import sys
from collections.abc import Iterator
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from fedbeam.errors import FedbeamError, InputError, require_path
from fedbeam.pki import curve
from fedbeam.settings.network import Address, tcp_address
from fedbeam.wire import loopback

logger = logging.getLogger(__name__)

# ZeroMQ drops the connection on a larger frame, without a word. This is far over the limit on a
# request so that a client that merely breaks that limit is told so.
MAX_FRAME_BYTES = 16 << 20
_MAX_QUEUED_REQUESTS = 8


class _AllowList:
    """The clients' public keys. They are read at each handshake, so no change needs a restart."""

    def __init__(self, folder: Path) -> None:
        self._folder = require_path(folder)
        self._refused: set[bytes] = set()
        if not [curve.public_key(path) for path in folder.glob("*.key")]:
            raise InputError(f"{folder} holds no *.key file, so no client could connect.")

    def callback(self, domain: str, key: bytes) -> bool:
        for path in self._folder.glob("*.key"):
            with contextlib.suppress(InputError, OSError):
                if curve.public_key(path) == key:
                    return True
        # A refused client dials again and again, so each key is logged once.
        if key not in self._refused and len(self._refused) < 100:
            self._refused.add(key)
            logger.warning("Refused the key %s, which is not in %s.", key.decode(), self._folder)
        return False


@contextlib.contextmanager
def listening(endpoint: str, certs: Path | None) -> Iterator[zmq.Socket[bytes]]:
    """Yield a ROUTER that is bound to the endpoint."""
    if certs is None and not curve.is_local(endpoint):
        raise InputError(
            f"{endpoint} is beyond loopback, so it needs a CURVE allow-list: give --certs DIR, "
            f"where DIR holds {curve.OWN_KEYS} and {curve.CLIENT_KEYS}/*.key. {curve.HOW_TO_MAKE}"
        )
    with contextlib.ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        socket = context.socket(zmq.ROUTER)
        stack.callback(socket.close, linger=0)
        socket.maxmsgsize, socket.rcvhwm = MAX_FRAME_BYTES, _MAX_QUEUED_REQUESTS
        # Frees the connections of clients that vanished.
        socket.tcp_keepalive = 1
        if certs is not None:
            _require_listed_keys(socket, certs, stack)
        else:
            loopback.require_known_users()
        try:
            _bind(socket, endpoint)
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            raise FedbeamError(f"Cannot listen at {endpoint}: {error}") from None
        yield socket


def is_from_owner(frame: zmq.Frame) -> bool:
    """Return whether a frame came on a connection of this user's that is still open."""
    return loopback.is_own_connection(int(frame.get(zmq.SRCFD)))


def _require_listed_keys(
    socket: zmq.Socket[bytes], certs: Path, stack: contextlib.ExitStack
) -> None:
    curve.set_own_keys(socket, certs)
    allowed = _AllowList(certs / curve.CLIENT_KEYS)
    socket.curve_server = True
    # Should the authenticator not be running, these two make CURVE admit no key in place of any.
    socket.zap_domain, socket.zap_enforce_domain = b"fedbeam", 1
    if sys.platform == "win32":  # ZeroMQ cannot wait in the event loop that is the default there.
        asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())
    authenticator = ThreadAuthenticator(socket.context)
    authenticator.configure_curve_callback("fedbeam", allowed)
    authenticator.start()
    stack.callback(authenticator.stop)


def _bind(socket: zmq.Socket[bytes], endpoint: str) -> None:
    if (address := tcp_address(endpoint)) is None:
        _refuse_used_path(Path(endpoint.removeprefix("ipc://")))
        socket.bind(endpoint)
        return
    # ZeroMQ cannot bind to a host name, so it is resolved here.
    socket.ipv6 = is_ipv6 = ":" in address.host
    host = address.host if is_ipv6 else sockets.gethostbyname(address.host)
    socket.bind(f"tcp://{Address(host, address.port)}")


def _refuse_used_path(path: Path) -> None:
    """Refuse a path that holds a file or a live socket, which ZeroMQ would silently delete."""
    if sys.platform == "win32" or not path.exists():
        return
    if not path.is_socket():
        raise InputError(f"--listen: {path} exists, and is not a socket.")
    with sockets.socket(sockets.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise FedbeamError(f"Cannot listen at ipc://{path}: it is in use.")
