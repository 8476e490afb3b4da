"""Scores an exported model on a data file, on rows that it has not seen."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.array_shape import check_fitted_array
from fedbeam.data.dataset import Dataset
from fedbeam.data.fit import check_size
from fedbeam.data.prepare import split_rows, without_blocked
from fedbeam.data.seen_rows import SEEN_FILE, lineage, read_seen_rows
from fedbeam.data.split import Part, hash_rows
from fedbeam.data.warnings import warn_if_drowned
from fedbeam.errors import InputError, require_path
from fedbeam.evaluation.exported import exported_task, read_for
from fedbeam.evaluation.pooled import with_comparisons
from fedbeam.evaluation.pooled_training import PooledTraining, TrainingPlan
from fedbeam.evaluation.sum_rate import MAX_USERS, sum_rates
from fedbeam.files import BUNDLE_FILE, SETTINGS_FILE
from fedbeam.ndarrays import IntArray
from fedbeam.seeds import stream
from fedbeam.settings.config import read_toml, stored_split_rule
from fedbeam.settings.data import ReadSettings, SplitSettings
from fedbeam.settings.results import EvaluateSettings, ScoringSettings
from fedbeam.tasks.beams import BeamTask
from fedbeam.tasks.metrics import MetricSums, add_sums
from fedbeam.tasks.results import Results, score_tables
from fedbeam.tasks.task import sample, score_rows

MAX_ROWS_BY_SNR = 50_000
"""Enough for a standard error of 0.002 in top-1."""


@dataclass(frozen=True)
class Selection:
    """A file's rows, by what they may be used for. `split` says how they were told apart."""

    scored: Dataset
    training: Dataset
    validation: Dataset
    split: str


def score_model(
    model: Path | BeamPredictor, data: Path, settings: ScoringSettings | None = None
) -> Results:
    """Return the model's scores as `test`, with the `split` and `noise` that they hold for.

    Equal settings give equal rows and equal noise, so two forms of a model can be compared.
    """
    predictor = model if isinstance(model, BeamPredictor) else BeamPredictor(model)
    settings = settings or ScoringSettings.parse({})
    task, selection = _prepare(predictor, read_for(predictor, data, settings), settings)
    rng = stream(settings.seed, "evaluate")
    sums = score_rows(task, selection.scored, predictor.run, {}, rng, with_baselines=False)
    return score_tables(task, sums) | {"split": selection.split}


def evaluate(settings: EvaluateSettings) -> Results:
    """Score the model beside every baseline that the data allows, also by SNR."""
    predictor = BeamPredictor(settings.model)
    dataset = read_for(predictor, settings.data, settings)
    check_fitted_array(dataset)
    task, selection = _prepare(predictor, dataset, settings)
    rows, reference = selection.scored, _reference(predictor, selection, settings)
    central = _central_training(predictor, task, reference, settings) if settings.central else None
    tables = score_tables(task, _score(predictor, task, rows, stream(settings.seed, "evaluate")))
    learned = central.score(rows) if central else {}
    tables = with_comparisons(
        tables, task, reference, selection.validation, rows, learned, settings.seed
    )
    users = np.array_split(rows.values, min(MAX_USERS, len(rows)))
    return {
        "model": str(predictor.path),
        "data": rows.source,
        "split": selection.split,
        "label": task.settings.label,
        "reference_rows": len(reference),
        **tables,
        **sum_rates(task, predictor, users, settings.link_snr_db, settings.seed),
    }


def _prepare(
    predictor: BeamPredictor, dataset: Dataset, settings: ScoringSettings
) -> tuple[BeamTask, Selection]:
    task = exported_task(predictor, dataset, settings)
    selection = select_rows(predictor, dataset, settings)
    warn_if_drowned(selection.scored, task.settings.noise_floor_db)
    return task, selection


def _score(
    predictor: BeamPredictor, task: BeamTask, rows: Dataset, rng: np.random.Generator
) -> dict[str, MetricSums]:
    """Score the model and the baselines. Each further SNR takes a pass, so it gets a sample."""
    takes_passes = task.snr_bands() and task.band_of(rows.take(slice(1))) is None
    if len(rows) <= MAX_ROWS_BY_SNR or not takes_passes:
        return score_rows(task, rows, predictor.run, {}, rng, with_baselines=True)
    rank = functools.partial(task.rank, predict=predictor.run, with_baselines=True)
    whole = add_sums(
        task.score_methods(chunk, rank, {}, rng, by_snr=False) for chunk in task.chunks(rows)
    )
    return _score(predictor, task, sample(rows, MAX_ROWS_BY_SNR, rng), rng) | whole


