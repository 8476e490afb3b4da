"""One run of a job: a run folder that is laid out from the job, and conducted like any other."""

import os
from dataclasses import dataclass
from pathlib import Path

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.split import Part
from fedbeam.errors import FedbeamError
from fedbeam.files import write_whole
from fedbeam.learning.rounds import total_scores
from fedbeam.learning.tier import Tier
from fedbeam.learning.versions import Version
from fedbeam.learning.work import ScoreOrder, Scores
from fedbeam.ndarrays import FloatArray
from fedbeam.report.runs.writing import add_report
from fedbeam.run import checkpoints
from fedbeam.run.folder import RunFolder, Summary, lock_folder, read_summary
from fedbeam.run.jobs.store import Job, JobStore
from fedbeam.run.root import OnRound, conduct
from fedbeam.run.station import Station
from fedbeam.settings.commands import RunSettings


def next_run(store: JobStore, job: Job, station: Station, on_round: OnRound) -> Summary:
    """Begin or resume a job's next run. The summary says whether its model was `accepted`."""
    path = store.run_path(job, job.runs + 1)
    if summary := read_summary(path):  # The server stopped before it had noted that.
        return summary
    standing = _trained(store.run_path(job, job.accepted_run)) if job.accepted_run else None
    folder, contest = RunFolder(path, lock_folder(path)), _Contest(standing)
    try:
        if not folder.is_laid_out:
            bundle = Bundle.from_bytes(store.bundle_path(job).read_bytes())
            bundle = bundle if standing is None else bundle.starting_from(standing)
            _lay_out(folder, station.settings, bundle)
        summary = conduct(station, folder, "", on_round, choose_for_ues=contest.winner)
        summary |= {"out": ".", "job": job.id, "run": job.runs + 1} | contest.results()
        folder.write_summary(summary)
        add_report(folder, station.settings)
    finally:
        os.close(folder.lock)
    return summary


def _lay_out(folder: RunFolder, settings: RunSettings, bundle: Bundle) -> None:
    folder.write_settings(settings)
    with (folder.path / "run.toml").open("a") as file:  # Relative, since the folder will move.
        file.write(f'bundle = "{folder.bundle.name}"\n')
    write_whole(folder.bundle, bundle.to_bytes())


def _trained(run: Path) -> FloatArray:
    if last := checkpoints.load_latest(run / "checkpoints"):
        return last.progress.version.parameters
    raise FedbeamError(f"The checkpoints of {run.name} are gone, so no run can start from it.")


def _validate_afresh(tier: Tier, version: Version) -> dict[str, Scores]:
    """In a round's validation an earlier score may stand in, which would be another model's."""
    exchange, order = tier.rounds.exchange, ScoreOrder(Part.VALIDATION)
    requests = tier.cohort.ask(version, {member.name: order for member in exchange.responsive()})
    answered = exchange.wait_for(requests, exchange.settings.quorum)
    return {each.name: each.answer for each in answered if isinstance(each.answer, Scores)}


@dataclass
class _Contest:
    """Between the model that the UEs hold, if any, and the one that a run has trained from it."""

    standing: FloatArray | None
    scores: dict[str, float | None] | None = None
    is_accepted: bool = True

    def winner(self, tier: Tier, trained: Version) -> Version:
        """Both are scored now, with the same noise, on the members that answer for both."""
        if self.standing is None:
            return trained
        standing = Version.whole(self.standing)
        answers = [_validate_afresh(tier, version) for version in (trained, standing)]
        names = sorted(
            name
            for name in answers[0].keys() & answers[1].keys()
            if answers[0][name].num_ues == answers[1][name].num_ues
        )
        new, old = (tier.accuracy(total_scores(each[name] for name in names)) for each in answers)
        self.scores = {"new": new, "standing": old}
        self.is_accepted = new is not None and old is not None and new >= old
        return trained if self.is_accepted else standing

    def results(self) -> Summary:
        return {"accepted": self.is_accepted, "compared": self.scores}
