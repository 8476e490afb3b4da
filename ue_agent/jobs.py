"""An agent of a job server: it stays up, and serves the jobs of the submitters that it lists."""

import logging
import time
from dataclasses import replace
from typing import NoReturn

from fedbeam.errors import FedbeamError
from fedbeam.jobs.calls import Call, Fleet, PresenceStream, UeProfile
from fedbeam.jobs.releases import ModelId, ModelStatus, NewRows, Release, Releases
from fedbeam.settings.commands import AgentSettings
from fedbeam.settings.network import LOCAL_SUBMITTER
from fedbeam.wire.grpc_client import Dialler
from ue_agent.confinement import require_confinement, serve_confined
from ue_agent.kept_models import KeptModels, job_folder
from ue_agent.local_data import LocalDataset
from ue_agent.new_rows import UsedRows

logger = logging.getLogger(__name__)

_IDLE_S = 0.05
# An agent looks for new rows this many times between two checks, but at most four times a second.
_LOOKS_PER_CHECK, _SHORTEST_LOOK_S = 2, 0.25


def allowed_submitters(settings: AgentSettings) -> frozenset[str]:
    """Return whose jobs this UE serves.

    Without certificates only the machine's owner can reach the server, and needs no listing.
    """
    return frozenset(settings.submitters or ([] if settings.certs else [LOCAL_SUBMITTER]))


def serve_jobs(
    name: str, settings: AgentSettings, data: LocalDataset, dialler: Dialler
) -> NoReturn:
    require_confinement()
    profile = UeProfile(data.rows.shape, allowed_submitters(settings))
    models = _AgentsModels(name, settings, data) if settings.out else None

    def fleet() -> Fleet:
        own = replace(profile, shape=data.rows.shape)
        if models:
            own = replace(own, models=models.kept.deployed, releases_digest=models.kept.digest)
        return Fleet([own])

    def serve(call: Call) -> None:
        rows = data.refresh()
        if not replace(profile, shape=rows.shape).is_eligible(call):
            raise FedbeamError("The UE's data no longer fits, or it does not list the submitter.")
        if models:
            models.forget_new_rows(call.job)
        serve_confined(name, rows, call, settings, supervise=lambda: presence.check(call))
        if models and not call.run:  # This server sends no releases.
            trained = Release(call.model, call.submitter, call.shape, call.ticket)
            models.follow(Releases(listed=(trained,)))

    def pause() -> None:
        if models:
            models.look_for_new_rows()
        time.sleep(_IDLE_S)

    if profile.submitters:
        logger.info("%s runs jobs; waiting for one.", dialler.address)
    else:
        logger.warning(
            "%s runs jobs, but with no --submitters this UE serves none.", dialler.address
        )
    presence = PresenceStream(name, False, fleet, models)
    presence.serve(dialler, serve, pause)


class _AgentsModels:
    """Follows the server's releases, and notices when the UE has new rows to check a model on."""

    def __init__(self, name: str, settings: AgentSettings, data: LocalDataset) -> None:
        assert settings.out
        self.kept = KeptModels(settings.out, settings.keep_models)
        self._name, self._settings, self._out, self._data = name, settings, settings.out, data
        self._teams: dict[str, tuple[str, ...]] = {}
        """The team for each job that it has enough new rows for. This is replaced, not changed."""
        self._looked_at, self._seen = 0.0, data.rows
        self._examined: set[str] = set()

    def follow(self, releases: Releases) -> None:
        submitters = allowed_submitters(self._settings)
        self.kept.follow(releases.for_ue(self._name, self._data.rows.shape, submitters))
        if self._settings.epsilon and any(each.check_every_s for each in self.kept.releases):
            logger.info("Under --epsilon, this UE takes no part in the checks of its models.")

    def receive(self, model: ModelId, onnx: bytes) -> None:
        self.kept.receive(model, onnx)

    def status(self) -> ModelStatus:
        self.kept.retry()
        teams = self._teams
        new_rows = {m: NewRows(1, teams[m.job]) for m in self.kept.deployed if m.job in teams}
        return ModelStatus(self.kept.wanted, new_rows)

    def look_for_new_rows(self) -> None:
        checked = [each for each in self.kept.releases if each.check_every_s > 0]
        if not checked or self._settings.epsilon:
            return
        pause_s = min(each.check_every_s for each in checked) / _LOOKS_PER_CHECK
        if time.monotonic() < self._looked_at + max(pause_s, _SHORTEST_LOOK_S):
            return
        rows, self._looked_at = self._data.refresh(), time.monotonic()
        jobs = {each.model.job for each in checked}
        examined = self._examined & jobs if rows is self._seen else set()
        teams = {job: team for job, team in self._teams.items() if job in examined}
        for job in jobs - examined:
            if (used := UsedRows.read(job_folder(self._out, job))) and used.has_enough(rows):
                teams[job] = used.team
        self._teams, self._seen, self._examined = teams, rows, jobs

    def forget_new_rows(self, job: str) -> None:
        """Take note that a call is about to use the rows that were new to a job."""
        self._teams = {other: team for other, team in self._teams.items() if other != job}
        self._examined.discard(job)
