"""What a UE's owner demands of every run, whatever its server asks."""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, ConfigDict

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
_TEAM_CHANGES, _MIN_BATCH_SIZE = 24, 8


class _TeamRecord(BaseModel):
    """`teams.json`: the team that a UE is in, the last that it has worked in, and when it moved."""

    model_config = ConfigDict(defer_build=True)

    format_version: Literal[1] = 1
    joined: list[str] = []
    used: list[str] = []
    changed_at: list[float] = []


@dataclass
class TeamHistory:
    """Limits how often a UE changes its team. Sums from before and after tell of the difference.

    Attributes:
        max_changes: how many it may make in a day. Joining its very first team is none.
        path: the file that keeps the count across runs and restarts, if any.
    """

    max_changes: float = math.inf
    path: Path | None = None
    clock: Callable[[], float] = time.time
    _record: _TeamRecord | None = None

    def join(self, names: Sequence[str]) -> None:
        """Going back is free if no work was done in between, as when a teammate has refused."""
        if self.max_changes == math.inf:
            return
        record, team = self._record or self._read(), sorted(names)
        recent = [at for at in record.changed_at if at > self.clock() - _DAY_S]
        if record.joined and team not in (record.joined, record.used):
            if len(recent) >= self.max_changes:
                limit = "--max-team-changes" if self.max_changes else "--fixed-team"
                raise RefusedError(f"may not change its team under its {limit}")
            recent.append(self.clock())
        self._keep(record.model_copy(update={"joined": team, "changed_at": recent}))

    def note_use(self) -> None:
        if (record := self._record) and record.used != record.joined:
            self._keep(record.model_copy(update={"used": record.joined}))

    def _read(self) -> _TeamRecord:
        if not (self.path and self.path.exists()):
            return _TeamRecord()
        try:
            return _TeamRecord.model_validate_json(self.path.read_bytes())
        except (OSError, ValueError):
            raise FedbeamError(f"{self.path} is damaged. Delete it to forget the team.") from None

    def _keep(self, record: _TeamRecord) -> None:
        self._record = record
        try:
            if self.path:
                write_whole(self.path, record.model_dump_json().encode())
        except FedbeamError as error:
            logger.warning("%s A restart will forget this UE's team.", error)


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
        folder = (
            settings.certs
            if settings.certs and os.access(settings.certs, os.W_OK)
            else settings.out
        )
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
                f"This UE has fewer training rows than its --min-batch-size, {self.min_batch_size}."
            )

    def check_team(self, cards: Sequence[Card], own: Card, revocations: bytes = b"") -> None:
        """Refuse a team that would not hide this UE. One that passes is added to the history."""
        names = [card.name for card in cards]
        if own not in cards:
            raise RefusedError("was sent a team without its own card")
        if not len(cards) == len(set(names)) == len({card.public_key for card in cards}):
            raise RefusedError("was sent a team with the same name or key twice")
        if len(cards) < self.min_team:
            raise RefusedError(f"joins no team of {len(cards)}: its --min-team is {self.min_team}")
        if self.signer:
            self.signer.check(cards, revocations)
        self.teams.join(names)
