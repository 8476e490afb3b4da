"""What a UE's owner demands of every run, whatever its server asks."""

import json
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedbeam.errors import FedbeamError, InputError
from fedbeam.files import write_whole
from fedbeam.privacy.accounting import Budget
from fedbeam.privacy.ledger import Ledger
from fedbeam.privacy.masks import Card, RefusedError
from fedbeam.settings.commands import AgentSettings
from fedbeam.settings.training import MIN_TEAM, UeSettings

if TYPE_CHECKING:
    from fedbeam.privacy.cards import CardSigner

logger = logging.getLogger(__name__)

_DAY_S = 86_400.0
_TEAM_CHANGES, _MIN_BATCH_SIZE = 12, 8
_MAX_TEAMS_REMEMBERED = 1000


@dataclass
class TeamHistory:
    """The teams that a UE has been in. Sums of two teams that overlap tell of their difference.

    Going back to an earlier team tells nothing new, and so is always allowed.

    Attributes:
        max_changes: how many new teams it may join in a day, besides its very first.
        path: the file that keeps the history across runs and restarts, if any.
    """

    max_changes: float = math.inf
    path: Path | None = None
    clock: Callable[[], float] = time.time
    _joined_at: dict[str, float] = field(default_factory=dict)

    def join(self, names: Sequence[str]) -> None:
        if self.path and self.path.exists():
            self._joined_at |= self._read(self.path)
        if self.max_changes == math.inf or (team := ",".join(sorted(names))) in self._joined_at:
            return
        num_recent = sum(at > self.clock() - _DAY_S for at in self._joined_at.values())
        if self._joined_at and num_recent >= self.max_changes:
            limit = "--max-team-changes" if self.max_changes else "--fixed-team"
            raise RefusedError(f"may join no new team under its {limit}")
        joined = [*self._joined_at.items(), (team, self.clock() if self._joined_at else 0.0)]
        self._joined_at = teams = dict(joined[-_MAX_TEAMS_REMEMBERED:])
        try:
            if self.path:
                write_whole(self.path, json.dumps({"format_version": 1, "teams": teams}).encode())
        except FedbeamError as error:
            logger.warning("%s A restart will forget this team: give the agent an --out.", error)

    @staticmethod
    def _read(path: Path) -> dict[str, float]:
        try:
            return {team: float(at) for team, at in json.loads(path.read_bytes())["teams"].items()}
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise FedbeamError(f"{path} is damaged. Delete it to forget earlier teams.") from None


@dataclass(frozen=True)
class Rules:
    """An owner's floors. The defaults demand nothing, as when one user owns every process.

    Attributes:
        signer: signs and checks cards, if the UE has a certificate.
        epsilon: the most that one run may reveal of a row, if the owner demands that.
        ledger: where the UE records what it has revealed, if it has a folder.
    """

    allows_plain: bool = True
    min_team: int = 1
    min_batch_size: int = 1
    teams: TeamHistory = field(default_factory=TeamHistory)
    signer: "CardSigner | None" = None
    epsilon: float | None = None
    ledger: Ledger | None = None

    @classmethod
    def of(cls, settings: AgentSettings, signer: "CardSigner | None") -> Self:
        """Return an agent's rules. With a certificate, its server may be somebody else's."""
        folder = settings.out or settings.certs
        changes = settings.max_team_changes or (_TEAM_CHANGES if signer else math.inf)
        limit = Budget(most) if (most := settings.max_epsilon or settings.epsilon) else None
        return cls(
            allows_plain=settings.plain_updates or not (signer or settings.min_team),
            min_team=settings.min_team or (MIN_TEAM if signer else 1),
            min_batch_size=settings.min_batch_size or (_MIN_BATCH_SIZE if signer else 1),
            teams=TeamHistory(
                0 if settings.fixed_team else changes, folder and folder / "teams.json"
            ),
            signer=signer,
            epsilon=settings.epsilon,
            ledger=Ledger(settings.out / "ledger.json", limit) if settings.out else None,
        )

    def check_run(self, settings: UeSettings, num_rows: float) -> None:
        if settings.team_size is None and not self.allows_plain:
            raise InputError(
                "The server asks for this UE's own updates, with no masks. To allow that, start "
                "the agent with --plain-updates."
            )
        if settings.team_size and settings.team_size < self.min_team:
            raise InputError(
                f"The server's --team-size is {settings.team_size}, below this UE's --min-team of "
                f"{self.min_team}."
            )
        if num_rows < self.min_batch_size:
            raise InputError(
                f"This UE has {num_rows} training rows, too few for its --min-batch-size of "
                f"{self.min_batch_size}."
            )

    def check_team(self, cards: Sequence[Card], own: Card) -> None:
        """Refuse a team that would not hide this UE. One that passes is added to the history."""
        names = [card.name for card in cards]
        if own not in cards:
            raise RefusedError("was sent a team without its own card")
        if not len(cards) == len(set(names)) == len({card.public_key for card in cards}):
            raise RefusedError("was sent a team with the same name or key twice")
        if len(cards) < self.min_team:
            raise RefusedError(f"joins no team of {len(cards)}: its --min-team is {self.min_team}")
        for card in cards if self.signer else ():
            self.signer.check(card)  # type: ignore[union-attr]
        self.teams.join(names)
