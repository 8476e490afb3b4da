"""How a job server learns which UEs there are, and calls them to a job.

A client (a UE or an edge) holds a presence stream for as long as it is up. For each job that it is
called to it opens a second, ordinary stream, so no job leaves a trace in the next.
"""

import copy
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import fits
from fedbeam.errors import FedbeamError, InputError, is_transient
from fedbeam.federation.client import stopped
from fedbeam.jobs.releases import ModelId, ModelReceiver, Releases, check_file_names
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.limits import LONGEST_WAIT_S
from fedbeam.wire.serialization import PROTOCOL_VERSION, Received, read_shape, shape_message
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

_MAX_FAILURE_CHARS = 500


class JobOver(BaseException):
    """The job was cancelled or has ended. No handler of ordinary errors may catch this."""


@dataclass(frozen=True)
class Call:
    """A request to serve one run of a job, which needs data of `shape`.

    The `ticket` is new at each attempt, and admits a stream to that attempt only. With `is_check`
    nothing is trained: the UEs score the model of an earlier `run` on their new rows.
    """

    ticket: str
    job: str
    submitter: str
    shape: DataShape
    run: int = 0
    is_check: bool = False

    @property
    def model(self) -> ModelId:
        return ModelId(self.job, self.run)

    @classmethod
    def read(cls, call: pb.Call) -> Self | None:
        if not call.ticket:
            return None
        check_file_names(call.job, call.ticket)
        shape = read_shape(call.shape)
        return cls(call.ticket, call.job, call.submitter, shape, call.run, call.is_check)


def encode_call(call: Call | None) -> bytes:
    fields: dict[str, Any] = vars(call) | {"shape": shape_message(call.shape)} if call else {}
    return pb.JoinResponse(call=pb.Call(**fields)).SerializeToString()


@dataclass(frozen=True)
class UeProfile:
    """What decides which jobs a UE serves, the last call that it could not serve, and its models.

    Attributes:
        models: those that it has deployed, one for each job.
        releases_digest: that of the last releases whose models it holds, if it keeps any models.
    """

    shape: DataShape
    submitters: frozenset[str] = frozenset()
    failed_ticket: str = ""
    failure: str = ""
    models: frozenset[ModelId] = frozenset()
    releases_digest: str = ""

    def is_eligible(self, call: Call) -> bool:
        """Return whether the UE lists the job's submitter, and its data fits the job."""
        return call.submitter in self.submitters and fits(self.shape, call.shape)


Fleet = Counter[UeProfile]
"""How many UEs have each profile."""


def read_fleet(presence: pb.Presence) -> Fleet:
    """Return the UEs that a client speaks for."""
    fleet = Fleet()
    for group in presence.groups:
        # This text ends up on the submitter's terminal.
        failure = "".join(c if c.isprintable() else " " for c in group.failure[:_MAX_FAILURE_CHARS])
        shape, submitters = read_shape(group.shape), frozenset(group.submitters)
        holds = frozenset(map(ModelId.read, group.deployed)), group.releases_digest
        fleet[UeProfile(shape, submitters, group.failed_ticket, failure, *holds)] += group.num_ues
    if not presence.is_edge and fleet.total() != 1:
        raise InputError("A UE can speak only for itself.")
    return +fleet


class PresenceStream:
    """A client's standing stream, on which it reports its UEs and hears the present call.

    The stream has a thread of its own, which also calls `fleet` and the methods of `models`.
    """

    is_finished = False
    needs_tending = True

    def __init__(
        self, name: str, is_edge: bool, fleet: Callable[[], Fleet], models: ModelReceiver | None
    ) -> None:
        self._name, self._is_edge, self._fleet, self._models = name, is_edge, fleet, models
        self._call: Call | None = None
        self._served_ticket = ""
        self._retry_at = 0.0
        self._failure: tuple[str, str] | None = None
        self._refusal: FedbeamError | None = None
        self._last_sent = b""

    def serve(
        self, dialler: Dialler, work: Callable[[Call], None], pause: Callable[[], object]
    ) -> NoReturn:
        """Do the `work` of each call, and `pause` between them, until the server refuses us."""
        # A dialler remembers the certificate of its last channel, so each stream needs its own.
        threading.Thread(target=self._hold_open, args=[copy.copy(dialler)], daemon=True).start()
        while self._refusal is None:
            call = self._call
            if call and call.ticket != self._served_ticket and time.monotonic() > self._retry_at:
                self._answer(call, work)
            else:
                pause()
        raise self._refusal

    def check(self, call: Call) -> None:
        """Raise JobOver if the server has withdrawn this call."""
        if (present := self._call) is None or present.ticket != call.ticket:
            raise JobOver

    def hello(self) -> bytes:
        self._last_sent = self._presence()
        return self._last_sent

    def respond(self, received: Received) -> bytes:
        match (message := received.message).WhichOneof("body"):
            case "stop":
                raise stopped(message.stop, self._name)
            case "call":
                self._call = Call.read(message.call)
            case "releases" if self._models:
                self._models.follow(Releases.read(message.releases))
            case "model" if self._models:
                self._models.receive(ModelId.read(message.model.id), message.model.onnx)
        return self.hello()

    def tend(self) -> bytes | None:
        return self.hello() if self._presence() != self._last_sent else None

    def idle(self) -> None:
        """Keep the call while this stream is down, since the job's own stream may still work."""

    def _answer(self, call: Call, work: Callable[[Call], None]) -> None:
        if call.is_check:
            logger.info("Checking the model of %s on new rows.", call.model)
        else:
            logger.info("Serving job %s of %s.", call.job, call.submitter)
        self._failure = None
        try:
            work(call)
        except JobOver:  # The same call may come again, as from an edge that has restarted.
            if not call.is_check:  # A check has no other end.
                logger.info("Job %s is no longer called for.", call.job)
            return
        except Exception as error:  # Whatever a submitted model has caused, the next is served.
            reason = str(error) or type(error).__name__
            if is_transient(error):  # To the server, this client has only been away for a while.
                logger.warning("%s Job %s will be tried again.", reason, call.job)
                self._retry_at = time.monotonic() + LONGEST_WAIT_S
                return
            logger.warning("Job %s has failed here: %s", call.job, reason)
            if isinstance(error, InputError):  # These name the device or its files.
                reason = "The job does not suit the device's data or settings; its log says why."
            self._failure = call.ticket, reason
        else:
            logger.info("Job %s has handed over its model.", call.job)
        self._served_ticket = call.ticket

    def _hold_open(self, dialler: Dialler) -> None:
        try:
            take_part(dialler, self)
        except FedbeamError as error:
            self._refusal, self._call = error, None

    def _presence(self) -> bytes:
        presence = pb.Presence(
            protocol_version=PROTOCOL_VERSION,
            name=self._name,
            is_edge=self._is_edge,
            models=self._models.status().message() if self._models else None,
        )
        for ue, num_ues in self._fleet().items():
            if failure := self._failure:
                ue = replace(ue, failed_ticket=failure[0], failure=failure[1])
            presence.groups.add(
                num_ues=num_ues,
                shape=shape_message(ue.shape),
                submitters=sorted(ue.submitters),
                failed_ticket=ue.failed_ticket,
                failure=ue.failure,
                deployed=[model.message() for model in sorted(ue.models)],
                releases_digest=ue.releases_digest,
            )
        return pb.JoinRequest(presence=presence).SerializeToString(deterministic=True)
