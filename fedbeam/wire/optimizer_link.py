"""The ZeroMQ connection to an optimizer, and the query for its analytics."""

import contextlib
import itertools
import logging
import math
import os
import time
from pathlib import Path

import zmq
from google.protobuf.message import DecodeError
from zmq.utils.monitor import recv_monitor_message

from fedbeam.errors import FedbeamError, InputError
from fedbeam.pki import curve
from fedbeam.settings.network import check_endpoint, tcp_address
from fedbeam.tuning.analytics import EdgeAnalytics
from fedbeam.wire import loopback
from fedbeam.wire.tuning_messages import MAX_MESSAGE_BYTES, read_analytics
from fedbeam.wire.v1 import tuning_pb2 as pb

logger = logging.getLogger(__name__)

# Looking for a lost optimizer takes at most 2% of a run's time.
_PROBE_WAIT_S = 0.005
_PROBE_INTERVAL_S = 0.25
_MAX_REST_S = 60.0
_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED


class OptimizerLink:
    """Sends requests to an optimizer, and knows when it is worth trying again. Not thread-safe."""

    def __init__(self, endpoint: str, certs: Path | None, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._request_ids = itertools.count(1)
        self._num_failures = 0
        self._next_probe = 0.0
        self._endpoint, self._certs = check_dialling(endpoint, certs), certs
        self._has_warned = False
        self._dial()

    @property
    def is_lost(self) -> bool:
        return self._num_failures > 0

    @property
    def is_closed(self) -> bool:
        return self._socket.closed

    def ask(self, request: pb.OptimizerRequest, timeout_s: float) -> pb.OptimizerReply | None:
        """Return the reply to this request, or None if none comes in time."""
        deadline = time.monotonic() + timeout_s
        request.request_id = next(self._request_ids)
        if not self._send(request, deadline):
            return None
        while reply := self._receive(deadline):
            # A request too large or damaged to be read is refused without its id.
            if reply.request_id in (request.request_id, 0):
                return reply
        return None

    def is_worth_asking(self) -> bool:
        """Return whether the last request succeeded, or the optimizer has since answered a ping."""
        now = time.monotonic()
        if not self.is_lost or now < self._next_probe:
            return not self.is_lost
        self._next_probe = now + _PROBE_INTERVAL_S
        # Any reply will do, also one to an earlier probe.
        probe = pb.OptimizerRequest(request_id=next(self._request_ids), ping=pb.OptimizerPing())
        sent = self._send(probe, now)
        return self._receive(now + _PROBE_WAIT_S * sent) is not None

    def succeeded(self) -> None:
        self._num_failures = 0

    def failed(self) -> None:
        """Put off the next ping, since an optimizer that is too slow to use still answers those."""
        rest_s = self._timeout_s * (4 ** min(self._num_failures, 10) - 1)
        self._next_probe = time.monotonic() + min(rest_s, max(_MAX_REST_S, 10 * self._timeout_s))
        self._num_failures += 1

    def close(self) -> None:
        self._socket.context.destroy(linger=0)

    def _dial(self) -> None:
        self._socket, self._events = _connect(self._endpoint, self._certs)
        self._is_trusted, self._descriptor = False, -1

    def _send(self, request: pb.OptimizerRequest, deadline: float) -> bool:
        while True:
            wait_ms = _milliseconds_until(min(deadline, time.monotonic() + _PROBE_INTERVAL_S))
            is_connected = self._socket.poll(wait_ms, zmq.POLLOUT)
            if self._follow_connection() and is_connected:
                with contextlib.suppress(zmq.Again):
                    self._socket.send(request.SerializeToString(), zmq.NOBLOCK)
                    return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(_PROBE_WAIT_S)

    def _follow_connection(self) -> bool:
        """Act on what has happened to the connection. Return whether its peer is trusted.

        After a refused handshake libzmq never dials again, so that takes a new socket.
        """
        latest = None
        while self._events.poll(0):
            if (event := recv_monitor_message(self._events))["event"] == zmq.EVENT_CONNECTED:
                self._descriptor = event["value"]
            latest = event["event"]
        if latest == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            has_keys = self._socket.mechanism == zmq.CURVE
            self._is_trusted = has_keys or loopback.is_own_connection(self._descriptor)
            if not (self._is_trusted or self._has_warned):
                logger.warning(
                    "The optimizer at %s is not this user's: it takes keys.", self._endpoint
                )
                self._has_warned = True
        elif latest is not None:
            self._is_trusted = False
        if latest not in (None, zmq.EVENT_CONNECTED) and not self._is_trusted:
            self.close()
            self._dial()
        return self._is_trusted

    def _receive(self, deadline: float) -> pb.OptimizerReply | None:
        while self._socket.poll(_milliseconds_until(deadline)):
            frames = self._socket.recv_multipart()
            with contextlib.suppress(DecodeError):
                if self._follow_connection():
                    return pb.OptimizerReply.FromString(frames[-1])
            if time.monotonic() > deadline:
                break
        return None


def _milliseconds_until(deadline: float) -> int:
    return max(0, math.ceil(1000 * (deadline - time.monotonic())))


def check_dialling(endpoint: str, certs: Path | None) -> str:
    """Return the endpoint in full, or refuse it. A server may call this before it starts work."""
    try:
        endpoint = check_endpoint(endpoint)
    except ValueError as error:
        raise InputError(f"--optimizer: {error}, got {endpoint!r}.") from None
    if (address := tcp_address(endpoint)) and address.port == 0:
        raise InputError(f"--optimizer needs the port that the optimizer is on, got {endpoint}.")
    if certs is None and not curve.is_local(endpoint):
        raise InputError(
            f"The optimizer at {endpoint} is beyond loopback, so it needs CURVE keys: give "
            f"--certs DIR, where DIR holds {curve.OWN_KEYS} and {curve.OPTIMIZER_KEY}. "
            + curve.HOW_TO_MAKE
        )
    return endpoint


def _connect(endpoint: str, certs: Path | None) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes]]:
    """Return a socket that dials the optimizer, and one that reports on its connections."""
    with contextlib.ExitStack() as on_error:
        context = zmq.Context()
        on_error.callback(context.destroy, linger=0)
        socket = context.socket(zmq.DEALER)
        socket.linger = 0
        # Queue nothing for an optimizer that is absent, and little for one that hangs.
        socket.immediate, socket.sndhwm = 1, 16
        socket.maxmsgsize = MAX_MESSAGE_BYTES
        socket.ipv6 = int("[" in endpoint)
        # Notices a host that vanished without closing the connection, and dials again.
        socket.heartbeat_ivl, socket.heartbeat_timeout = 5_000, 15_000
        # On loopback, a folder that holds only TLS certificates does not ask for CURVE.
        if certs and ((certs / curve.OPTIMIZER_KEY).exists() or not curve.is_local(endpoint)):
            curve.set_own_keys(socket, certs)
            socket.curve_serverkey = curve.public_key(certs / curve.OPTIMIZER_KEY)
        else:
            loopback.require_known_users()
        events = socket.get_monitor_socket(_EVENTS)
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise InputError(f"Cannot dial the optimizer at {endpoint}: {error}") from None
        on_error.pop_all()
    return socket, events


def ask_analytics(
    optimizer: str, certs: str | os.PathLike[str] | None = None, timeout_s: float = 5.0
) -> list[EdgeAnalytics]:
    """Return an entry for each server that reports its UEs to the optimizer, by name."""
    edges: list[EdgeAnalytics] = []
    link = OptimizerLink(optimizer, Path(certs) if certs else None, timeout_s)
    with contextlib.closing(link):
        while True:
            request = pb.OptimizerRequest(analytics=pb.AskAnalytics(first_edge=len(edges)))
            reply = link.ask(request, timeout_s)
            if reply is None:
                raise FedbeamError(
                    f"The optimizer at {optimizer} does not answer: it is down, or its CURVE keys "
                    "differ."
                )
            if reply.HasField("error"):
                raise FedbeamError(f"The optimizer refused: {reply.error.message!r:.300}")
            edges += map(read_analytics, reply.analytics.edges)
            if len(edges) >= reply.analytics.num_edges or not reply.analytics.edges:
                return edges
