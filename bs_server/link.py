"""One member's stream, for as long as it is open."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import grpc

from fedbeam.pki.identity import Identity
from fedbeam.wire.limits import HELLO_TIMEOUT_S, MAX_UNREAD_BYTES, MAX_UNREAD_MESSAGES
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
