"""The optimizer's main loop."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

import zmq

from edge_optimizer.listener import is_from_owner, listening
from edge_optimizer.requests import RequestHandler
from edge_optimizer.runs import Runs
from fedbeam.metrics.exporter import Exporter
from fedbeam.settings.network import Address, OptimizerSettings
from fedbeam.wire.v1 import tuning_pb2 as pb

# How often a quiet optimizer looks for idle runs and for a signal.
_TICK_MS = 200
_NOT_YOURS = pb.OptimizerReply(
    error=pb.OptimizerError(
        code=pb.OptimizerError.CODE_INVALID,
        message="Without --certs an optimizer serves only its own user.",
    )
).SerializeToString()


def serve(settings: OptimizerSettings, on_ready: Callable[[dict[str, str]], None]) -> None:
    """Serve runs until SIGINT or SIGTERM. Call it from the main thread.

    `on_ready` gets the addresses that were bound: `listen` and, if it was asked for, `metrics`.
    """
    with (
        _stop_on_signal() as stop,
        listening(settings.listen, settings.certs) as socket,
        contextlib.closing(Exporter()) as exporter,
    ):
        runs = Runs(exporter, settings.max_runs, settings.idle_expiry_s)
        handler = RequestHandler(runs, exporter.registry)
        addresses = {"listen": socket.getsockopt_string(zmq.LAST_ENDPOINT)}
        if settings.metrics:
            addresses["metrics"] = str(exporter.serve(Address.parse(settings.metrics)))
        on_ready(addresses)
        while not stop.is_set():
            runs.expire(time.monotonic())
            tick_end = time.monotonic() + _TICK_MS / 1000
            while time.monotonic() < tick_end and socket.poll(_TICK_MS):
                _answer_one(socket, handler, has_keys=settings.certs is not None)


def _answer_one(socket: zmq.Socket[bytes], handler: RequestHandler, has_keys: bool) -> None:
    sender, *frames = socket.recv_multipart(copy=False)
    # REQ sockets put an empty frame first, and expect it back.
    delimiter = [frames.pop(0)] if len(frames) > 1 and not len(frames[0]) else []
    # A peer can choose any routing id, so it is identified by the key that it proved to have.
    client_key = str(frames[-1].get("User-Id")) if has_keys else ""
    if not (has_keys or is_from_owner(frames[-1])):
        socket.send_multipart([sender, *delimiter, _NOT_YOURS])
        return
    reply = handler.answer([frame.buffer for frame in frames], client_key, time.monotonic())
    # A ROUTER never blocks: it drops replies to a peer that is gone or does not read.
    socket.send_multipart([sender, *delimiter, reply])


@contextlib.contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    stop = threading.Event()
    with contextlib.ExitStack() as undo:
        for number in (signal.SIGINT, signal.SIGTERM):
            previous = signal.signal(number, lambda *_: stop.set())
            undo.callback(signal.signal, number, previous)
        yield stop
