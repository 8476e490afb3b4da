"""Decides which teams of a server's own UEs report in a check.

A team is that of the job's last run, which each member remembers. It reports once all its members
have new rows, so that its sum never holds the scores of just one or two.
"""

from collections import defaultdict
from collections.abc import Mapping

from fedbeam.federation.teams import Members
from fedbeam.jobs.releases import ModelId, NewRows, Releases
from fedbeam.settings.training import MIN_TEAM

MISSED_CHECKS = 3
"""A team waits this many checks for a member that is away or has no new rows."""


class Reporters:
    """Remembers since when each team has been ready but for some of its members."""

    def __init__(self) -> None:
        self._waiting_since: dict[tuple[ModelId, Members], float] = {}

    def teams(
        self, releases: Releases, ues: Mapping[str, Mapping[ModelId, NewRows]], now: float
    ) -> dict[ModelId, list[Members]]:
        """Return the teams that can report on each model, given each UE's new rows."""
        every_s = {each.model: each.check_every_s for each in releases if each.check_every_s}
        ready = defaultdict[tuple[ModelId, Members], list[str]](list)
        for name, new_rows in sorted(ues.items()):
            for model, (_, team) in new_rows.items():
                if model in every_s and name in team:
                    ready[model, team].append(name)
        self._waiting_since = {
            key: self._waiting_since.get(key, now)
            for key, names in ready.items()
            if len(names) >= MIN_TEAM
        }
        teams = defaultdict[ModelId, list[Members]](list)
        for (model, team), names in ready.items():
            waited_s = now - self._waiting_since.get((model, team), now)
            if len(names) == len(team) or waited_s >= MISSED_CHECKS * every_s[model]:
                teams[model].append(tuple(names))
        return dict(teams)
