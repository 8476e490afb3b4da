"""What `train` adds to the server's results, since it has every UE's rows in one place."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.data.partition import describe_regrouping
from fedbeam.data.split import Part, hash_rows, rows_of, square_side_m
from fedbeam.evaluation.exported import exported_task
from fedbeam.evaluation.loss_map import record_loss_map
from fedbeam.evaluation.pooled import with_comparisons
from fedbeam.evaluation.pooled_training import PooledTraining, TrainingPlan, trained_alone
from fedbeam.evaluation.simulated import with_simulated_model
from fedbeam.evaluation.sum_rate import sum_rates
from fedbeam.learning.local_training import LocalTrainer
from fedbeam.learning.metrics import total_metrics
from fedbeam.learning.model import Model
from fedbeam.plurals import counted
from fedbeam.run import checkpoint
from fedbeam.run.client_scores import add_test_scores
from fedbeam.run.federation import Federation
from fedbeam.run.folder import LOSS_MAP, RunFolder, Summary
from fedbeam.seeds import stream
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.task import MeasurementSettings
from fedbeam.tasks.choose import open_task
from fedbeam.tasks.probes import ProbeTask
from fedbeam.tasks.results import score_tables

logger = logging.getLogger(__name__)


def central_results(
    summary: Summary,
    settings: TrainSettings,
    federation: Federation,
    bundle: Bundle,
    folder: RunFolder,
    central: PooledTraining | None,
) -> Summary:
    """Return the summary with the pooled baselines and the sum rates added."""
    rows, seed = federation.rows, settings.seed
    training, validation, test = (rows.take(rows_of(rows, part)) for part in Part)
    validation = federation.validation or validation
    users, scored = _scored_users(federation, summary), test
    if len(users) < len(federation.ues):  # The baselines get the same rows as the model.
        theirs = np.concatenate([hash_rows(ue.values) for ue in users.values()])
        scored = test.take(np.isin(hash_rows(test.values), theirs))
    learned = central.score(scored) if central else {}
    if settings.alone:
        learned |= trained_alone(
            bundle, TrainingPlan.of(settings), rows, federation.ues.values(), scored
        )
    model = Model(bundle, settings)
    summary = _score_each_ue(summary, users, model, settings, folder)
    summary = with_simulated_model(summary, model, scored)
    if rows.kind == "image":
        task = open_task(bundle, settings)
        summary = with_comparisons(summary, task, training, validation, scored, learned, seed)
    else:
        predictor = BeamPredictor(folder.model)
        task = exported_task(predictor, rows, MeasurementSettings.parse({}))
        channels = [ue.values[rows_of(ue, Part.TEST)] for ue in users.values()]
        with ThreadPoolExecutor(1) as aside:  # Both are NumPy's work, so they use two cores.
            rates = aside.submit(sum_rates, task, predictor, channels, settings.link_snr_db, seed)
            summary = with_comparisons(summary, task, training, validation, scored, learned, seed)
        summary = summary | rates.result()
        if not settings.test:  # Those rows have borrowed the positions of others.
            rng = stream(seed, "loss map")
            record_loss_map(folder.path / LOSS_MAP, task, predictor.run, scored, rng)
    return summary | {"regrouping": describe_regrouping(rows, len(federation.ues))}


def central_training(
    settings: TrainSettings, federation: Federation, bundle: Bundle
) -> PooledTraining | None:
    """Return the model of `--central`, which has the training rows of all UEs at all sites."""
    if not settings.central:
        return None
    training = federation.rows.take(rows_of(federation.rows, Part.TRAIN))
    logger.info("Training centrally on %s.", counted(len(training), "row"))
    return PooledTraining(bundle, TrainingPlan.of(federation.for_root(settings)), training)


def describe_test_rows(settings: TrainSettings, rows: Dataset) -> Summary:
    test = rows.values[rows_of(rows, Part.TEST)]
    return {
        "split": _describe_split(settings, rows),
        "test_sha256": hashlib.sha256(np.sort(hash_rows(test)).tobytes()).hexdigest(),
    }


def _scored_users(federation: Federation, summary: Summary) -> dict[str, Dataset]:
    """Return the rows of the UEs that the model's test scores cover; of all, if they cover none."""
    missing = summary.get("missing_ues", ()) if summary["test"] else ()
    return {name: rows for name, rows in federation.ues.items() if name not in missing}


def _score_each_ue(
    summary: Summary,
    ues: dict[str, Dataset],
    model: Model,
    settings: TrainSettings,
    folder: RunFolder,
) -> Summary:
    """Add what the root has not seen: single UEs behind teams or edges, and further details.

    The UEs' own noise is drawn again, so these scores agree with the root's. Under `epsilon` the
    root has only noised scores, which exact ones replace.
    """
    task, is_hidden = model.task, settings.edges or settings.team_size or settings.epsilon
    wants_each = settings.report and is_hidden
    if lacks_details := isinstance(task, ProbeTask) and not task.is_detailed:
        task.is_detailed = True
    if not (wants_each or lacks_details or settings.epsilon) or not (
        last := checkpoint.load_latest(folder.checkpoints)
    ):
        return summary
    parameters = last.progress.version.parameters
    scores = {
        n: LocalTrainer(n, rows, model).evaluate(parameters, Part.TEST) for n, rows in ues.items()
    }
    if wants_each:
        add_test_scores(folder.path, scores, are_edges=False)
    total = total_metrics(scores.values())
    if settings.epsilon:
        exact = score_tables(task, total.sums, ues=total.num_ues)
        return summary | exact | {"noised_test": summary["test"]}
    if not (lacks_details and summary["test"]):
        return summary
    baselines = {
        name: (total.means(name) or {}) | each for name, each in summary["baselines"].items()
    }
    return summary | {"test": (total.means() or {}) | summary["test"], "baselines": baselines}


def _describe_split(settings: TrainSettings, rows: Dataset) -> str:
    if settings.test:
        return f"those of {settings.test.name}"
    if settings.init:
        return "rows that neither this run nor the one that it continues has trained on"
    units = "whole groups" if "group" in rows.columns else "single rows"
    if side_m := square_side_m(rows, settings):
        units = f"squares of {side_m:g} m"
    fold = f", as fold {settings.fold or 0} of {settings.folds}" if settings.folds else ""
    return f"{units} held back from training{fold}"
