"""A whole run at the root server, from the first hello to the exported model."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.data.dataset import DataShape
from fedbeam.errors import InputError
from fedbeam.files import write_whole
from fedbeam.learning.cohort import Counts, census
from fedbeam.learning.engine import History, Progress, first_knobs, is_finished, run_rounds
from fedbeam.learning.tier import Tier
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Scores
from fedbeam.run import checkpoints
from fedbeam.run.bundles import compile_file, obtain_bundle
from fedbeam.run.checkpoints import Checkpoint
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.journal import Journal
from fedbeam.run.members import MemberLog, add_test_scores
from fedbeam.run.station import Station
from fedbeam.run.stored_models import (
    begun_bundle,
    check_fits,
    continuing,
    implied_settings,
    read_bundle,
)
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.recipes import recipe_for
from fedbeam.settings.task import CUSTOM
from fedbeam.tasks.choose import choose_model, task_defaults
from fedbeam.tasks.results import score_tables
from fedbeam.tuning.knobs import RoundReport

logger = logging.getLogger(__name__)

S = TypeVar("S", bound=RunSettings)
OnRound = Callable[[dict[str, Any], int], None]
"""Is given each round's line of `rounds.jsonl`, and the number of rounds at most."""
CompileModule = Callable[[ModelSpec, int], Bundle]
"""Compiles a torch module that the caller holds, for a spec and a seed."""
SUMMARY_VERSION = 1


def resolve(settings: S, shape: DataShape, bundle: Bundle | None = None) -> S:
    """Fill in the defaults that depend on the data, on the model and on each other."""
    source = begun_bundle(settings) or settings.bundle or settings.init
    if source:  # A caller that holds the bundle may be on a node that lacks its file.
        spec = (bundle or read_bundle(source)).manifest.spec
        settings = settings.with_defaults(implied_settings(spec))
    settings = settings.with_defaults(task_defaults(settings, shape))
    is_watched = settings.target or settings.active_tuner or settings.optimizer
    defaults = recipe_for(settings.model_name, shape.kind).defaults(settings) | (
        {"eval_every": 1} if is_watched else {}
    )
    if shape.kind == "image" and settings.goal and "gain" in settings.goal.metric:
        raise InputError("Images have no gain: give a --target such as top1=0.8.")
    return settings.with_defaults(defaults)


def prepare_bundle(
    settings: RunSettings, shape: DataShape, module: CompileModule | None = None
) -> Bundle:
    """Return the model of resolved settings. With `bundle` among them, no user's Python runs."""
    begun, has_code = begun_bundle(settings), module or settings.own_model
    if source := begun or settings.bundle or (None if has_code else settings.init):
        check_fits(bundle := read_bundle(source), settings, shape, source)
    else:
        spec, arrays = choose_model(settings, shape)
        bundle = _compiled(settings, spec, module).with_arrays(**arrays)
    return continuing(bundle, settings.init) if settings.init and not begun else bundle


def _compiled(settings: RunSettings, spec: ModelSpec, module: CompileModule | None) -> Bundle:
    if module:
        return module(spec, settings.seed)
    if settings.own_model:
        return compile_file(*settings.own_model, spec, settings.seed)
    if spec.model == CUSTOM:
        raise InputError("Give your own model as --model FILE.py:FUNCTION, or as a --bundle.")
    return obtain_bundle(spec)


def conduct(
    station: Station,
    folder: RunFolder,
    data_sha256: str,
    on_round: OnRound,
    bundle: Bundle | None = None,
    choose_for_ues: Callable[[Tier, Version], Version] = lambda tier, trained: trained,
    on_start: Callable[[], None] = lambda: None,
) -> Summary:
    """Train, test and export. The caller writes the summary, which marks the run as finished."""
    settings, bundle, start = _begin(station, folder, data_sha256, bundle)
    earlier = start.progress.history
    tier = station.open_tier(bundle, settings, is_edge=False)
    _await_start(station, settings, earlier)
    on_start()
    members = MemberLog(folder.path, earlier.num_rounds, tier.metric)
    with Journal(folder, start, tier.rounds.keep if settings.keep < 1 else None) as journal:
        for finished in run_rounds(tier, settings, start.progress):
            if finished.scores:
                history = finished.progress.history
                is_last = is_finished(history, settings)
                members.add_validation(history.num_rounds, tier.rounds.member_scores, is_last)
            number, version = finished.progress.history.num_rounds, finished.progress.version
            if settings.snapshot_every and number % settings.snapshot_every == 0:
                write_whole(folder.snapshot(number), tier.model.export(version.parameters))
            on_round(journal.add(finished), settings.rounds)
    progress = journal.progress
    test = tier.rounds.test(progress.version)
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


def _begin(
    station: Station, folder: RunFolder, data_sha256: str, bundle: Bundle | None
) -> tuple[RunSettings, Bundle, Checkpoint]:
    if start := checkpoints.load_latest(folder.checkpoints):
        if start.data_sha256 != data_sha256:
            raise InputError(f"The data has changed since the run in {folder.path} began.")
        if num_rounds := start.progress.history.num_rounds:
            logger.info("Resuming after round %d.", num_rounds)
        return station.settings, Bundle.from_bytes(folder.bundle.read_bytes()), start
    shape = station.await_hellos(1)
    settings = resolve(station.settings, shape, bundle)
    bundle = bundle or prepare_bundle(settings, shape)
    folder.write_settings(settings)
    write_whole(folder.bundle, bundle.to_bytes())
    first = bundle.first_parameters(settings.seed)
    progress = Progress(Version.whole(first), first, {}, History())
    return settings, bundle, Checkpoint(progress, 0, data_sha256)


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
            knobs=first_knobs(settings),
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
