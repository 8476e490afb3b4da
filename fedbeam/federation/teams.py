"""Who is in which team. Teams change as seldom as possible.

The sums from before and after a change tell of the UE that has left or joined. A server therefore
goes on without a member only after a sustained absence, and never regroups in order to find one.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass

from fedbeam.settings.training import MIN_TEAM

Members = tuple[str, ...]

MISSED_ROUNDS = 20
"""A team waits this many rounds for a member that is absent, late or faulty."""
ABSENCE_S = 15.0
"""Or this long, if the run cannot go on meanwhile."""
_MAX_DOUBLINGS = 6


def deal(names: Iterable[str], team_size: int) -> list[Members]:
    """Deal UEs into teams by a hash of their names. Leftovers make some teams larger."""
    shuffled = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
    num_teams = max(1, len(shuffled) // team_size)
    return [tuple(sorted(shuffled[first::num_teams])) for first in range(num_teams)]


@dataclass
class _Standing:
    """What a server remembers of one UE.

    Attributes:
        home: the last team in which it has agreed on masks.
        is_faulty: whether its latest part of a sum was unusable.
        missed: the rounds that it has failed since its team's last update was used.
        failing_since: when its present failure began.
        next_chance: a round and a time. Until one of them comes, it is put into no team, or with
            `stays_home` into no other than its home.
    """

    home: Members = ()
    is_faulty: bool = False
    missed: int = 0
    failing_since: float | None = None
    num_setbacks: int = 0
    next_chance: tuple[int, float] | None = None
    stays_home: bool = False


class Roster:
    """Decides on the teams of one server, from how its UEs fare.

    Args:
        smallest: if there are too few UEs for a usual team, they form one only down to this size.

    Attributes:
        is_waiting: whether a regrouping is due, but must wait for the next round.
    """

    def __init__(self, team_size: int, smallest: int) -> None:
        self._size, self.smallest = team_size, smallest
        self.teams: list[Members] = []
        self.is_waiting = False
        self._ues = defaultdict[str, _Standing](_Standing)
        self._round, self._now = 0, 0.0
        self._failed_this_round: set[str] = set()

    def note_agreement(self, team: Members) -> None:
        for name in team:
            self._ues[name].home, self._ues[name].is_faulty = team, False

    def note_use(self, team: Members) -> None:
        for name in team:
            self._ues[name].missed = 0

    def note_faults(self, team: Members, faulty: Collection[str]) -> None:
        self._failed_this_round.update(faulty)
        for name in team:
            self._ues[name].is_faulty = name in faulty

    def note_refusals(self, team: Members, refusers: Collection[str]) -> None:
        """Dissolve a new team that some have refused. They then wait for their last one."""
        if all(self._ues[name].home == team for name in refusers):
            self.note_faults(team, refusers)
            return
        self.teams = [each for each in self.teams if each != team]
        for name in refusers:
            self._set_back(name, stays_home=True)

    def awaited(self, present: Set[str]) -> set[str]:
        """Return the members of teams who are away or late."""
        return {name for team in self.teams for name in team} - present

    def review(
        self,
        connected: Set[str],
        present: Set[str],
        when: tuple[int, float],
        is_stuck: bool,
        fixed: Collection[Members] = (),
    ) -> None:
        """Give newcomers a team, and go on without those who keep failing.

        Args:
            present: those of the connected UEs who are not late.
            when: the round's number, and the time.
            is_stuck: whether the run cannot go on with the teams as they are.
            fixed: teams that must not change now, because this round has their sums.
        """
        is_stuck, self.is_waiting = is_stuck or self.is_waiting, False
        gone = self._failing(present, when, is_stuck)
        for ue in self._ues.values():
            if ue.next_chance and (
                self._round >= ue.next_chance[0] or (is_stuck and self._now >= ue.next_chance[1])
            ):
                ue.next_chance, ue.stays_home = None, False
        left_out = {name for name, ue in self._ues.items() if ue.next_chance and not ue.stays_home}
        teamed = {name for team in self.teams for name in team}
        if not gone and teamed >= present - left_out:
            return
        teams = self._regrouped(gone, (teamed | present) - gone - left_out)
        if not set(teams).issuperset(fixed):
            self.is_waiting = True
            return
        self.teams = sorted(teams)
        for name in gone:
            self._ues[name] = _Standing(
                self._ues[name].home, num_setbacks=self._ues[name].num_setbacks
            )
            if name in connected:  # It is slow or faulty, so each chance comes twice as late.
                self._set_back(name, stays_home=False)

    def _failing(self, present: Set[str], when: tuple[int, float], is_stuck: bool) -> set[str]:
        """Count the members' failures, and return those who have failed for too long."""
        is_new_round, (self._round, self._now), gone = when[0] > self._round, when, set()
        for name in (name for team in self.teams for name in team):
            ue, is_away = self._ues[name], name not in present
            ue.missed += is_new_round and (is_away or name in self._failed_this_round)
            if not (is_away or ue.is_faulty):
                ue.failing_since = None
                continue
            ue.failing_since = self._now if ue.failing_since is None else ue.failing_since
            if ue.missed > MISSED_ROUNDS or (
                is_stuck and self._now >= ue.failing_since + ABSENCE_S
            ):
                gone.add(name)
        if is_new_round:
            self._failed_this_round.clear()
        return gone

    def _set_back(self, name: str, stays_home: bool) -> None:
        ue = self._ues[name]
        factor = 2 ** min(ue.num_setbacks, _MAX_DOUBLINGS)
        ue.next_chance = self._round + factor * MISSED_ROUNDS, self._now + factor * ABSENCE_S
        ue.num_setbacks, ue.stays_home = ue.num_setbacks + 1, stays_home

    def _regrouped(self, gone: set[str], available: Set[str]) -> list[Members]:
        """Bring back whole former teams, let three of a team go on, and place the rest."""
        ues, teams = self._ues, [set(team) for team in self.teams if gone.isdisjoint(team)]
        loose = set(available).difference(*teams)
        for home in map(set, sorted({ues[name].home for name in loose} - {()}, key=len)):
            within = [team for team in teams if team <= home]
            will_come = all(set(ues[name].home) == home for name in home if ues[name].stays_home)
            if will_come and home <= loose.union(*within):
                teams, loose = [team for team in teams if not team <= home] + [home], loose - home
        loose = {name for name in loose if not ues[name].stays_home}
        for rest in (loose.intersection(team) for team in self.teams):
            if len(rest) >= MIN_TEAM:
                teams, loose = [*teams, rest], loose - rest
        if len(loose) >= self._size or (not teams and len(loose) >= self.smallest):
            return [tuple(sorted(team)) for team in teams] + deal(loose, self._size)
        can_grow = [team for team in teams if not any(ues[name].stays_home for name in team)]
        for name in sorted(loose) if can_grow else ():
            min(can_grow, key=len).add(name)
        return [part for team in teams for part in deal(team, self._size)]
