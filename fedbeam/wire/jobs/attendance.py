"""A member's standing stream to a job server."""

import copy
import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from fedbeam.errors import FedbeamError
from fedbeam.wire.greeting import PROTOCOL_VERSION
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.jobs.calls import Attendees, Call, JobOver, group_messages
from fedbeam.wire.messages import Received
from fedbeam.wire.responder import stopped
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)


class Attendance:
    """On a thread of its own, it tells the server who is here and learns what is called for.

    `attendees` and `on_call` are called on that thread; the latter after each word of the server.
    """

    is_finished = False
    needs_tending = True

    def __init__(
        self,
        name: str,
        is_edge: bool,
        attendees: Callable[[], Attendees],
        on_call: Callable[[], None] = lambda: None,
    ) -> None:
        self._name, self._is_edge = name, is_edge
        self._attendees, self._on_call = attendees, on_call
        self._call: Call | None = None
        self._served_ticket = ""
        self._failure: tuple[str, str] | None = None
        self._fatal: FedbeamError | None = None
        self._told = b""

    def serve(
        self, dialler: Dialler, work: Callable[[Call], None], pause: Callable[[], object]
    ) -> NoReturn:
        """Do the `work` of each call, and `pause` between them, until the server refuses us."""
        # A dialler remembers the certificate that its one channel was opened with.
        threading.Thread(target=self._attend, args=[copy.copy(dialler)], daemon=True).start()
        while self._fatal is None:
            if (call := self._call) and call.ticket != self._served_ticket:
                self._answer(call, work)
            else:
                pause()
        raise self._fatal

    def check(self, call: Call) -> None:
        if self._call is None or self._call.ticket != call.ticket:
            raise JobOver

    def hello(self) -> bytes:
        self._told = self._presence()
        return self._told

    def respond(self, received: Received) -> bytes:
        if received.message.HasField("stop"):
            raise stopped(received.message.stop, self._name)
        self._call = Call.read(received.message.call)
        self._on_call()
        return self.hello()

    def tend(self) -> bytes | None:
        return self.hello() if self._presence() != self._told else None

    def idle(self) -> None:
        """The call stands while the server is away: the job's stream may be sound."""

    def _answer(self, call: Call, work: Callable[[Call], None]) -> None:
        logger.info("Serving job %s of %s.", call.job, call.submitter)
        self._failure = None
        try:
            work(call)
        except JobOver:  # The same call may come again, as from an edge that has restarted.
            logger.info("Job %s is no longer called for.", call.job)
            return
        except Exception as error:  # Whatever a submitted model has caused, the next is served.
            self._failure = call.ticket, str(error) or type(error).__name__
            logger.warning("Job %s has failed here: %s", call.job, self._failure[1])
        else:
            logger.info("Job %s has handed over its model.", call.job)
        self._served_ticket = call.ticket

    def _attend(self, dialler: Dialler) -> None:
        try:
            take_part(dialler, self)
        except FedbeamError as error:
            self._fatal, self._call = error, None
            self._on_call()

    def _presence(self) -> bytes:
        attendees = Attendees()
        for attendee, num_ues in self._attendees().items():
            if failure := self._failure:
                attendee = replace(attendee, failed_ticket=failure[0], failure=failure[1])
            attendees[attendee] += num_ues
        presence = pb.Presence(
            protocol_version=PROTOCOL_VERSION,
            name=self._name,
            is_edge=self._is_edge,
            groups=group_messages(attendees),
        )
        return pb.JoinRequest(presence=presence).SerializeToString(deterministic=True)
