"""Trains and checks a job's runs, in ordinary run folders, and chooses what its owner gets."""

import json
import logging
import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bs_server.jobs.clients import WaitingClients
from bs_server.jobs.decay import Score, expected_score, pooled
from bs_server.jobs.harm import HarmSearch
from bs_server.jobs.outcome import RunOutcome, client_scores
from bs_server.jobs.store import Job, JobStore, Setback, shape_of
from fedbeam.data.split import Part
from fedbeam.errors import FedbeamError, QuorumLostError
from fedbeam.federation.server import Server
from fedbeam.files import (
    BUNDLE_FILE,
    MODEL_FILE,
    ROUNDS_FILE,
    SETTINGS_FILE,
    SUMMARY_FILE,
    make_private_folder,
    write_whole,
)
from fedbeam.jobs.calls import Call, Fleet
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import total_metrics
from fedbeam.locks import locked_folder
from fedbeam.ndarrays import FloatArray
from fedbeam.report.writing import add_report
from fedbeam.run import checkpoint
from fedbeam.run.folder import RunFolder, read_summary
from fedbeam.run.planning import with_masks
from fedbeam.run.root import run_root
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.config import stored_split_rule
from fedbeam.settings.training import MIN_TEAM, strictest

logger = logging.getLogger(__name__)

# The other files hold the names or the scores of single UEs and edges.
_OWNERS_FILES = (SETTINGS_FILE, ROUNDS_FILE, BUNDLE_FILE, MODEL_FILE, "model.json", "*.npy")
_PIECE_BYTES = 1 << 20


class JobRunner:
    """Serves stored jobs with the waiting clients, and the server's metrics and optimizer."""

    def __init__(self, store: JobStore, clients: WaitingClients, server: Server) -> None:
        self._store, self._clients, self._server = store, clients, server
        self._search = HarmSearch(server.settings)

    def plan(self, job: Job) -> tuple[Call, RunSettings]:
        own = self._server.settings
        # A job that does not say is of version 1, and goes on as it was made.
        is_plain = own.plain_updates or job.settings.get("plain_updates", True)
        servers = {"optimizer_timeout_s": own.optimizer_timeout_s, "plain_updates": is_plain}
        servers["epsilon"] = strictest(own.epsilon, job.settings.get("epsilon"))
        settings = RunSettings.parse(job.settings | servers)
        # With one seed, a run that was rejected would be repeated exactly until new data came.
        seed = (settings.seed + job.runs + (job.num_restarts << 32)) % 2**63
        settings = RunSettings.of(settings, seed=seed)
        shape = shape_of(self._store.bundle(job), job)
        call = Call(secrets.token_hex(16), job.id, job.owner, shape, job.runs + 1)
        return call, settings.with_defaults({"eval_every": 1} if own.optimizer else {})

    def run(
        self,
        job: Job,
        call: Call,
        settings: RunSettings,
        on_round: Callable[[dict[str, Any]], None],
    ) -> RunOutcome | Setback:
        path = self._store.run_path(job, call.run)
        if summary := read_summary(path):  # It was finished, but that could not be recorded.
            return _result(path, call, summary)
        settings = with_masks(settings, self._server.has_keys)
        comparison = _Comparison(
            self._parameters(job, job.accepted_run) if job.accepted_run else None
        )

        def after_test(server: Server, trained: ModelVersion) -> ModelVersion:
            RunOutcome.of(server, call.ticket).write(path)
            return comparison.better_model(server, trained)

        make_private_folder(path)  # `locked_folder` would blame a full disk on the user's input.
        with locked_folder(path) as lock:
            folder = RunFolder(path, lock)
            self._lay_out(folder, job, settings, comparison.standing)
            with (
                self._server.for_job(settings, self._clients) as server,
                self._search.during(call, server),
            ):
                server.called = self._clients.called
                server.num_excused = lambda: num_excused(job, call, settings, self._clients.fleet)
                summary = run_root(server, folder, "", lambda line, _: on_round(line), after_test)
            verdict = {"accepted": comparison.is_accepted, "compared": comparison.scores}
            folder.write_summary(summary | {"out": ".", "job": job.id, "run": call.run} | verdict)
            add_report(folder, settings)
        return _result(path, call, verdict)

    def check(self, job: Job, run: int) -> tuple[Score, Score] | None:
        """Return a model's score on new rows and the expected one, if any team reports."""
        path, (call, settings) = self._store.finished_run(job, run), self.plan(job)
        call = replace(call, run=run, is_check=True)
        settings = RunSettings.of(settings, team_size=(read_summary(path) or {}).get("team_size"))
        version = ModelVersion.whole(self._parameters(job, run))
        num_ues = self._clients.new_rows[call.model]

        def supervise() -> None:
            if self._store[job.id].state == "cancelled":
                raise FedbeamError("Its job has been cancelled.")

        with (
            self._clients.calling(call, supervise),
            self._server.for_job(settings, self._clients) as server,
        ):
            server.start(self._store.bundle(job), settings)
            if server.teams:
                server.teams.begin_with(self._clients.called_teams)
            with suppress(QuorumLostError):  # The teams that have come can still report.
                server.wait_for_clients(num_ues, 0)
            server.evaluate(version, Part.VALIDATION)
            new, tested = client_scores(server), RunOutcome.read(path).tested
        return (pooled([*new.values()]), expected_score(new, tested)) if new and tested else None

    def _parameters(self, job: Job, number: int) -> FloatArray:
        run = self._store.run_path(job, number)
        if last := checkpoint.load_latest(RunFolder(run).checkpoints):
            return last.progress.version.parameters
        raise FedbeamError(f"The checkpoints of {run.name} are gone, so no run can start from it.")

    def _lay_out(
        self, folder: RunFolder, job: Job, settings: RunSettings, start: FloatArray | None
    ) -> None:
        """Write the settings anew at each attempt, since the number of UEs may have changed."""
        # A job that began under an older split rule keeps it.
        earlier = (folder.path, self._store.run_path(job, job.accepted_run))
        rule = min(settings.split_rule, *map(stored_split_rule, earlier))
        folder.write_settings(RunSettings.of(settings, split_rule=rule))
        with (folder.path / SETTINGS_FILE).open("a", encoding="utf-8") as file:
            file.write(f'bundle = "{folder.bundle.name}"\n')  # Relative, as the folder will move.
        if not folder.is_laid_out:
            bundle = self._store.bundle(job)
            bundle = bundle if start is None else bundle.starting_from(start)
            write_whole(folder.bundle, bundle.to_bytes())


