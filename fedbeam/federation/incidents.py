"""What has gone wrong with each of a server's clients, so that its status can name them.

Nothing here affects training, and nothing is stored. The thread of the rounds writes it, and that
of the status service reads it.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from fedbeam.wire.limits import MAX_STREAMS

Kind = Literal["late", "refused", "bounded", "set_aside", "flagged", "turned_away", "failed"]
"""The first four happen to a client's updates; `set_aside` is noted when a job's run ends. A client
that is `flagged` doubts its own data, one that is `turned_away` was not allowed to join, and one
that has `failed` left with an error."""

_MAX_REASON_CHARS = 300


@dataclass(frozen=True)
class Incident:
    """How often one kind of thing has happened to a client, and when and why it last did.

    `team` is set if it happened to a team's sum, so that it may be any member's doing.
    """

    count: int
    at: float
    reason: str
    team: str


class IncidentLog:
    """Keeps each client's latest incident of each kind, and what the server is waiting for.

    Attributes:
        by_name: the clients' incidents. Those that have had none for longest are forgotten first.
        waiting: when the server last could not go on, and for whom it was waiting.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.by_name: OrderedDict[str, dict[Kind, Incident]] = OrderedDict()
        self.waiting: tuple[float, str] | None = None

    def note(self, kind: Kind, names: Iterable[str], reason: str = "", team: str = "") -> None:
        for name in names:
            own = self.by_name.setdefault(name, {})
            count = own[kind].count + 1 if kind in own else 1
            own[kind] = Incident(count, self.clock(), reason[:_MAX_REASON_CHARS], team)
            self.by_name.move_to_end(name)
        while len(self.by_name) > MAX_STREAMS:
            self.by_name.popitem(last=False)

    def note_of_sum(self, kind: Kind, contributor: str, reason: str) -> int:
        """Note an incident of a UE, an edge or each member of a team. Return its count so far."""
        names = contributor.split("&")
        self.note(kind, names, reason, contributor if len(names) > 1 else "")
        latest = self.by_name.get(names[0], {}).get(kind)  # A readmission may have cleared it.
        return latest.count if latest else 0

    def clear(self, kind: Kind, name: str) -> None:
        self.by_name.get(name, {}).pop(kind, None)

    def forget(self, ue: str) -> None:
        """Forget a client's incidents, and that its team was set aside."""
        if verdict := self.by_name.pop(ue, {}).get("set_aside"):
            for teammate in verdict.team.split("&"):
                self.clear("set_aside", teammate)

    def note_wait(self, describe: Callable[[], str]) -> None:
        """Take note that the server is still waiting. It is described at most once a second."""
        if self.waiting is None or self.clock() > self.waiting[0] + 1:
            self.waiting = self.clock(), describe()
