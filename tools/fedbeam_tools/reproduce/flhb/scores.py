"""Scores a run's models in two ways: on the paper's split, and on new channels.

The paper holds back noisy copies of the channels that it trains on. Since training draws its noise
afresh, any new noise on a training channel is such a copy.
"""

import json
import statistics
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.evaluation.exported import exported_task
from fedbeam.evaluation.sum_rate import mean_sum_rates
from fedbeam.files import write_whole
from fedbeam.ndarrays import ComplexArray
from fedbeam.radio.codebooks import beam_gain
from fedbeam.radio.precoding import somp_beams
from fedbeam.run.folder import SNAPSHOTS
from fedbeam.run.sweep.runs import Outcome
from fedbeam.seeds import stream
from fedbeam.settings.task import MeasurementSettings
from fedbeam.tasks.beams import BeamTask
from fedbeam.tasks.metrics import MODEL, MetricSums
from fedbeam.tasks.results import Results, score_tables
from fedbeam.tasks.task import score_rows
from fedbeam_tools.reproduce.flhb.plan import VALIDATION_SNR_DB, Case, Size

COPIES, NEW = "copies", "new"
"""The two splits: noisy copies of the training channels, and channels that training never saw."""
TEST_SNRS_DB = (-10, -5, 0, 5, 10, 15, 20)
LINK_SNRS_DB = (-10, -5, 0, 5, 10, 15, 20)
SUM_RATE_SNR_DB = 5.0
_NUM_TIMED_CALLS = 101
_SPENT = ("parameters", "rounds", "uplink_bytes", "downlink_bytes", "data_bytes")


def score_run(outcome: Outcome, rows: Dataset, seed: int) -> Results:
    """Return what the run spent and, for each split, its `curve`, `by_snr` and `sum_rate`.

    A run that diverged has only the curve so far. The scores are kept in the run's folder.
    """
    if not (kept := outcome.folder / "paper_scores.json").exists():
        new, trained = rows_of(rows, Part.TEST), rows_of(rows, Part.TRAIN)
        evenly = np.linspace(0, len(trained), len(new), endpoint=False).astype(int)
        splits = {COPIES: rows.take(trained[evenly]), NEW: rows.take(new)}
        spent = {key: outcome.summary[key] for key in _SPENT if outcome.summary}
        scores = {name: _split_scores(outcome, splits[name], seed) for name in splits}
        write_whole(kept, json.dumps({"status": outcome.status} | spent | scores).encode())
    results: Results = json.loads(kept.read_bytes())
    return results


def _split_scores(outcome: Outcome, rows: Dataset, seed: int) -> Results:
    by_ue = [rows.take(rows.columns["ue"] == ue) for ue in np.unique(rows.columns["ue"])]
    snapshots = sorted((outcome.folder / SNAPSHOTS).glob("*.onnx"), key=lambda path: int(path.stem))
    scores: Results = {"curve": [_point(path, by_ue, seed) for path in snapshots]}
    if outcome.summary:
        predictor = BeamPredictor(outcome.folder)
        scores["by_snr"] = _by_snr(predictor, rows, seed)
        scores["sum_rate"] = _by_link_snr(predictor, by_ue, seed)
    return scores


def _point(snapshot: Path, by_ue: list[Dataset], seed: int) -> Results:
    predictor = BeamPredictor(snapshot)
    task, rng = _task(predictor, by_ue[0]), stream(seed, "curve")
    sums = [score_rows(task, rows, predictor.run, {}, rng, False)[MODEL] for rows in by_ue]
    return {
        "round": int(snapshot.stem),
        **sum(sums, MetricSums()).means(),
        "top1_by_ue": [each.means()["top1"] for each in sums],
    }


def _by_snr(predictor: BeamPredictor, rows: Dataset, seed: int) -> Results:
    """Return, for each test SNR, the scores of the model (`test`) and of its `baselines`."""
    task = _task(predictor, rows)
    sums = score_rows(task, rows, predictor.run, {}, stream(seed, "by SNR"), True)
    by_snr: Results = score_tables(task, sums)["by_snr"]
    return by_snr


def _by_link_snr(predictor: BeamPredictor, by_ue: list[Dataset], seed: int) -> dict[str, Any]:
    """Return the sum rates at each link SNR. Every run gets the same draws of users and noise."""
    users, codebook = [rows.values[:, 0] for rows in by_ue], _codebook(predictor.path.parent)
    rng = stream(seed, "sum rate")
    rates = mean_sum_rates(users, predictor.predict, codebook, SUM_RATE_SNR_DB, LINK_SNRS_DB, rng)
    return {str(snr_db): rates[snr_db] for snr_db in LINK_SNRS_DB}


def _codebook(run: Path) -> ComplexArray:
    codebook: ComplexArray = np.load(run / "codebook.npy")
    return codebook


def _task(predictor: BeamPredictor, rows: Dataset) -> BeamTask:
    settings = MeasurementSettings.parse(
        {"snr_db": VALIDATION_SNR_DB, "report_snr_db": TEST_SNRS_DB}
    )
    return exported_task(predictor, rows, settings)


def choice_times_s(runs: Mapping[str, Path], rows: Dataset) -> dict[str, float]:
    """Return the median time that each method takes to choose a beam for every UE, on one thread.

    The methods are the models of `runs`, SOMP and the matched filter.
    """
    channels = rows.values[np.unique(rows.columns["ue"], return_index=True)[1], 0]
    codebook = _codebook(next(iter(runs.values())))
    methods: dict[str, Callable[[], object]] = {
        **{name: partial(BeamPredictor(run).predict, channels) for name, run in runs.items()},
        "somp": lambda: somp_beams(channels, codebook),
        "matched_filter": lambda: beam_gain(channels, codebook).argmax(axis=1),
    }
    return {
        name: statistics.median(timeit.repeat(choose, repeat=_NUM_TIMED_CALLS, number=1))
        for name, choose in methods.items()
    }


@dataclass(frozen=True)
class Findings:
    """All that the reproduction has measured, with ways to look a number up.

    `runs` holds what `score_run` gave for each case. A run that diverged has no final scores, and
    looking one up gives None.
    """

    size: Size
    runs: dict[Case, Results]
    choice_times_s: dict[str, float]

    def curve(self, case: Case, split: str) -> list[Results]:
        return list(self.runs[case][split]["curve"])

    def score(
        self,
        case: Case,
        split: str,
        name: str,
        snr_db: float = VALIDATION_SNR_DB,
        method: str | None = None,
    ) -> float | None:
        """Return a score of the case's model or, on the same rows and label, of a baseline."""
        if not (by_snr := self.runs[case][split].get("by_snr")):
            return None
        table = by_snr[f"{snr_db:g}"]
        return float((table["baselines"][method] if method else table["test"])[name])

    def sum_rate(self, case: Case, split: str, link_snr_db: float, method: str) -> float | None:
        by_snr = self.runs[case][split].get("sum_rate")
        return float(by_snr[f"{link_snr_db:g}"][method]) if by_snr else None