def _result(path: Path, call: Call, verdict: dict[str, Any]) -> RunOutcome | Setback:
    if verdict["accepted"]:
        return RunOutcome.read(path)
    return Setback(run=call.run, **(verdict.get("compared") or {}))


def num_excused(job: Job, call: Call, settings: RunSettings, fleet: Fleet) -> int:
    """Return how many UEs a run need not wait for, because they have gone since it was called.

    A job with --ues needs that many. Any other goes on with a quorum, if that can make a team.
    """
    if job.settings.get("ues"):
        return 0
    num_here = sum(num_ues for ue, num_ues in fleet.items() if ue.is_eligible(call))
    fewest = max(math.ceil(settings.quorum * settings.ues), MIN_TEAM if settings.team_size else 1)
    return max(0, settings.ues - max(num_here, fewest))


@dataclass
class _Comparison:
    """Compares a run's model with the `standing` one, which the UEs hold from an earlier run."""

    standing: FloatArray | None
    scores: dict[str, float | None] | None = None
    is_accepted: bool = True

    def better_model(self, server: Server, trained: ModelVersion) -> ModelVersion:
        """Score both now, with the same noise, on the clients that answer for both."""
        if self.standing is None:
            return trained
        if not server.can_validate:
            logger.warning("Under --epsilon no UE compares the models, so the new one is accepted.")
            return trained
        standing = ModelVersion.whole(self.standing)
        answers = []
        for version in (trained, standing):
            server.evaluate(version, Part.VALIDATION)
            answers.append(server.client_metrics)
        names = sorted(
            name
            for name in answers[0].keys() & answers[1].keys()
            if answers[0][name].num_ues == answers[1][name].num_ues
        )
        new, old = (
            server.accuracy(total_metrics(each[name] for name in names)) for each in answers
        )
        self.scores = {"new": new, "standing": old}
        self.is_accepted = new is not None and old is not None and new >= old
        return trained if self.is_accepted else standing


def owners_copy(run: Path) -> Iterator[tuple[str, bytes]]:
    """Yield, by name and in pieces, the files of a finished run that hold only sums over UEs."""
    for path in (path for pattern in _OWNERS_FILES for path in sorted(run.glob(pattern))):
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield path.name, piece
    summary = json.loads((run / SUMMARY_FILE).read_bytes())
    for key in summary.keys() & {"missing_ues", "set_aside"}:
        summary[key] = [f"unnamed {number + 1}" for number in range(len(summary[key] or ()))]
    yield SUMMARY_FILE, json.dumps(summary, indent=2).encode() + b"\n"
