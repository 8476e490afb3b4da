"""Whether the UEs that are connected can serve a job."""

from dataclasses import dataclass
from typing import Self

from fedbeam.data.fit import describe
from fedbeam.plurals import counted
from fedbeam.wire.jobs.calls import Attendees, Call, fits


@dataclass(frozen=True)
class Turnout:
    """Counts of UEs, each a part of the one before. `failure` is that of one who dropped out."""

    call: Call
    num_connected: int
    num_fitting: int
    num_willing: int
    num_able: int
    failure: str

    @classmethod
    def of(cls, attendees: Attendees, call: Call) -> Self:
        willing = {each: n for each, n in attendees.items() if each.is_wanted(call)}
        failed = [each for each in willing if each.failed_ticket == call.ticket]
        return cls(
            call,
            num_connected=attendees.total(),
            num_fitting=sum(n for each, n in attendees.items() if fits(each.shape, call.shape)),
            num_willing=sum(willing.values()),
            num_able=sum(n for each, n in willing.items() if each not in failed),
            failure=failed[0].failure if failed else "",
        )

    def shortage(self, num_needed: int) -> str:
        """Say why there are too few, or nothing if there are enough."""
        if self.num_able >= num_needed:
            return ""
        if self.failure:
            num_failed = self.num_willing - self.num_able
            return (
                f"{num_failed} of {counted(self.num_willing, 'UE')} cannot run it. {self.failure}"
            )
        fitting = (
            f"It needs {counted(num_needed, 'UE')} with {describe(self.call.shape)}; the data of "
            f"{self.num_fitting} of the {self.num_connected} connected fits."
        )
        if self.num_willing == self.num_fitting:
            return fitting
        return (
            f"{fitting} The server cannot confirm the model as built in, and "
            f"--submitters lists {self.call.submitter} on {self.num_willing} of those UEs."
        )
