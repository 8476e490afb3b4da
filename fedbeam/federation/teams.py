"""Who is in which team. Teams change as seldom as possible.

The sums from before and after a change tell of the UE that has left or joined. A server therefore
never asks for a sum again with fewer members, and never regroups in order to find a member.
"""

import hashlib
import math
from collections.abc import Collection, Iterable

Members = tuple[str, ...]

MISSED_ROUNDS = 20
"""A team waits this many rounds for an absent member."""
ABSENCE_S = 15.0
"""Or this long, if the run cannot go on meanwhile."""


def deal(names: Iterable[str], team_size: int) -> list[Members]:
    """Deal UEs into teams by a hash of their names. Leftovers make some teams larger."""
    shuffled = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
    num_teams = max(1, len(shuffled) // team_size)
    return [tuple(sorted(shuffled[first::num_teams])) for first in range(num_teams)]


class Roster:
    """Decides on the teams of one server, from who is present at each moment.

    Args:
        usual_smallest: a team that has shrunk to this size still goes on.
        smallest: if there are fewer UEs than that in all, they form a team only down to this size.
    """

    def __init__(self, team_size: int, usual_smallest: int, smallest: int) -> None:
        self._size, self._usual_smallest, self.smallest = team_size, usual_smallest, smallest
        self.teams: list[Members] = []
        self.absent: dict[str, tuple[int, float]] = {}
        """For each absent member, the round and the time at which it was first missed."""
        self._former_team: dict[str, Members] = {}

    def review(
        self, present: Collection[str], round_number: int, now: float, is_stuck: bool
    ) -> set[str]:
        """Give newcomers a team, and go on without those who stay away. Return the latter."""
        teamed = {name for team in self.teams for name in team}
        self.absent = {
            name: self.absent.get(name, (round_number, now)) for name in teamed.difference(present)
        }
        patience_s = ABSENCE_S if is_stuck else math.inf
        gone = {
            name
            for name, (first_round, first_at) in self.absent.items()
            if round_number - first_round >= MISSED_ROUNDS or now - first_at >= patience_s
        }
        if gone or not teamed.issuperset(present):
            self._former_team |= {name: team for team in self.teams for name in gone & {*team}}
            self.teams = sorted(self._regrouped(gone, set(present) - teamed))
            self.absent = {name: since for name, since in self.absent.items() if name not in gone}
        return gone

    def _regrouped(self, gone: set[str], newcomers: set[str]) -> list[Members]:
        remaining = [{*team} - gone for team in self.teams]
        teams = [team for team in remaining if len(team) >= self._usual_smallest]
        loose = newcomers.union(*(team for team in remaining if len(team) < self._usual_smallest))
        if len(loose) >= self._size or (not teams and len(loose) >= self.smallest):
            teams += map(set, deal(loose, self._size))
        elif teams:
            for name in sorted(loose):  # One that returns prefers its former teammates.
                former = self._former_team.get(name, ())
                min(teams, key=lambda team: (team.isdisjoint(former), len(team))).add(name)
        return [part for team in teams for part in deal(team, self._size)]
