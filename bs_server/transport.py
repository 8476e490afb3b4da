"""The gRPC side of a server. It only moves bytes, on the process's event loop."""

import asyncio
import gc
import itertools
import queue
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import grpc

from bs_server.auth import Context, OwnerAuth, Refusal, TlsAuth
from bs_server.health import add_health_service
from fedbeam.errors import FedbeamError
from fedbeam.pki.credentials import Identity
from fedbeam.settings.network import Address
from fedbeam.waiting import take
from fedbeam.wire import limits
from fedbeam.wire.event_loop import event_loop, exchange_heartbeats, run_on_loop
from fedbeam.wire.serialization import METHOD
from fedbeam.wire.transport import Event

_FLUSH_S = 2.0
_REVIEW_EVERY_S = 1.0
# A round holds some objects for each client. If Python searched for garbage several times a round,
# it would pass over them again and again, which with 5,000 clients doubles a server's work.
_OBJECTS_PER_LINK = 100


class Link:
    """One client's open stream. Only `note_read` may be called from outside the event loop."""

    def __init__(self, number: int, identity: Identity | None, context: Context) -> None:
        self.outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._number, self._identity, self._context = number, identity, context
        self._ended: asyncio.Future[Refusal | None] = asyncio.Future()
        # Each pair is written by one thread only.
        self._num_received = self._received_bytes = 0
        self._num_read = self._read_bytes = 0

    async def run(self, on_event: Callable[[Event], None]) -> Refusal | None:
        """Move messages until the link ends. Return the refusal that ended it, if one did."""
        tasks = asyncio.create_task(self._read(on_event)), asyncio.create_task(self._write())
        try:
            return await self._ended
        finally:
            for task in tasks:
                task.cancel()
            on_event(Event(self._number, None, time.monotonic()))

    def end(self, refusal: Refusal | None) -> None:
        """End the link now, even if the client has stopped reading."""
        if not self._ended.done():
            self._ended.set_result(refusal)

    def note_read(self, message: bytes) -> None:
        self._num_read += 1
        self._read_bytes += len(message)

    async def _write(self) -> None:
        try:
            with suppress(grpc.aio.BaseError):  # The client has gone.
                while (message := await self.outbox.get()) is not None:
                    await self._context.write(message)
        finally:
            self.end(None)

    async def _read(self, on_event: Callable[[Event], None]) -> None:
        """Pass on the client's messages until it leaves, sends no hello in time, or floods."""
        with suppress(TimeoutError, grpc.aio.BaseError):
            message = await asyncio.wait_for(self._context.read(), limits.HELLO_TIMEOUT_S)
            while isinstance(message, bytes) and not self._is_flooding():
                self._num_received += 1
                self._received_bytes += len(message)
                on_event(Event(self._number, message, time.monotonic(), self._identity))
                message = await self._context.read()
        self.outbox.put_nowait(None)

    def _is_flooding(self) -> bool:
        return (
            self._num_received - self._num_read >= limits.MAX_UNREAD_MESSAGES
            or self._received_bytes - self._read_bytes > limits.MAX_UNREAD_BYTES
        )


class GrpcTransport:
    """The `Transport` over gRPC. It listens inside a `with` block, and `address` has its port."""

    def __init__(self, address: Address, tls: TlsAuth | None = None) -> None:
        self.address, self._tls = address, tls
        self.auth = tls or OwnerAuth()
        self.add_services: list[Callable[[grpc.aio.Server], None]] = []
        """Further services for the same port. Each must check its callers with `auth`."""
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._links: dict[int, Link] = {}
        self._link_ids = itertools.count()
        self._loop = event_loop()
        self._stopping: asyncio.Future[None] = self._loop.create_future()

    def __enter__(self) -> Self:
        self._server = run_on_loop(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        self._loop.call_soon_threadsafe(self._stopping.set_result, None)
        run_on_loop(self._server.stop(_FLUSH_S))

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        if messages:
            self._loop.call_soon_threadsafe(self._enqueue, messages)

    def hang_up(self) -> None:
        self.send([(link, None) for link in list(self._links)])

    def receive(self, timeout_s: float) -> list[Event]:
        events = []
        with suppress(queue.Empty):
            events.append(take(self._events, timeout_s))
            events += [self._events.get() for _ in range(self._events.qsize())]
        for event in events:
            if event.message is not None and (link := self._links.get(event.link)):
                link.note_read(event.message)
        return events

    def adopt_revocations(self, pem: bytes) -> None:
        """Act on the parent's revocation list, and pass it on."""
        if self._tls:
            self._tls.revocations.adopt(pem)
            self._loop.call_soon_threadsafe(self._review, self._tls)

    def _enqueue(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        for number, message in messages:
            if link := self._links.get(number):
                link.outbox.put_nowait(message)

    async def _start(self) -> grpc.aio.Server:
        # Each stream comes with one for its heartbeats.
        server = grpc.aio.server(
            options=limits.SERVER_OPTIONS, maximum_concurrent_rpcs=2 * limits.MAX_STREAMS
        )
        for path, handle in ((METHOD, self._join), (limits.HEARTBEAT_METHOD, self._beat)):
            _, service, method = path.split("/")
            # With no serializers, a broadcast is encoded once and bytes are counted as they are.
            methods: dict[str, Any] = {method: grpc.stream_stream_rpc_method_handler(handle)}
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service, methods)]
            )
        await add_health_service(server)
        for add_service in self.add_services:
            add_service(server)
        try:
            self.address = Address(self.address.host, self.auth.bind(server, self.address))
        except RuntimeError:
            raise FedbeamError(
                f"Cannot listen on {self.address}: is the port in use, or the host another machine?"
            ) from None
        await server.start()
        if self._tls:
            self._keep_reviewing(self._tls)
        return server

    async def _join(self, _: object, context: Context) -> None:
        number = next(self._link_ids)
        verdict = self.auth.member(number, context)
        if not isinstance(verdict, Refusal):
            link = self._links[number] = Link(number, verdict, context)
            gc.set_threshold(max(gc.get_threshold()[0], _OBJECTS_PER_LINK * len(self._links)))
            try:
                self._enqueue(self._tls.revocations_to_send() if self._tls else ())
                verdict = await link.run(self._events.put)
            finally:
                del self._links[number]
                if self._tls:
                    self._tls.release(number)
        if verdict:
            await context.abort(*verdict)

    def _review(self, tls: TlsAuth) -> None:
        for number, refusal in tls.lapsed_links().items():
            self._links[number].end(refusal)
        self._enqueue(tls.revocations_to_send())

    def _keep_reviewing(self, tls: TlsAuth) -> None:
        if not self._stopping.done():
            self._loop.call_later(_REVIEW_EVERY_S, self._keep_reviewing, tls)
            self._review(tls)

    async def _beat(self, _: object, context: Context) -> None:
        await exchange_heartbeats(context, self._stopping)
