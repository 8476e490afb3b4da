"""Results that need every UE's rows in one place, which only `train` and `evaluate` have."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.data.partition import describe_regrouping
from fedbeam.data.seen_rows import SEEN_FILE
from fedbeam.data.split import Part, hash_rows, rows_of
from fedbeam.evaluation.exported import exported_task
from fedbeam.evaluation.loss_map import record_loss_map
from fedbeam.evaluation.pooled_training import PooledTraining, TrainingPlan
from fedbeam.learning.model import Model
from fedbeam.learning.ue import Ue
from fedbeam.ndarrays import ComplexArray
from fedbeam.run import checkpoints
from fedbeam.run.federation import Federation
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.members import add_test_scores
from fedbeam.seeds import stream
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.task import MeasurementSettings
from fedbeam.tasks.beams import BeamTask
from fedbeam.tasks.choose import open_task
from fedbeam.tasks.pooled import pooled_tallies
from fedbeam.tasks.results import Results, with_baselines
from fedbeam.tasks.sum_rates import mean_sum_rates
from fedbeam.tasks.tally import Tally
from fedbeam.tasks.task import Task
from fedbeam.tasks.whole_channel import WholeChannelTask


def central_results(
    summary: Summary,
    settings: TrainSettings,
    federation: Federation,
    bundle: Bundle,
    folder: RunFolder,
) -> Summary:
    """Return the summary with the pooled baselines and the sum rates added."""
    rows = federation.rows
    training, test = (rows.take(rows_of(rows, part)) for part in (Part.TRAIN, Part.TEST))
    central = PooledTraining(bundle, TrainingPlan.of(settings)) if settings.central else None
    federation.seen_rows(settings).save(folder.path / SEEN_FILE, summary["parameters_sha256"])
    if rows.kind == "image":
        task = open_task(bundle, settings)
        tallies = comparisons(task, training, test, central, settings.seed)
    else:
        predictor = BeamPredictor(folder.model)
        task = exported_task(predictor, rows, MeasurementSettings.parse({}))
        rng = stream(settings.seed, "loss map")
        record_loss_map(folder.path, task, predictor.run, training, test, rng)
        users = [ue.values[rows_of(ue, Part.TEST)] for ue in federation.ues.values()]
        with ThreadPoolExecutor(1) as aside:  # Both are NumPy's work, so they use two cores.
            rates = aside.submit(
                sum_rates, task, predictor, users, settings.link_snr_db, settings.seed
            )
            tallies = comparisons(task, training, test, central, settings.seed)
        summary = summary | rates.result()
    if federation.edges and settings.report:
        _score_each_ue(federation, Model(bundle, settings), folder)
    return with_baselines(summary, task, tallies) | {
        "split": _describe_split(settings, rows),
        "regrouping": describe_regrouping(rows, len(federation.ues)),
        "test_sha256": hashlib.sha256(np.sort(hash_rows(test.values)).tobytes()).hexdigest(),
    }


def _score_each_ue(federation: Federation, model: Model, folder: RunFolder) -> None:
    """The root has seen only the edges' sums. With the UEs' own noise, these add up to them."""
    if last := checkpoints.load_latest(folder.checkpoints):
        parameters, ues = last.progress.version.parameters, federation.ues
        scores = {name: Ue(name, ues[name], model).score(parameters, Part.TEST) for name in ues}
        add_test_scores(folder.path, scores, are_edges=False)


def comparisons(
    task: Task, training: Dataset, scored: Dataset, central: PooledTraining | None, seed: int
) -> dict[str, Tally]:
    """Score the methods that are fitted on pooled training rows. `task` has the trained probes."""
    tallies = central.tallies(training, scored) if central else {}
    if isinstance(task, BeamTask) and len(training):
        tallies |= pooled_tallies(task, training, scored, stream(seed, "pooled baselines"))
    return tallies


def sum_rates(
    task: BeamTask,
    predictor: BeamPredictor,
    users: Sequence[ComplexArray],
    link_snr_db: float,
    seed: int,
) -> Results:
    """Return the `sum_rate` of each method, for whole narrowband channels at one SNR."""
    has_one_snr = task.settings.noise_floor_db is None
    if not isinstance(task, WholeChannelTask) or not has_one_snr or users[0].shape[1] > 1:
        return {}
    if predictor.extra_inputs:  # The users that are drawn here are channels alone.
        return {}
    rates = mean_sum_rates(
        [channels[:, 0] for channels in users if len(channels)],
        predictor.predict,
        task.codebook.vectors,
        task.settings.snr_db,
        link_snr_db,
        stream(seed, "sum rate"),
    )
    return {"link_snr_db": link_snr_db, "sum_rate": rates}


def _describe_split(settings: TrainSettings, rows: Dataset) -> str:
    if settings.test:
        return f"those of {settings.test.name}"
    if settings.init:
        return "rows that neither this run nor the one that it continues has trained on"
    if settings.test_area_m:
        return f"squares of {settings.test_area_m:g} m held back from training"
    return f"{'whole groups' if 'group' in rows.columns else 'single rows'} held back from training"
