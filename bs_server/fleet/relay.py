"""An edge's link to its parent's fleet service: its status goes up, and exclusions come down."""

import asyncio
import copy
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import grpc

from bs_server.fleet.service import FleetService
from fedbeam.wire.grpc_client import Dialler
from fedbeam.wire.v1 import fleet_pb2 as pb
from fedbeam.wire.v1.fleet_pb2_grpc import FleetServiceStub

# This is short, so that an edge hears who is excluded before it has rejoined its parent's run.
_REDIAL_S = 0.5
_REFUSED_REDIAL_S = 30.0


@contextmanager
def reporting_to(dialler: Dialler, service: FleetService) -> Iterator[None]:
    """Keep the link open in a thread. It is dialled anew when the certificate is renewed.

    The link for training reports any trouble in dialling, so this one reports none.
    """
    is_over, dialler = threading.Event(), copy.copy(dialler)

    def should_end() -> bool:
        return is_over.is_set() or dialler.is_renewed()

    def keep_open() -> None:
        pause_s = 0.0
        while not is_over.wait(pause_s):
            pause_s = _REDIAL_S
            try:
                with dialler.open_channel() as channel:
                    _answer_parent(FleetServiceStub(channel), service, should_end)
            except grpc.RpcError as error:
                if error.code() in (
                    grpc.StatusCode.UNIMPLEMENTED,
                    grpc.StatusCode.PERMISSION_DENIED,
                ):
                    pause_s = _REFUSED_REDIAL_S

    threading.Thread(target=keep_open, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _answer_parent(
    parent: FleetServiceStub, service: FleetService, should_end: Callable[[], bool]
) -> None:
    def requests() -> Iterator[pb.RelayRequest]:
        while not should_end():
            with suppress(queue.Empty):
                if (request := outbox.get(timeout=1)) is None:
                    return
                yield request

    outbox: queue.SimpleQueue[pb.RelayRequest | None] = queue.SimpleQueue()
    outbox.put(pb.RelayRequest(name=service.fleet.server.name))
    try:
        for message in parent.Relay(requests()):
            service.fleet.adopt(message.excluded, message.readmitted)
            if message.wants_status:
                asked = asyncio.run_coroutine_threadsafe(service.status(""), service.loop)
                outbox.put(pb.RelayRequest(status=asked.result()))
            else:
                news = service.tell_edges(list(message.readmitted))
                asyncio.run_coroutine_threadsafe(news, service.loop)
    finally:
        outbox.put(None)
