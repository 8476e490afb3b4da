"""Who is there to serve jobs, and which job they are called to."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import check_fit
from fedbeam.errors import InputError
from fedbeam.settings.jobs import JOB_ID_PATTERN
from fedbeam.wire.greeting import read_shape, shape_message
from fedbeam.wire.v1 import federation_pb2 as pb

_MAX_FAILURE_CHARS = 500


class JobOver(BaseException):
    """The job is no longer called for. It unwinds the work on it, past every handler of errors."""


@dataclass(frozen=True)
class Call:
    """A job that wants UEs with data of `shape`. The fields are explained in the protocol."""

    ticket: str
    job: str
    submitter: str
    is_built_in: bool
    shape: DataShape

    @classmethod
    def read(cls, call: pb.Call) -> Self | None:
        if not call.ticket:
            return None
        if not re.fullmatch(JOB_ID_PATTERN, call.job):  # Agents name a folder after it.
            raise InputError(f"The server calls to a job with the invalid id {call.job!r:.80}.")
        return cls(call.ticket, call.job, call.submitter, call.is_built_in, read_shape(call.shape))


@dataclass(frozen=True)
class Attendee:
    """All that decides which jobs a UE serves."""

    shape: DataShape
    submitters: frozenset[str] = frozenset()
    failed_ticket: str = ""
    failure: str = ""

    def is_wanted(self, call: Call) -> bool:
        """Return whether its data fits the job, and its owner allows it."""
        return fits(self.shape, call.shape) and (
            call.is_built_in or call.submitter in self.submitters
        )


Attendees = Counter[Attendee]
"""How many UEs there are of each kind."""


def fits(shape: DataShape, wanted: DataShape) -> bool:
    try:
        check_fit(shape, wanted, "", "")
    except InputError:
        return False
    return True


def encode_call(call: Call | None) -> bytes:
    fields: dict[str, Any] = vars(call) | {"shape": shape_message(call.shape)} if call else {}
    return pb.JoinResponse(call=pb.Call(**fields)).SerializeToString()


def group_messages(attendees: Attendees) -> list[pb.Group]:
    return [
        pb.Group(
            num_ues=num_ues,
            shape=shape_message(attendee.shape),
            submitters=sorted(attendee.submitters),
            failed_ticket=attendee.failed_ticket,
            failure=attendee.failure,
        )
        for attendee, num_ues in attendees.items()
    ]


def read_attendees(presence: pb.Presence) -> Attendees:
    attendees = Attendees()
    for group in presence.groups:
        # It ends up on the submitter's terminal.
        failure = "".join(c if c.isprintable() else " " for c in group.failure[:_MAX_FAILURE_CHARS])
        shape, submitters = read_shape(group.shape), frozenset(group.submitters)
        attendees[Attendee(shape, submitters, group.failed_ticket, failure)] += group.num_ues
    if not presence.is_edge and attendees.total() != 1:
        raise InputError("A UE can speak only for itself.")
    return +attendees
