"""`fedbeam sweep --cross-sites`: each site trains alone, and its model is tested at every site."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.data.reading import read_dataset
from fedbeam.data.reading.names import GIVEN_FOLDER
from fedbeam.data.sites import by_site
from fedbeam.data.split import Part, rows_of
from fedbeam.data.store import write_dataset
from fedbeam.errors import InputError
from fedbeam.evaluation.exported import exported_task
from fedbeam.quiet import only_warnings
from fedbeam.run.federation import stored_federation
from fedbeam.run.sweep.grid import TRAIN_SITE, varied_values
from fedbeam.run.sweep.table import Trial
from fedbeam.seeds import stream
from fedbeam.settings.base import flag
from fedbeam.settings.data import ReadSettings
from fedbeam.settings.sweep import SweepSettings
from fedbeam.settings.task import MeasurementSettings
from fedbeam.tasks.beams import SITE_ALONE
from fedbeam.tasks.results import Results, score_tables
from fedbeam.tasks.task import score_rows


def write_sites(settings: SweepSettings) -> dict[str, dict[str, Any]]:
    """Write each site's rows to a file, and return the settings that train on it, by site."""
    for key in varied_values(settings).keys() & {"data", "test", *ReadSettings.model_fields}:
        raise InputError(f"--cross-sites reads the data once, so --vary cannot take {flag(key)}.")
    if settings.test or settings.validation:
        raise InputError("--cross-sites holds rows back itself: leave out --test and --validation.")
    sites = by_site(read_dataset(settings.data, settings)) if settings.data else {}
    if len(sites) < 2 or any(rows.kind == "image" for rows in sites.values()):
        raise InputError(
            "--cross-sites needs --data with the channels or powers of two or more sites: a "
            "column named site, or a folder with a file for each site and --site-from file."
        )
    chosen = {}
    for name, rows in sites.items():
        write_dataset(rows, path := settings.out / GIVEN_FOLDER / f"site-{name}.npz")
        # The file needs no flags. With `beams`, a model keeps the beams that its site never hears.
        every_beam = {"beams": settings.beams or len(rows.beam_names)} if rows.beam_names else {}
        chosen[name] = dict.fromkeys(ReadSettings.model_fields) | every_beam | {"data": path}
    return chosen


def score_across(out: Path, trials: Sequence[Trial]) -> dict[str, dict[str, Results]]:
    """Score each model on the test rows of every site's run of the same settings, fold and seed.

    Return the results by the model's folder and the test site. A site's baselines are those of
    its own run.
    """
    alike: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        if trial.summary:
            place = trial.values | {TRAIN_SITE: ""}, trial.fold, trial.seed
            alike[repr(place)][trial.values[TRAIN_SITE]] = trial
    results: dict[str, dict[str, Results]] = defaultdict(dict)
    with threadpool_limits(1), only_warnings():
        for runs in alike.values():
            models = {site: BeamPredictor(out / trial.folder) for site, trial in runs.items()}
            for site, own in runs.items():
                rows = stored_federation(out / own.folder)[1].rows
                test = rows.take(rows_of(rows, Part.TEST))
                scores = {name: _score(model, test, own.seed) for name, model in models.items()}
                baselines = (own.summary or {})["baselines"] | {SITE_ALONE: scores[site]}
                for name, trial in runs.items():
                    results[trial.folder][site] = {"test": scores[name], "baselines": baselines}
    return results


def _score(model: BeamPredictor, rows: Dataset, seed: int) -> Results:
    """Every model meets the same noise on the same rows."""
    task = exported_task(model, rows, MeasurementSettings.parse({}))
    sums = score_rows(task, rows, model.run, {}, stream(seed, "evaluate"), with_baselines=False)
    scores: Results = score_tables(task, sums)["test"]
    return scores