def _reference(
    predictor: BeamPredictor, selection: Selection, settings: EvaluateSettings
) -> Dataset:
    """Return the rows on which baselines may be fitted: none is a copy of a scored row."""
    rows, scored = selection.training, selection.scored
    if settings.reference:
        # Files of positions and the like belong to the scored file's rows.
        flags = ReadSettings.of(settings).given()
        own = {key: value for key, value in flags.items() if not isinstance(value, Path)}
        rows = without_blocked(read_for(predictor, settings.reference, ReadSettings.parse(own)))
        check_size(rows.shape, scored.shape, rows.source, f"a reference for {scored.source}")
    if not len(rows):
        return rows
    is_copy = np.isin(hash_rows(rows.values), hash_rows(scored.values))
    return rows.take(~is_copy) if is_copy.any() else rows


def _central_training(
    predictor: BeamPredictor, task: BeamTask, reference: Dataset, settings: EvaluateSettings
) -> PooledTraining:
    folder = run_folder(predictor, settings)
    try:
        bundle = Bundle.from_bytes((folder / BUNDLE_FILE).read_bytes())
        stored = read_toml(folder / SETTINGS_FILE)
    except (OSError, ValueError):
        raise InputError(
            f"--central needs the model.bundle and run.toml of the model's run, and {folder} has "
            "none that can be read. Give the run's folder as --run."
        ) from None
    if bundle.manifest.spec != predictor.spec:
        raise InputError(f"{folder} holds the run of another model than {predictor.path}.")
    if not len(reference) or reference.kind != predictor.spec.kind:
        raise InputError("--central needs rows like the model's training data: give a --reference.")
    plan = {key: value for key, value in stored.items() if key in TrainingPlan.model_fields}
    return PooledTraining(bundle, TrainingPlan.parse(plan | task.settings.model_dump()), reference)


def run_folder(predictor: BeamPredictor, settings: ScoringSettings) -> Path:
    return require_path(settings.run) if settings.run else predictor.path.parent


def select_rows(predictor: BeamPredictor, dataset: Dataset, settings: ScoringSettings) -> Selection:
    rows, run = without_blocked(dataset), run_folder(predictor, settings)
    seen = read_seen_rows(run / SEEN_FILE, predictor.metadata.get("parameters_sha256", ""))
    has_record = bool(seen)
    for ancestor in list(lineage(run))[1:]:
        seen |= read_seen_rows(ancestor / SEEN_FILE)
    parts = seen.parts(rows) if has_record else None
    if parts is None and (settings.run or settings.rows == "unseen"):
        raise InputError(
            f"{run / SEEN_FILE} is absent or belongs to another model. `fedbeam train` writes it: "
            "give that run's folder as --run, or choose --rows test or --rows all."
        )
    if settings.rows == "all":
        return Selection(rows, rows.take(slice(0)), rows.take(slice(0)), _describe_all(parts))
    if parts is not None and settings.rows != "test":
        return _held_back(rows, parts, _describe_unseen(parts))
    by_hash = split_rows(
        rows, SplitSettings.parse({"split_rule": stored_split_rule(run)}), seen
    ).columns["split"]
    if parts is not None:
        by_hash = np.where(parts == Part.TEST, by_hash, parts)
        return _held_back(rows, by_hash, "the file's test tenth, less any that the run has seen")
    return _held_back(
        rows,
        by_hash,
        "the tenth that training holds back by default, as nothing lists the rows that the model "
        "has seen; if this file is new to it, add --rows all",
    )


def _held_back(rows: Dataset, parts: IntArray, split: str) -> Selection:
    if not (parts == Part.TEST).any():
        raise InputError(
            f"{rows.source} has no row that was held back from training and validation. "
            "Give a file of other rows, or add --rows all to score these anyway."
        )
    training, validation, test = (rows.take(parts == part) for part in Part)
    return Selection(test, training, validation, split)


def _describe_unseen(parts: IntArray) -> str:
    if num_seen := int((parts != Part.TEST).sum()):
        return f"held back; {num_seen:,} that the run trained or validated on are left out"
    return "the whole file, which has no exact copy of a training or validation row"


def _describe_all(parts: IntArray | None) -> str:
    if parts is None:
        return "the whole file, not checked for training rows"
    if num_seen := int((parts != Part.TEST).sum()):
        return f"the whole file, INCLUDING {num_seen:,} that the run trained or validated on"
    return _describe_unseen(parts)
