"""The gRPC side of a server. It only moves bytes; an event loop in its own thread does that."""

import asyncio
import itertools
import queue
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import grpc

from bs_server.health import add_health_service
from fedbeam.errors import FedbeamError
from fedbeam.pki.credentials import Identity
from fedbeam.settings.address import Address
from fedbeam.wire.grpc_client import require_loopback
from fedbeam.wire.limits import (
    HELLO_TIMEOUT_S,
    MAX_STREAMS,
    MAX_UNREAD_BYTES,
    MAX_UNREAD_MESSAGES,
    SERVER_OPTIONS,
)
from fedbeam.wire.messages import METHOD
from fedbeam.wire.transport import Event

Context = grpc.aio.ServicerContext[bytes, bytes]


class Refusal(NamedTuple):
    """A member gives up on PERMISSION_DENIED, and dials again after any other code."""

    code: grpc.StatusCode
    reason: str


class Link:
    """Only `note_read` may be called from outside the event loop."""

    def __init__(self, number: int, identity: Identity | None, context: Context) -> None:
        self.outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._number, self._identity, self._context = number, identity, context
        self._ended: asyncio.Future[Refusal | None] = asyncio.Future()
        # Each pair is written by one thread only.
        self._num_received = self._received_bytes = 0
        self._num_read = self._read_bytes = 0

    async def run(self, on_event: Callable[[Event], None]) -> Refusal | None:
        """Move messages until the link ends. Return what it was ended with."""
        tasks = asyncio.create_task(self._read(on_event)), asyncio.create_task(self._write())
        try:
            return await self._ended
        finally:
            for task in tasks:
                task.cancel()
            on_event(Event(self._number, None, time.monotonic()))

    def end(self, refusal: Refusal | None) -> None:
        """End the link now, even if the member has stopped reading."""
        if not self._ended.done():
            self._ended.set_result(refusal)

    def note_read(self, message: bytes) -> None:
        self._num_read += 1
        self._read_bytes += len(message)

    async def _write(self) -> None:
        try:
            with suppress(grpc.aio.BaseError):  # The member has gone.
                while (message := await self.outbox.get()) is not None:
                    await self._context.write(message)
        finally:
            self.end(None)

    async def _read(self, on_event: Callable[[Event], None]) -> None:
        """gRPC hands over whole messages only, so an upload that is cut short never arrives."""
        with suppress(TimeoutError, grpc.aio.BaseError):
            message = await asyncio.wait_for(self._context.read(), HELLO_TIMEOUT_S)
            while isinstance(message, bytes) and not self._is_flooding():
                self._num_received += 1
                self._received_bytes += len(message)
                on_event(Event(self._number, message, time.monotonic(), self._identity))
                message = await self._context.read()
        self.outbox.put_nowait(None)

    def _is_flooding(self) -> bool:
        return (
            self._num_received - self._num_read >= MAX_UNREAD_MESSAGES
            or self._received_bytes - self._read_bytes > MAX_UNREAD_BYTES
        )


if TYPE_CHECKING:
    from bs_server.auth import Gate

T = TypeVar("T")
_FLUSH_S = 2.0
_REVIEW_EVERY_S = 1.0


class GrpcTransport:
    """Listens from `__enter__` to `__exit__`. `address` then has the port that was bound."""

    def __init__(self, address: Address, gate: "Gate | None" = None) -> None:
        if gate is None:
            require_loopback(address, "server", "cloud", listen=address)
        self.address, self._gate = address, gate
        self.add_services: list[Callable[[grpc.aio.Server], None]] = []
        """Those that are listed before `__enter__` share the port."""
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._links: dict[int, Link] = {}
        self._link_ids = itertools.count()
        self._loop = asyncio.new_event_loop()

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._server = self._call(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        self._call(self._server.stop(_FLUSH_S))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        if messages:
            self._loop.call_soon_threadsafe(self._enqueue, messages)

    def hang_up(self) -> None:
        self.send([(link, None) for link in list(self._links)])

    def receive(self, timeout_s: float) -> list[Event]:
        events = []
        with suppress(queue.Empty):
            events.append(self._events.get(timeout=timeout_s))
            events += [self._events.get() for _ in range(self._events.qsize())]
        for event in events:
            if event.message is not None and (link := self._links.get(event.link)):
                link.note_read(event.message)
        return events

    def adopt_revocations(self, pem: bytes) -> None:
        """Act on the parent's revocation list, and pass it on."""
        if self._gate:
            self._gate.revocations.adopt(pem)
            self._loop.call_soon_threadsafe(self._review, self._gate)

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _enqueue(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        for number, message in messages:
            if link := self._links.get(number):
                link.outbox.put_nowait(message)

    async def _start(self) -> grpc.aio.Server:
        server = grpc.aio.server(options=SERVER_OPTIONS, maximum_concurrent_rpcs=MAX_STREAMS)
        _, service, method = METHOD.split("/")
        # With no serializers, a broadcast is encoded once and bytes are counted as they are.
        handlers: dict[str, Any] = {method: grpc.stream_stream_rpc_method_handler(self._join)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        await add_health_service(server)
        for add_service in self.add_services:
            add_service(server)
        self.address = Address(self.address.host, self._bind(server))
        await server.start()
        if self._gate:
            self._keep_reviewing(self._gate)
        return server

    def _bind(self, server: grpc.aio.Server) -> int:
        try:
            if self._gate:
                return server.add_secure_port(str(self.address), self._gate.server_credentials())
            return server.add_insecure_port(str(self.address))
        except RuntimeError:
            raise FedbeamError(
                f"Cannot listen on {self.address}: is the port in use, or the host another machine?"
            ) from None

    async def _join(self, _: object, context: Context) -> None:
        number, gate = next(self._link_ids), self._gate
        verdict = gate.admit(number, context.auth_context()) if gate else None
        if not isinstance(verdict, Refusal):
            link = self._links[number] = Link(number, verdict, context)
            try:
                self._enqueue(gate.news() if gate else ())
                verdict = await link.run(self._events.put)
            finally:
                del self._links[number]
                if gate:
                    gate.release(number)
        if verdict:
            await context.abort(*verdict)

    def _review(self, gate: "Gate") -> None:
        for number, refusal in gate.review().items():
            self._links[number].end(refusal)
        self._enqueue(gate.news())

    def _keep_reviewing(self, gate: "Gate") -> None:
        self._loop.call_later(_REVIEW_EVERY_S, self._keep_reviewing, gate)
        self._review(gate)
