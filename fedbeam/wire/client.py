"""Holds a member's stream to its server open, through restarts and broken links."""

import logging
import queue
import random
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

import grpc
from google.protobuf.message import DecodeError

from fedbeam.errors import DivergedError, FedbeamError
from fedbeam.wire.dialling import Dialler
from fedbeam.wire.limits import LONGEST_WAIT_S
from fedbeam.wire.messages import METHOD, Received, decode_order
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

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
