"""The gRPC side of a server. It only moves bytes; an event loop in its own thread does that."""

import asyncio
import itertools
import queue
import threading
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import grpc

from fedbeam.errors import FedbeamError
from fedbeam.settings.address import Address
from fedbeam.wire.dialling import require_loopback
from fedbeam.wire.limits import HELLO_TIMEOUT_S, MAX_STREAMS, MAX_UNREAD_MESSAGES, SERVER_OPTIONS
from fedbeam.wire.messages import METHOD
from fedbeam.wire.transport import Event

T = TypeVar("T")
Context = grpc.aio.ServicerContext[bytes, bytes]
_FLUSH_S = 2.0


@dataclass
class _Link:
    outbox: asyncio.Queue[bytes | None] = field(default_factory=asyncio.Queue)
    # Each is written by one thread only.
    num_received: int = 0
    num_read: int = 0


class GrpcTransport:
    """Listens from `__enter__` to `__exit__`. `address` then has the port that was bound."""

    def __init__(self, address: Address) -> None:
        require_loopback(address, "listen on")
        self.address = address
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._links: dict[int, _Link] = {}
        self._link_ids = itertools.count()
        self._loop = asyncio.new_event_loop()

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._server = self._call(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self.send([(link, None) for link in list(self._links)])
        self._call(self._server.stop(_FLUSH_S))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        if messages:
            self._loop.call_soon_threadsafe(self._enqueue, messages)

    def receive(self, timeout_s: float) -> list[Event]:
        events = []
        with suppress(queue.Empty):
            events.append(self._events.get(timeout=timeout_s))
            events += [self._events.get() for _ in range(self._events.qsize())]
        for event in events:
            if link := self._links.get(event.link):
                link.num_read += 1
        return events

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
        try:
            port = server.add_insecure_port(str(self.address))
        except RuntimeError:
            raise FedbeamError(f"Cannot listen on {self.address}: is the port in use?") from None
        self.address = Address(self.address.host, port)
        await server.start()
        return server

    async def _join(self, _: object, context: Context) -> None:
        number, link = next(self._link_ids), _Link()
        self._links[number] = link
        reader = asyncio.create_task(self._read(number, link, context))
        try:
            with suppress(grpc.aio.BaseError):  # The member has gone.
                while (message := await link.outbox.get()) is not None:
                    await context.write(message)
        finally:
            reader.cancel()
            del self._links[number]
            self._events.put(Event(number, None, time.monotonic()))

    async def _read(self, number: int, link: _Link, context: Context) -> None:
        """gRPC hands over whole messages only, so an upload that is cut short never arrives."""
        with suppress(TimeoutError, grpc.aio.BaseError):
            message = await asyncio.wait_for(context.read(), HELLO_TIMEOUT_S)
            while (
                isinstance(message, bytes)
                and link.num_received - link.num_read < MAX_UNREAD_MESSAGES
            ):
                link.num_received += 1
                self._events.put(Event(number, message, time.monotonic()))
                message = await context.read()
        link.outbox.put_nowait(None)
