"""Tells which user holds a socket on this machine.

A link without keys is for one user alone, and both of its ends ask the kernel to make sure. That
takes no secret and nothing on the wire, so it works with any client or server that the user runs.
Linux names a socket's user. Windows and macOS name its process, whose user psutil then looks up.
"""

import functools
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fedbeam.errors import FedbeamError
from fedbeam.settings.network import Address

_UNKNOWN = "(unknown)"
_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
# From sock_diag(7) and netlink(7).
_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST, _DUMP = 4, 20, 0x1, 0x300
_TCP_LISTEN, _LOOPBACK_INTERFACE, _NO_COOKIE = 10, 1, b"\xff" * 8
# From unix(4) of macOS.
_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES = 0, 1, 76


class TcpSocket(NamedTuple):
    """A socket as the kernel reports it.

    `inode` identifies it, or is 0 if no process holds it. Beyond Linux it is the process's id, and
    `uid` is the user's name.
    """

    uid: int | str
    inode: int
    is_listening: bool

    @property
    def is_ours(self) -> bool:
        if sys.platform == "linux":
            return self.uid == os.geteuid()
        return self.uid != _UNKNOWN and self.uid == _user_of(os.getpid())


def listener(address: Address) -> TcpSocket | None:
    """Return the socket that would accept a connection to a numeric address."""
    return _find(address, Address(address.host, 0))


def other_end(own: Address, peer: Address) -> TcpSocket | None:
    """Return the peer's end of a connection, or None once it is closed and so has no true owner."""
    found = _find(peer, own)
    return found if found and found.inode and not found.is_listening else None


def is_own_connection(descriptor: int) -> bool:
    """Return whether this user holds the other end of a TCP or Unix socket."""
    with suppress(OSError):
        link = socket.socket(fileno=descriptor)
        try:
            if sys.platform != "win32" and link.family == socket.AF_UNIX:
                if sys.platform == "linux":
                    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                else:
                    credentials = link.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES)
                return bool(struct.unpack_from("2I", credentials)[1] == os.geteuid())
            found = other_end(Address(*link.getsockname()[:2]), Address(*link.getpeername()[:2]))
            return found is not None and found.is_ours
        finally:
            link.detach()  # The descriptor is only borrowed.
    return False


def require_known_users() -> None:
    """Refuse to go on without keys on a system that does not say who holds a socket."""
    if sys.platform == "linux" and not (_has_sock_diag() or os.access(_TABLES[0], os.R_OK)):
        raise FedbeamError(
            "This system does not tell your own connections from other users'. Give --certs, or "
            "train with --in-process."
        )


def _find(local: Address, remote: Address) -> TcpSocket | None:
    """Look a socket up. A Linux sandbox may lack sock_diag, and /proc/net/tcp is slower."""
    if sys.platform != "linux" or not _has_sock_diag():
        rows = (_table_rows if sys.platform == "linux" else _process_rows)(local, remote)
        return max(rows, key=lambda row: not row.is_ours, default=None)
    with suppress(FileNotFoundError):
        reply = _sock_diag(local, remote, _REQUEST)
        uid, inode = struct.unpack_from("=II", reply, 64)
        return TcpSocket(uid, inode, reply[1] == _TCP_LISTEN)
    return None


@functools.cache
def _has_sock_diag() -> bool:
    with suppress(OSError, AttributeError):
        _sock_diag(Address("0.0.0.0", 0), Address("0.0.0.0", 0), _REQUEST | _DUMP)
        return True
    return False


def _sock_diag(local: Address, remote: Address, flags: int) -> bytes:
    """Send an `inet_diag_req_v2`, and return the `inet_diag_msg`. With `_DUMP`, nothing matches."""
    if sys.platform != "linux":
        raise NotImplementedError
    source, target = _ip(local.host), _ip(remote.host)
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    request = struct.pack("=BB2xI", family, socket.IPPROTO_TCP, 0)
    request += struct.pack(">HH16s16s", local.port, remote.port, source.packed, target.packed)
    request += struct.pack("=I", _LOOPBACK_INTERFACE) + _NO_COOKIE
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(request), _BY_FAMILY, flags) + request)
        reply = kernel.recv(8192)
    kind, status = struct.unpack_from("=4xH10xi", reply)
    if kind != _BY_FAMILY and status:
        raise OSError(-status, os.strerror(-status))
    return reply[16:]


def _table_rows(local: Address, remote: Address) -> Iterator[TcpSocket]:
    for table in filter(Path.exists, _TABLES):  # There is only one where IPv6 is off.
        for row in table.read_text("ascii").splitlines()[1:]:
            _, here, there, state, _, _, _, uid, _, inode, *_ = row.split()
            if here.endswith(f":{local.port:04X}") and there.endswith(f":{remote.port:04X}"):
                # The host is printed as 32-bit words, in the machine's byte order.
                words = struct.iter_unpack(">I", bytes.fromhex(here.partition(":")[0]))
                host = _ip(b"".join(struct.pack("=I", *word) for word in words))
                if host == _ip(local.host) or host.is_unspecified:
                    yield TcpSocket(int(uid), int(inode), int(state, 16) == _TCP_LISTEN)


def _process_rows(local: Address, remote: Address) -> Iterator[TcpSocket]:
    """Find a socket among those of processes. One that listens on every address is not found."""
    import psutil

    def matches(link: Any) -> bool:
        ports = link.laddr[1:], link.raddr[1:] or (0,)
        return ports == ((local.port,), (remote.port,)) and _ip(link.laddr[0]) == _ip(local.host)

    holders = []
    try:
        holders = [(link.pid, link) for link in psutil.net_connections("tcp") if matches(link)]
    except psutil.AccessDenied:  # macOS shows a user only that user's processes.
        for pid in reversed(psutil.pids()):  # A peer is most often among the newest.
            with suppress(psutil.Error, OSError):
                links = psutil.Process(pid).net_connections("tcp")
                if holders := [(pid, link) for link in links if matches(link)]:
                    break
    for pid, link in holders:
        if pid:  # Windows lists a closed socket for some minutes, with no process.
            yield TcpSocket(_user_of(pid), pid, link.status == psutil.CONN_LISTEN)


def _user_of(pid: int) -> str:
    import psutil

    with suppress(psutil.Error, OSError):
        return str(psutil.Process(pid).username())
    return _UNKNOWN


def _ip(host: str | bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Parse an address, and undo the IPv6 spelling that gRPC's sockets give to an IPv4 one.

    That is ::ffff:a.b.c.d, and in the tables of macOS ::a.b.c.d.
    """
    address = ipaddress.ip_address(host)
    if sys.platform == "darwin" and int(address) >> 24 == 127:
        return ipaddress.IPv4Address(int(address))
    return getattr(address, "ipv4_mapped", None) or address
