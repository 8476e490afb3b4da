"""The client's side of a gRPC link: dialling a server, and keeping a stream open to it.

Beyond loopback a link takes mutual TLS. On loopback, one user's processes may go without.
"""

import asyncio
import concurrent.futures
import functools
import logging
import queue
import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from fedbeam.data.split import Part
from fedbeam.errors import DivergedError, FedbeamError, InputError
from fedbeam.federation.messages import EvaluateRequest, Request, TrainRequest
from fedbeam.pki.credentials import CertsFolder
from fedbeam.settings.network import Address
from fedbeam.waiting import take
from fedbeam.wire import limits, loopback
from fedbeam.wire.diagnosis import NOBODY_LISTENS, Fault, diagnose
from fedbeam.wire.event_loop import ENDED, event_loop, exchange_heartbeats
from fedbeam.wire.serialization import METHOD, Received, decode_request
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

_FIRST_WAIT_S = 0.1
_TEND_EVERY_S = 0.2
_IDLE_S = 1.0
_FLUSH_S = 5.0
_QUICK_S = 0.02
_BROKEN_LINK = (
    *(grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN),
    *(grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL),
)


_ANOTHER_USERS = Fault(
    "it is another user's, and without --certs only your own is trusted. Choose another port, or "
    "give both ends --certs",
    may_pass=False,
)


class NotDialledError(grpc.RpcError):
    """A loopback port was not dialled, since no server of this user's listens there."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.UNAVAILABLE

    def details(self) -> str:
        return self.fault.reason


def require_loopback(address: Address, role: str, name: str, listen: Address | None = None) -> None:
    """Refuse to go beyond loopback without TLS, and say how to make a certificate for `role`."""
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
    """Opens channels to one server, and explains their failures.

    Args:
        on_revocations: Is given the revocation lists that the server passes down to an edge.
        proxy: The URL of a proxy to tunnel through. The environment's proxies are never used.
    """

    def __init__(
        self,
        address: Address,
        certs: CertsFolder | None = None,
        on_revocations: Callable[[bytes], None] = lambda _: None,
        proxy: str | None = None,
    ) -> None:
        if certs is None:
            if proxy:
                raise InputError("--proxy needs --certs, or the proxy could read the link.")
            require_loopback(address, "ue", "NAME")
            loopback.require_known_users()
        self.address, self.on_revocations, self._certs = address, on_revocations, certs
        self._proxy, self._dialled_with = proxy, certs.current if certs else None
        self._has_got_through = False
        self._checked: tuple[Address, loopback.TcpSocket] | None = None

    @contextmanager
    def open_channel(self) -> Iterator[grpc.Channel]:
        """Yield a channel that stays open for as long as bytes move on it, however slowly."""
        with self.connect() as channel, _heartbeats(channel):
            yield channel

    def connect(self, to_any_user: bool = False) -> grpc.Channel:
        """Return a channel with no heartbeats."""
        channel: grpc.Channel = self.channel_maker(grpc, to_any_user)()
        return channel

    def channel_maker(self, api: ModuleType, to_any_user: bool = False) -> Callable[[], Any]:
        """Return what makes the next channel, with the module `grpc` or `grpc.aio` as the `api`.

        Without TLS the server must belong to this user, unless `to_any_user` is set.
        """
        options = [*limits.CLIENT_OPTIONS, limits.proxy_option(self._proxy)]
        if self._certs is None:
            target = self.address if to_any_user else self._own_server()
            return functools.partial(api.insecure_channel, str(target), options)
        self._dialled_with = self._certs.refresh()
        credentials = grpc.ssl_channel_credentials(*self._dialled_with.pems)
        return functools.partial(api.secure_channel, str(self.address), credentials, options)

    def is_same_server(self) -> bool:
        """Return whether the socket whose owner was checked is still the one that listens."""
        return self._checked is None or loopback.listener(self._checked[0]) == self._checked[1]

    def is_renewed(self) -> bool:
        """Return whether there is a newer certificate than the last channel's."""
        return self._certs is not None and self._certs.refresh() is not self._dialled_with

    def explain(self, failure: grpc.RpcError | None, was_answered: bool = False) -> str:
        """Say why a call ended, or raise if trying again cannot help."""
        self._has_got_through |= was_answered
        if failure is None:
            return "the stream ended"
        if was_answered and failure.code() in _BROKEN_LINK:
            return "the connection was lost"
        return self.diagnose(failure).reason

    def diagnose(self, failure: grpc.RpcError) -> Fault:
        """Find the cause of a failed call, or raise if trying again cannot help."""
        details = failure.details() or failure.code().name
        if failure.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise InputError(f"The server at {self.address} refused this device: {details}.")
        if failure.code() != grpc.StatusCode.UNAVAILABLE:
            return Fault(details)
        fault = failure.fault if isinstance(failure, NotDialledError) else None
        fault = fault or diagnose(self.address, self._certs, self._proxy)
        # If the link has worked before, another host may be answering for now (a captive portal).
        if fault and not (fault.may_pass or self._has_got_through):
            raise InputError(f"Cannot reach the server at {self.address}: {fault.reason}.")
        return fault or Fault("the connection failed", was_reached=False)  # It may be up by now.

    def _own_server(self) -> Address:
        """Return where this user's server listens. `localhost` may be another user's on IPv6."""
        fault = NOBODY_LISTENS
        for address in self.address.numeric_loopbacks:
            if found := loopback.listener(address):
                if found.is_ours:
                    self._checked = address, found
                    return address
                fault = _ANOTHER_USERS
        raise NotDialledError(fault)


