"""A whole run at the root server, from the first hello to the exported model."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import InputError
from fedbeam.files import write_whole
from fedbeam.learning.cohort import Counts, census
from fedbeam.learning.engine import (
    History,
    Progress,
    first_hyperparameters,
    is_finished,
    run_rounds,
    score_on_test_rows,
)
from fedbeam.learning.tier import Tier
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Scores
from fedbeam.run import checkpoints
from fedbeam.run.bundles import check_can_obtain
from fedbeam.run.checkpoints import Checkpoint
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.journal import Journal
from fedbeam.run.members import MemberLog, add_test_scores
from fedbeam.run.planning import prepare_bundle, resolve
from fedbeam.run.station import Station
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.config import stored_split_rule
from fedbeam.tasks.results import score_tables
from fedbeam.tuning.hyperparameters import RoundReport

logger = logging.getLogger(__name__)

OnRound = Callable[[dict[str, Any], int], None]
"""Is given each round's line of `rounds.jsonl`, and the number of rounds at most."""
SUMMARY_VERSION = 1


def conduct(
    station: Station,
    folder: RunFolder,
    data_sha256: str,
    on_round: OnRound,
    choose_for_ues: Callable[[Tier, Version], Version] = lambda tier, trained: trained,
    on_start: Callable[[], None] = lambda: None,
) -> Summary:
    """Train, test and export. The caller writes the summary, which marks the run as finished."""
    settings = station.settings if folder.is_laid_out else _lay_out(station, folder)
    bundle = Bundle.from_bytes(folder.bundle.read_bytes())
    start = _start(folder, bundle, settings.seed, data_sha256)
    earlier = start.progress.history
    station.split_rule = stored_split_rule(folder.path)
    tier = station.open_tier(bundle, settings, is_edge=False)
    _await_start(station, settings, earlier)
    on_start()
    progress = _train(tier, settings, folder, start, on_round)
    test = score_on_test_rows(tier, progress)
    are_edges = any(member.is_edge for member in tier.cohort.members())
    add_test_scores(folder.path, tier.rounds.member_scores, are_edges)
    write_whole(folder.model, tier.model.export(progress.version.parameters))
    folder.write_arrays(tier.model.task.artifacts(bundle.layers(progress.version.parameters)))
    present = census(tier.cohort)
    tier.rounds.finish(choose_for_ues(tier, progress.version))
    tier.report(None)
    summary = _summary(settings, tier, progress, test, earlier.counts + tier.cohort.counts)
    return summary | {
        "ues": present.num_ues,
        "data_bytes": present.data_bytes,
        "out": str(folder.path),
    }


def _train(
    tier: Tier, settings: RunSettings, folder: RunFolder, start: Checkpoint, on_round: OnRound
) -> Progress:
    """All else about a round is written before the journal, whose checkpoint commits it."""
    members = MemberLog(folder.path, start.progress.history.num_rounds, tier.metric)
    with Journal(folder, start, tier.rounds.keep if settings.keep < 1 else None) as journal:
        for finished in run_rounds(tier, settings, start.progress):
            history, version = finished.progress.history, finished.progress.version
            number, is_last = history.num_rounds, is_finished(history, settings)
            if finished.scores:
                members.add_validation(number, tier.rounds.member_scores, is_last)
            if settings.snapshot_every and number % settings.snapshot_every == 0:
                write_whole(folder.snapshot(number), tier.model.export(version.parameters))
            on_round(journal.add(finished), settings.rounds)
    return journal.progress


def _lay_out(station: Station, folder: RunFolder) -> RunSettings:
    """A server that holds no data learns from its first UE what the data is like."""
    if not (station.settings.bundle or station.settings.init):
        check_can_obtain()
    shape = station.await_hellos(1)
    settings = resolve(station.settings, shape)
    folder.lay_out(settings, prepare_bundle(settings, shape))
    return settings


def _start(folder: RunFolder, bundle: Bundle, seed: int, data_sha256: str) -> Checkpoint:
    if start := checkpoints.load_latest(folder.checkpoints):
        if start.data_sha256 != data_sha256:
            raise InputError(f"The data has changed since the run in {folder.path} began.")
        logger.info("Resuming after round %d.", start.progress.history.num_rounds)
        return start
    first = bundle.first_parameters(seed)
    return Checkpoint(Progress(Version.whole(first), first, {}, History()), 0, data_sha256)


def _await_start(station: Station, settings: RunSettings, earlier: History) -> None:
    """A run starts with every UE. It resumes with a quorum if the rest do not come back soon."""
    if earlier.num_rounds == 0:
        station.await_members(settings.ues, settings.edges)
        return
    station.await_members(settings.ues, settings.edges, math.ceil(settings.quorum * settings.ues))
    counts = earlier.counts
    station.record(
        RoundReport(
            accuracy=None,
            costs=earlier.costs,
            hyperparameters=first_hyperparameters(settings),
            round_s=earlier.train_seconds,
            num_rounds=earlier.num_rounds,
            uplink_bytes=counts.uplink_bytes,
            downlink_bytes=counts.downlink_bytes,
            num_late=counts.num_late,
            num_rejected=counts.num_rejected,
        )
    )


def _summary(
    settings: RunSettings, tier: Tier, progress: Progress, test: Scores, counts: Counts
) -> Summary:
    history = progress.history
    return {
        "format_version": SUMMARY_VERSION,
        "model": settings.model_name,
        "rounds": history.num_rounds,
        "parameters": len(progress.version.parameters),
        "parameters_sha256": hashlib.sha256(progress.version.parameters.tobytes()).hexdigest(),
        **{name.removeprefix("num_"): count for name, count in asdict(counts).items()},
        "train_seconds": history.train_seconds,
        "costs": asdict(history.costs),
        "costs_are": settings.costs,
        "target": settings.target,
        "reached_target": history.reached_target if settings.target else None,
        "snr_db": settings.snr_db if tier.model.bundle.manifest.spec.kind == "channel" else None,
        "untrained": history.untrained and history.untrained.means(),
        "validation": history.validation and history.validation.means(),
        **score_tables(tier.model.task, test.tallies, ues=test.num_ues),
    }
