"""A whole run at the root server, from the first hello to the exported model."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from fedbeam import plugins
from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.export import write_model
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.errors import InputError
from fedbeam.federation.collect import some_of
from fedbeam.federation.round import (
    History,
    Progress,
    first_hyperparameters,
    is_finished,
    last_round,
    run_rounds,
    score_on_test_rows,
)
from fedbeam.federation.server import NO_ROUND, Server, with_counts
from fedbeam.files import write_whole
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import Metrics
from fedbeam.privacy.scores import standard_error, within_ranges
from fedbeam.run import checkpoint
from fedbeam.run.bundles import check_can_obtain, read_bundle
from fedbeam.run.checkpoint import Checkpoint, RoundLog
from fedbeam.run.client_scores import ClientScoreLog, add_test_scores
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.planning import prepare_bundle, resolve, with_masks
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.config import stored_split_rule
from fedbeam.tasks.choose import data_for
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.results import score_tables, worst_first

logger = logging.getLogger(__name__)

OnRound = Callable[[dict[str, Any], int], None]
"""Is given each round's line of `rounds.jsonl`, and the number of rounds at most."""
SUMMARY_VERSION = 1


def ignore_round(line: dict[str, Any], num_rounds: int) -> None:
    pass


@plugins.errors_explained()
def run_root(
    server: Server,
    folder: RunFolder,
    data_sha256: str,
    on_round: OnRound = ignore_round,
    choose_for_ues: Callable[[Server, ModelVersion], ModelVersion] = lambda _, trained: trained,
    on_start: Callable[[], None] = lambda: None,
    review: Callable[[Progress], Progress] = lambda trained: trained,
) -> Summary:
    """Train, test and export. The caller writes the summary, which marks the run as finished.

    `review` may put another model in the trained one's place, before the test.
    """
    if folder.is_laid_out:
        settings = server.settings.of(server.settings, split_rule=stored_split_rule(folder.path))
        bundle = Bundle.from_bytes(folder.bundle.read_bytes())
    else:
        settings, bundle = _plan_from_clients(server)
    start = _starting_point(folder, bundle, settings.seed, data_sha256)
    server.start(bundle, settings)
    _wait_for_start(server, start.progress.history)
    # This waits until all UEs have joined, so that a stray agent's data cannot decide the model.
    if not folder.is_laid_out:
        folder.lay_out(settings, bundle)
    on_start()
    if not server.can_validate and (settings.target or settings.active_tuner or settings.optimizer):
        logger.warning(
            "UEs under --epsilon give no validation scores, so with no --validation the run "
            "cannot stop at a target, and a tuner has no scores to follow."
        )

    progress = review(_train(server, folder, start, on_round))

    test, parameters = score_on_test_rows(server, progress), progress.version.parameters
    are_edges = any(client.is_edge for client in server.clients.ready())
    if not server.clients.stats().num_private:  # The noise would drown a single client's scores.
        add_test_scores(folder.path, server.client_metrics, are_edges)
    write_model(folder.model, server.model.export(parameters))
    folder.write_arrays(server.model.task.artifacts(bundle.layers(parameters)))
    if bundle.manifest.spec.search and (shared := BeamPredictor(folder.model).probes) is not None:
        folder.write_arrays({"probes": shared})
    about_ues = _ue_counts(server, progress.history, test) | _privacy(server, test)
    about_ues |= _site_scores(server)
    if about_ues["score_error"]:
        test = replace(test, sums={name: within_ranges(each) for name, each in test.sums.items()})
    server.finish(choose_for_ues(server, progress.version))
    counts = start.progress.history.counts + server.clients.counts
    progress = replace(progress, history=replace(progress.history, counts=counts))
    return _summary(server, progress, test) | about_ues | {"out": str(folder.path)}


