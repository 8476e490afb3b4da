"""The client's side of a gRPC link."""

import logging
import queue
import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol

import grpc
from google.protobuf.message import DecodeError

from fedbeam.errors import DivergedError, FedbeamError, InputError
from fedbeam.pki.credentials import CertsFolder
from fedbeam.settings.address import Address
from fedbeam.wire.diagnosis import Fault, diagnose
from fedbeam.wire.limits import CLIENT_OPTIONS, LONGEST_WAIT_S
from fedbeam.wire.messages import METHOD, Received, decode_order
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

# gRPC's words for an attempt that reached nobody, so that no handshake can have failed.
_UNREACHED = {
    "Connection refused": "nothing listens there",
    "No route to host": "there is no route to that host",
    "Network is unreachable": "the network is unreachable",
    "errors resolving": "the host name cannot be resolved",
}


def why_unreached(failure: grpc.RpcError) -> str | None:
    """Say why an attempt reached nobody, if that is what happened."""
    details = failure.details() or ""
    return next((words for sign, words in _UNREACHED.items() if sign in details), None)


def require_loopback(address: Address, role: str, name: str, listen: Address | None = None) -> None:
    """Refuse to go beyond loopback without TLS, naming the line that makes `role` a certificate."""
    if address.is_loopback:
        return
    name = re.sub(r"[^\w.@+-]|^\W", "_", name, flags=re.ASCII)
    issue = f"fedbeam certs {role} {name}"
    if listen:
        is_any = listen.host in ("0.0.0.0", "::")
        issue += f" --hosts {socket.gethostname() if is_any else listen.host}"
    raise InputError(
        f"{address} is beyond loopback, so it needs mutual TLS. "
        + ("Run:\n" if role == "server" else "Where the server's CA is, run:\n")
        + f"  {'fedbeam certs init && ' * (role == 'server')}{issue}\n"
        f"Then bring certs/{name} to this machine, and add: --certs certs/{name}"
    )


class Dialler:
    """`on_revocations` is given each revocation list that the server passes down."""

    def __init__(
        self,
        address: Address,
        certs: CertsFolder | None = None,
        on_revocations: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        if certs is None:
            require_loopback(address, "ue", "NAME")
        self.address, self.on_revocations, self._certs = address, on_revocations, certs
        self._dialled_with = certs.current if certs else None
        self._has_got_through = False

    def open_channel(self) -> grpc.Channel:
        if self._certs is None:
            return grpc.insecure_channel(str(self.address), CLIENT_OPTIONS)
        self._dialled_with = self._certs.refresh()
        credentials = grpc.ssl_channel_credentials(*self._dialled_with.pems)
        return grpc.secure_channel(str(self.address), credentials, CLIENT_OPTIONS)

    def is_renewed(self) -> bool:
        """Return whether there is a newer certificate than the last channel's."""
        return self._certs is not None and self._certs.refresh() is not self._dialled_with

    def explain(self, failure: grpc.RpcError | None, was_answered: bool = False) -> str:
        """Say why a stream ended, or raise if trying again cannot help."""
        self._has_got_through |= was_answered
        if failure is None:
            return "dialling with the new certificate" if self.is_renewed() else "the stream ended"
        details = failure.details() or failure.code().name
        if failure.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise InputError(f"The server at {self.address} refused this device: {details}.")
        if plainly := why_unreached(failure):
            return plainly
        if was_answered and details.startswith("Stream removed"):
            return "the connection was lost"
        if was_answered or failure.code() != grpc.StatusCode.UNAVAILABLE:
            return details
        fault = diagnose(self.address, self._certs) or Fault(details, may_pass=True)
        # Once the set-up has worked, a stranger at the address (a captive portal) may go again.
        if not (fault.may_pass or self._has_got_through):
            raise InputError(f"Cannot reach the server at {self.address}: {fault.reason}.")
        return fault.reason


_FIRST_WAIT_S = 0.1
_TEND_EVERY_S = 0.2
_FLUSH_S = 5.0


class Speaker(Protocol):
    """A member's side of a stream."""

    is_finished: bool

    @property
    def needs_tending(self) -> bool: ...

    def hello(self) -> bytes: ...

    def respond(self, received: Received) -> bytes: ...

    def tend(self) -> bytes | None:
        """Work between messages, and return any news for the server."""

    def idle(self) -> None:
        """Work while there is no stream."""


def take_part(dialler: Dialler, responder: Speaker) -> None:
    """Answer the server's orders until its run is finished, reconnecting as often as it takes."""
    wait_s, last_reason = _FIRST_WAIT_S, ""
    while True:
        with dialler.open_channel() as channel:
            stream = _Stream(channel, dialler)
            stream.converse(responder)
        if responder.is_finished:
            return
        if stream.was_answered:
            wait_s, last_reason = _FIRST_WAIT_S, ""
        if (reason := dialler.explain(stream.failure, stream.was_answered)) != last_reason:
            logger.info("No link to %s: %s. Trying again.", dialler.address, last_reason := reason)
        # The jitter keeps a cell's UEs from all dialling a restarted server at once.
        resume_at = time.monotonic() + wait_s * random.uniform(0.5, 1)
        while (left_s := resume_at - time.monotonic()) > 0:
            responder.idle()
            time.sleep(min(left_s, _TEND_EVERY_S))
        wait_s = min(2 * wait_s, LONGEST_WAIT_S)


class _Stream:
    """A thread reads, so that pings are answered while the member computes."""

    def __init__(self, channel: grpc.Channel, dialler: Dialler) -> None:
        self._dialler = dialler
        self.was_answered = False
        self.failure: grpc.RpcError | None = None
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[Received | None] = queue.SimpleQueue()
        join: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(METHOD)
        replies = join(iter(self._outbox.get, None))
        self._reader = threading.Thread(target=self._read, args=(replies,), daemon=True)
        self._reader.start()

    def converse(self, responder: Speaker) -> None:
        """Return when the stream breaks, the run is finished or the certificate is renewed."""
        self._outbox.put(responder.hello())
        try:
            while not responder.is_finished and (received := self._next(responder)):
                self.was_answered = True
                self._outbox.put(responder.respond(received))
                if self._dialler.is_renewed():
                    return
        except FedbeamError as error:
            field = "divergence" if isinstance(error, DivergedError) else "failure"
            setattr(last_words := pb.JoinRequest(), field, str(error))
            self._outbox.put(last_words.SerializeToString())
            raise
        finally:
            self._outbox.put(None)
            self._reader.join(_FLUSH_S)

    def _next(self, responder: Speaker) -> Received | None:
        while True:
            with suppress(queue.Empty):
                return self._inbox.get(timeout=_TEND_EVERY_S if responder.needs_tending else None)
            if news := responder.tend():
                self._outbox.put(news)

    def _read(self, replies: Iterator[bytes]) -> None:
        try:
            for received in map(decode_order, replies):
                if received.message.HasField("ping"):
                    self._outbox.put(pb.JoinRequest(pong=pb.Pong()).SerializeToString())
                elif received.message.HasField("revocations"):
                    self._dialler.on_revocations(received.message.revocations)
                else:
                    self._inbox.put(received)
        except grpc.RpcError as error:
            self.failure = error
        except (DecodeError, ValueError) as error:
            logger.warning("The server sent a malformed message: %s", error)
        finally:
            self._inbox.put(None)