@contextmanager
def _heartbeats(channel: grpc.Channel) -> Iterator[None]:
    """Exchange heartbeats in the background. If the server lacks them, only their call fails."""
    is_over = threading.Event()

    def beats() -> Iterator[bytes]:
        while not is_over.wait(limits.HEARTBEAT_S):
            yield b""

    def discard() -> None:
        with suppress(grpc.RpcError):
            for _ in replies:
                pass

    call: grpc.StreamStreamMultiCallable[bytes, bytes]
    call = channel.stream_stream(limits.HEARTBEAT_METHOD)
    replies = call(beats())
    threading.Thread(target=discard, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


class StreamSession(Protocol):
    """Produces the messages that a UE or an edge sends on its stream."""

    is_finished: bool

    @property
    def needs_tending(self) -> bool: ...

    def hello(self) -> bytes: ...

    def respond(self, received: Received) -> bytes: ...

    def tend(self) -> bytes | None:
        """Do any work that is due between requests, and return a message to send, if any."""

    def idle(self) -> None:
        """Do any work that is due while there is no stream."""


def _is_of_a_round(request: Request | None) -> bool:
    """After other requests comes one that is not made twice, so it is a bad time to reconnect."""
    if isinstance(request, EvaluateRequest):
        return request.part == Part.VALIDATION
    return isinstance(request, TrainRequest)


def take_part(dialler: Dialler, session: StreamSession) -> None:
    """Answer the server's requests until its run is finished, reconnecting as often as needed."""
    wait_s, last_reason = _FIRST_WAIT_S, ""
    while True:
        stream = _Stream(dialler, session)
        stream.run()
        if session.is_finished:
            return
        if dialler.is_renewed():  # With no pause, since its team is waiting.
            continue
        if stream.was_answered:
            wait_s, last_reason = _FIRST_WAIT_S, ""
        if (reason := dialler.explain(stream.failure, stream.was_answered)) != last_reason:
            logger.info("No link to %s: %s. Trying again.", dialler.address, last_reason := reason)
        # The jitter keeps a cell's UEs from all dialling a restarted server at once.
        resume_at = time.monotonic() + wait_s * random.uniform(0.5, 1)
        while (left_s := resume_at - time.monotonic()) > 0:
            session.idle()
            time.sleep(min(left_s, _TEND_EVERY_S))
        wait_s = min(2 * wait_s, limits.LONGEST_WAIT_S)


class _Stream:
    """One connection to the server.

    The event loop moves its bytes and answers pings, while the thread that calls `run` works on the
    requests. Handing a request over takes a good part of a small update's time. So as long as a
    UE's updates are quick, and that thread has nothing to do, the loop computes them itself.
    """

    def __init__(self, dialler: Dialler, session: StreamSession) -> None:
        self._dialler, self._session, self._loop = dialler, session, event_loop()
        self.was_answered = False
        self.failure: grpc.RpcError | None = None
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._inbox: queue.SimpleQueue[Received | Exception | None] = queue.SimpleQueue()
        # Each count is written by one thread only.
        self._num_handed_over = self._num_finished = 0
        self._num_quick_steps = 0

    def run(self) -> None:
        """Answer requests until the stream breaks, the run ends or the certificate is renewed."""
        try:
            make_channel = self._dialler.channel_maker(grpc.aio)
        except NotDialledError as error:
            self.failure = error
            return
        self._send(self._session.hello())
        link = asyncio.run_coroutine_threadsafe(self._carry(make_channel), self._loop)
        try:
            self._answer_requests()
        finally:
            if not self._session.is_finished and self._dialler.is_renewed():
                self._send(pb.JoinRequest(renewing=pb.Renewing()).SerializeToString())
            self._send(None)
            concurrent.futures.wait([link], _FLUSH_S)
            link.cancel()
        if not link.cancelled():
            link.result()

    def _send(self, message: bytes | None) -> None:
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    def _answer_requests(self) -> None:
        try:
            while not self._session.is_finished and (received := self._next()):
                if isinstance(received, Exception):
                    raise received
                if not (self.was_answered or self._is_from_checked_server(received)):
                    return
                self.was_answered = True
                self._send(self._answer(received))
                self._num_finished += 1
                if _is_of_a_round(received.request) and self._dialler.is_renewed():
                    return
        except FedbeamError as error:
            field = "divergence" if isinstance(error, DivergedError) else "failure"
            setattr(last_message := pb.JoinRequest(), field, str(error))
            self._send(last_message.SerializeToString())
            raise

    def _answer(self, received: Received) -> bytes:
        started = time.monotonic()
        answer = self._session.respond(received)
        if isinstance(received.request, TrainRequest) and not self._session.needs_tending:
            was_quick = time.monotonic() - started < _QUICK_S
            self._num_quick_steps = received.request.hyperparameters.local_steps * was_quick
        elif received.request is None:  # It may have brought another model.
            self._num_quick_steps = 0
        return answer

    def _is_from_checked_server(self, first: Received) -> bool:
        """Return whether no other user took the port between checking its owner and connecting.

        A server that sends `Stop` may have closed its port since, and gets no answer anyway.
        """
        return first.message.HasField("stop") or self._dialler.is_same_server()

    def _next(self) -> Received | Exception | None:
        """Return None if the stream has ended, or should make way for a renewed certificate."""
        session = self._session
        while True:
            with suppress(queue.Empty):
                return take(self._inbox, _TEND_EVERY_S if session.needs_tending else _IDLE_S)
            if self._dialler.is_renewed():
                return None
            if news := session.tend():
                self._send(news)

    async def _carry(self, make_channel: Callable[[], grpc.aio.Channel]) -> None:
        """Move messages both ways until the call ends."""
        try:
            async with make_channel() as channel:
                call: Any = channel.stream_stream(METHOD)()
                heartbeat_call: Any = channel.stream_stream(limits.HEARTBEAT_METHOD)()
                beats = exchange_heartbeats(heartbeat_call)
                tasks = asyncio.create_task(self._write(call)), asyncio.create_task(beats)
                try:
                    async for message in call:
                        self._read(decode_request(message))
                finally:
                    for task in tasks:
                        task.cancel()
        except grpc.RpcError as error:
            self.failure = error
        except (DecodeError, ValueError) as error:
            logger.warning("The server sent a malformed message: %s", error)
        finally:
            self._inbox.put(None)

    async def _write(self, call: grpc.aio.StreamStreamCall[bytes, bytes]) -> None:
        with suppress(*ENDED):
            while (message := await self._outbox.get()) is not None:
                await call.write(message)
            await call.done_writing()

    def _read(self, received: Received) -> None:
        if received.message.HasField("ping"):
            self._outbox.put_nowait(pb.JoinRequest(pong=pb.Pong()).SerializeToString())
        elif received.message.HasField("revocations"):
            self._dialler.on_revocations(received.message.revocations)
        elif self._is_quick(received):
            try:
                self._outbox.put_nowait(self._answer(received))
            except Exception as error:
                self._hand_over(error)
        else:
            self._hand_over(received)

    def _is_quick(self, received: Received) -> bool:
        return (
            isinstance(received.request, TrainRequest)
            and 0 < received.request.hyperparameters.local_steps <= self._num_quick_steps
            and self._num_handed_over == self._num_finished
        )

    def _hand_over(self, work: Received | Exception) -> None:
        self._num_handed_over += 1
        self._inbox.put(work)
