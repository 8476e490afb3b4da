"""A connection to an optimizer that stops waiting for one that does not answer."""

import contextlib
import itertools
import math
import time
from pathlib import Path

import zmq
from google.protobuf.message import DecodeError

from fedbeam.errors import InputError
from fedbeam.pki import curve
from fedbeam.settings.optimizer import check_endpoint, tcp_address
from fedbeam.wire.tuning_messages import MAX_MESSAGE_BYTES
from fedbeam.wire.v1 import tuning_pb2 as pb

# Looking for a lost optimizer takes at most 2% of a run's time.
_PROBE_WAIT_S = 0.005
_PROBE_INTERVAL_S = 0.25
_MAX_REST_S = 60.0


class OptimizerLink:
    """Use it from one thread at a time."""

    def __init__(self, endpoint: str, certs: Path | None, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._request_ids = itertools.count(1)
        self._num_failures = 0
        self._next_probe = 0.0
        self._socket = _connect(endpoint, certs)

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
        """Return whether the optimizer is well, or has shown life since it was lost."""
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
        """Rest ever longer: an optimizer that is always too slow shows life after each failure."""
        rest_s = self._timeout_s * (4 ** min(self._num_failures, 10) - 1)
        self._next_probe = time.monotonic() + min(rest_s, max(_MAX_REST_S, 10 * self._timeout_s))
        self._num_failures += 1

    def close(self) -> None:
        self._socket.context.destroy(linger=0)

    def _send(self, request: pb.OptimizerRequest, deadline: float) -> bool:
        if self._socket.poll(_milliseconds_until(deadline), zmq.POLLOUT):
            with contextlib.suppress(zmq.Again):
                self._socket.send(request.SerializeToString(), zmq.NOBLOCK)
                return True
        return False

    def _receive(self, deadline: float) -> pb.OptimizerReply | None:
        while self._socket.poll(_milliseconds_until(deadline)):
            with contextlib.suppress(DecodeError):
                return pb.OptimizerReply.FromString(self._socket.recv_multipart()[-1])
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


def _connect(endpoint: str, certs: Path | None) -> zmq.Socket[bytes]:
    endpoint = check_dialling(endpoint, certs)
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
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise InputError(f"Cannot dial the optimizer at {endpoint}: {error}") from None
        on_error.pop_all()
    return socket
