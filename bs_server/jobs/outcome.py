"""What a job server notes at the end of a run, in `outcome.json`."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from bs_server.jobs.decay import Score
from fedbeam.federation.server import Server
from fedbeam.federation.teams import Members, deal
from fedbeam.files import write_whole
from fedbeam.tasks.metrics import MODEL

_OUTCOME_FILE = "outcome.json"


class RunOutcome(BaseModel):
    """What a server needs of a finished run to deploy and check its model. No owner gets it.

    Attributes:
        ticket: that of the call at whose end the UEs were sent the model.
        teams: those that took part in the test. With no masks, each UE is one.
        tested: the test score of each of the root's teams and edges, by name.
        metric: the name of that score.
    """

    format_version: Literal[1] = 1
    ticket: str = ""
    teams: list[Members] = []
    tested: dict[str, Score] = {}
    metric: str = ""

    @classmethod
    def of(cls, server: Server, ticket: str) -> Self:
        """An edge names its UEs but not their teams, so they are dealt here as they were there."""
        size, teams = server.settings.team_size or 1, []
        for name, metrics in server.client_metrics.items():
            is_team = sorted(metrics.ue_names) == sorted(name.split("&"))
            teams += [metrics.ue_names] if is_team else deal(metrics.ue_names, size)
        teams, tested = list(filter(None, teams)), client_scores(server)
        return cls(ticket=ticket, teams=teams, tested=tested, metric=server.metric)

    @classmethod
    def read(cls, run: Path) -> Self:
        """Return an empty one for a run of release 0.1.0."""
        with suppress(FileNotFoundError):
            return cls.model_validate_json((run / _OUTCOME_FILE).read_bytes())
        return cls()

    def write(self, run: Path) -> None:
        write_whole(run / _OUTCOME_FILE, self.model_dump_json().encode())


def client_scores(server: Server) -> dict[str, Score]:
    """Return each client's part of the server's latest scoring, if it has scored any rows."""
    return {
        name: Score(mean, metrics.sums[MODEL].num_rows)
        for name, metrics in server.client_metrics.items()
        if (mean := server.accuracy(metrics)) is not None
    }