def _plan_from_clients(server: Server) -> tuple[RunSettings, Bundle]:
    """Choose the settings and bundle for the data that a stored model needs, or most UEs hold."""
    given = with_masks(server.settings, server.has_keys)
    if source := given.bundle or given.init:
        stored = read_bundle(source)
        server.clients.shape = data_for(stored.manifest.spec, given.label, stored.beam_names)
        shape = server.wait_for_data(1)
    else:
        check_can_obtain()
        shape = server.wait_for_data(given.ues // 2 + 1, edge_weight=given.ues / (given.edges or 1))
    settings = resolve(given, shape)
    return settings, prepare_bundle(settings, shape)


def _starting_point(folder: RunFolder, bundle: Bundle, seed: int, data_sha256: str) -> Checkpoint:
    if start := checkpoint.load_latest(folder.checkpoints):
        if start.data_sha256 != data_sha256:
            raise InputError(f"The data has changed since the run in {folder.path} began.")
        if num_rounds := start.progress.history.num_rounds:
            logger.info("Resuming after round %d.", num_rounds)
        return start
    first = bundle.first_parameters(seed)
    return Checkpoint(Progress(ModelVersion.whole(first), first), 0, data_sha256)


def _wait_for_start(server: Server, earlier: History) -> None:
    """Wait for every UE. A resumed run settles for a quorum if the rest do not come back soon."""
    settings = server.settings
    if not (earlier.num_rounds or earlier.ue_names):
        server.wait_for_clients(settings.ues, settings.edges)
        return
    server.clients.ue_names |= earlier.ue_names  # So the status misses those who stay away.
    server.wait_for_clients(settings.ues, settings.edges, math.ceil(settings.quorum * settings.ues))
    so_far = replace(
        with_counts(NO_ROUND, earlier.counts),
        costs=earlier.costs,
        hyperparameters=first_hyperparameters(settings),
        round_s=earlier.train_seconds,
        num_rounds=earlier.num_rounds,
    )
    server.export(so_far, earlier.counts.num_bounded)


def _train(server: Server, folder: RunFolder, start: Checkpoint, on_round: OnRound) -> Progress:
    """Run the remaining rounds. Each is logged last, so a checkpoint finds its files written."""
    settings = server.settings
    client_scores = ClientScoreLog(folder.path, start.progress.history.num_rounds, server.metric)
    save_clients = server.save_client_state if server.model.ues_have_state else None
    with RoundLog(folder, start, save_clients, server.clock) as log:
        for finished in run_rounds(server, start.progress):
            history, version = finished.progress.history, finished.progress.version
            number, is_last = history.num_rounds, is_finished(history, settings)
            if finished.validation:
                client_scores.add_validation(number, server.client_metrics, is_last)
            if settings.snapshot_every and number % settings.snapshot_every == 0:
                write_whole(folder.snapshot(number), server.model.export(version.parameters))
            on_round(log.add(finished), last_round(history, settings))
    return log.progress


def _ue_counts(server: Server, history: History, test: Metrics) -> Summary:
    """Return how many UEs are connected at the end, and which the test scores leave out."""
    present = server.clients.stats()
    missing = sorted((history.ue_names | server.clients.ue_names) - set(test.ue_names))
    # UEs under different edges may share a name, so there can be more than are named.
    num_missing = max(len(missing), server.settings.ues - len(test.ue_names))
    if num_missing:
        logger.warning("The test scores leave out %s.", some_of(missing) or "some UEs")
    return {
        "ues": present.num_ues,
        "missing_ues": missing,
        "num_missing_ues": num_missing,
        "set_aside": sorted(server.set_aside),
        "data_bytes": present.data_bytes,
    }


def _site_scores(server: Server) -> Summary:
    """Return the shared model's test scores at each site. Noise would drown them under ε."""
    sites = {
        name: score_tables(server.model.task, metrics.sums, ues=metrics.num_ues)
        for name, metrics in server.client_metrics.items()
        if (client := server.clients.connected.get(name))
        and client.is_site
        and not client.stats.num_private
    }
    brief = {name: {key: sites[name][key] for key in ("test", "baselines")} for name in sites}
    return {"sites": worst_first(brief)} if sites else {}


def _privacy(server: Server, test: Metrics) -> Summary:
    """`epsilon` is one that holds for every UE. `score_error` is that of noise in the scores."""
    present, scored = server.clients.stats(), test.sums.get(MODEL)
    are_all_private = 0 < present.num_ues <= present.num_private
    error = None
    if scored and present.num_private:
        error = standard_error(present.epsilon, present.num_private, scored.num_rows)
    return {
        "epsilon": present.epsilon if are_all_private else server.settings.epsilon,
        "private_ues": present.num_private,
        "score_error": error,
    }


def _summary(server: Server, progress: Progress, test: Metrics) -> Summary:
    settings, history = server.settings, progress.history
    return {
        "format_version": SUMMARY_VERSION,
        "model": settings.model_name,
        "rounds": history.num_rounds,
        "team_size": settings.team_size,
        "parameters": len(progress.version.parameters),
        "parameters_sha256": hashlib.sha256(progress.version.parameters.tobytes()).hexdigest(),
        **{name.removeprefix("num_"): count for name, count in asdict(history.counts).items()},
        "train_seconds": history.train_seconds,
        "costs": asdict(history.costs),
        "costs_are": settings.costs,
        "target": settings.target,
        "reached_target": history.reached_target if settings.target else None,
        "snr_db": settings.snr_db if server.model.bundle.manifest.spec.kind == "channel" else None,
        "untrained": history.untrained and history.untrained.means(),
        "validation": history.validation and history.validation.means(),
        **score_tables(server.model.task, test.sums, ues=test.num_ues),
    }
