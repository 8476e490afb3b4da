"""A UE's part in one call of a job: a run that trains a model, or a check of the deployed one."""

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part
from fedbeam.errors import FedbeamError, InputError
from fedbeam.federation.client import UeClient
from fedbeam.federation.messages import ClientStats, EdgeStatus
from fedbeam.jobs.calls import Call
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.local_training import LocalTrainer
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.privacy.masks import RefusedError
from fedbeam.privacy.rules import Rules
from fedbeam.settings.commands import AgentSettings
from fedbeam.settings.training import MIN_TEAM
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.task import score_rows
from ue_agent.kept_models import job_folder, keep_trained
from ue_agent.new_rows import MIN_NEW_ROWS, USED_ROWS_FILE, UsedRows, mark_used

# A check must stay within --max-order-s, however many rows have come.
_MAX_SCORED_ROWS = 20_000


class JobClient(UeClient):
    """A UE that keeps its files apart by job. In a check, it scores only its new rows."""

    def __init__(
        self, name: str, rows: Dataset, call: Call, settings: AgentSettings, rules: Rules
    ) -> None:
        self.settings, self._call = settings, call
        self._folder = job_folder(settings.out, call.job) if settings.out else None
        super().__init__(name, rows, self._folder, rules=rules)

    def status(self) -> EdgeStatus:
        """A check gets no count of the rows, since two counts would tell whose rows are new."""
        return EdgeStatus(ClientStats(1, 1)) if self._call.is_check else super().status()

    def evaluate(self, version: ModelVersion, part: Part) -> Metrics:
        return self._check(version) if self._call.is_check else super().evaluate(version, part)

    def finish(self, version: ModelVersion) -> None:
        super().finish(version)
        if self._folder is None or self._call.is_check:
            return
        if self._stats.num_private:  # With no record, it takes no part in checks.
            (self._folder / USED_ROWS_FILE).unlink(missing_ok=True)
        else:
            mark_used(self._folder, self._rows, self._team)
        keep_trained(self._folder, self._call.ticket, self.trainer.model.export(version.parameters))

    @property
    def _team(self) -> tuple[str, ...]:
        return self.member.team if self.member else (self.name,)

    def _private_trainer(self, model: Model, epsilon: float, num_updates: int) -> LocalTrainer:
        """A check is refused before the ledger is charged for it."""
        if self._call.is_check:
            raise InputError("Under --epsilon, a UE takes no part in checks.")
        return super()._private_trainer(model, epsilon, num_updates)

    def _check(self, version: ModelVersion) -> Metrics:
        """Score the new rows. They are on record as used before their scores leave."""
        used = UsedRows.read(self._folder) if self._folder else None
        if not (self._folder and used and _may_report_in(self._team, used.team)):
            raise self._refusal("reports only in the team of its last run")
        model, rows = self.trainer.model, used.new_rows(self._rows)
        sums = score_rows(
            model.task,
            rows.take(slice(-_MAX_SCORED_ROWS, None)),
            model.predict_with(version.parameters),
            model.bundle.layers(version.parameters),
            np.random.default_rng(),
            with_baselines=False,
        )
        if MODEL not in sums or sums[MODEL].num_rows < MIN_NEW_ROWS:
            raise self._refusal("has too few new rows")
        mark_used(self._folder, self._rows, self._team)
        return Metrics(sums, 1)

    def _refusal(self, reason: str) -> Exception:
        return RefusedError(reason) if self.member else FedbeamError(f"The UE {reason}.")


def _may_report_in(team: tuple[str, ...], recorded: tuple[str, ...]) -> bool:
    """A team can go on without some of its members, but takes in no others."""
    return team == recorded or (len(team) >= MIN_TEAM and set(team) < set(recorded))
