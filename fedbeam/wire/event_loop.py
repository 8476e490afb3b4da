"""The event loop on which a process's gRPC links move their bytes, in a thread of its own.

All links share it, because gRPC's asyncio interface has one queue of events for the whole process.
"""

import asyncio
import functools
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import grpc

from fedbeam.wire import limits

T = TypeVar("T")
_starting = threading.Lock()
# Using a call that has ended raises one of these.
ENDED = grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError


class Stream(Protocol):
    """Either end of a call that carries bytes both ways."""

    async def read(self) -> Any: ...

    async def write(self, message: bytes, /) -> None: ...


def event_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _started_loop()


@functools.cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def run_on_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from another thread, and wait for its result."""
    return asyncio.run_coroutine_threadsafe(work, event_loop()).result()


async def exchange_heartbeats(stream: Stream, *endings: asyncio.Future[None]) -> None:
    """Send heartbeats and discard the other end's, until the call or one of `endings` ends."""

    async def discard() -> None:
        with suppress(*ENDED):
            while isinstance(await stream.read(), bytes):
                pass

    async def send() -> None:
        with suppress(*ENDED):
            while True:
                await asyncio.sleep(limits.HEARTBEAT_S)
                await stream.write(b"")

    tasks = asyncio.create_task(discard()), asyncio.create_task(send())
    try:
        await asyncio.wait([*tasks, *endings], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
