"""The UEs and edges of one server, however they are reached."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

from fedbeam.learning.versions import Version
from fedbeam.learning.work import Answer, Order


@dataclass
class Counts:
    """What a server counts. `uplink` and `downlink` are the UEs' links, `backhaul` the edges'."""

    uplink_bytes: int = 0
    downlink_bytes: int = 0
    backhaul_up_bytes: int = 0
    backhaul_down_bytes: int = 0
    num_late: int = 0
    num_rejected: int = 0
    num_bounded: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: n + vars(other)[name] for name, n in vars(self).items()})

    def add(self, other: Self) -> None:
        vars(self).update(vars(self + other))

    def __sub__(self, other: Self) -> Self:
        return type(self)(**{name: n - vars(other)[name] for name, n in vars(self).items()})


@dataclass(frozen=True)
class Census:
    """The UEs behind one link, their training rows, and the bytes that those rows take."""

    num_ues: int = 0
    num_rows: int = 0
    data_bytes: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: n + vars(other)[name] for name, n in vars(self).items()})


@dataclass(eq=False)
class Request:
    """An order on its way. `answer` stays None if the member leaves or sends nonsense."""

    name: str
    order: Order
    sent_at: float
    to_edge: bool
    version: Version | None = None
    was_repeated: bool = False
    answer: Answer | None = None
    took_s: float = 0.0


@dataclass(eq=False)
class Member:
    """A UE or an edge that has the bundle. It is idle while nothing is `pending`."""

    name: str
    is_edge: bool
    census: Census
    pending: dict[int, Request] = field(default_factory=dict)


class Cohort(Protocol):
    counts: Counts
    """Since the start, and including what the edges below have counted."""

    def members(self) -> list[Member]:
        """Return those who are connected, in the order of their names."""

    def absentees(self) -> list[str]:
        """Return the names of those who were members once, and are not now."""

    def ask(self, version: Version | None, orders: Mapping[str, Order]) -> list[Request]:
        """Send orders, with whatever brings each member's model to this version."""

    def poll(self, timeout_s: float) -> list[Request]:
        """Wait until anything happens, and return the requests that have come to an end."""


def census(cohort: Cohort) -> Census:
    return sum((member.census for member in cohort.members()), Census())
