"""Prints the search's tables in docs/accuracy.md: default settings, on held-back rows."""

import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import numpy as np

from fedbeam import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.evaluation.exported import exported_task
from fedbeam.run.federation import stored_federation
from fedbeam.run.folder import Summary
from fedbeam.run.train import train
from fedbeam.seeds import stream
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.task import MeasurementSettings
from fedbeam.tasks.metrics import MODEL, MetricSums
from fedbeam.tasks.task import score_rows

# Each site's file, and the noise floor that puts its median user at 20 dB.
_SITES = {
    "Munich roof": ("munich_roof_ula64.npz", -120.0),
    "Étoile": ("etoile_street_ula64.npz", -121.6),
    "Munich street": ("munich_street_ula64.npz", -118.0),
}
_BASELINES = ("two_stage_sweep", "tree_of_4s", "tuned_tree", "pointing")
# These save time, and leave the model as it is.
_FEWER_SCORES = {"report_snr_db": 20, "eval_every": 1000}
_COUNTS = ("measurements", "stages")
_WRONG_BY_M = {"30 m off": 30.0, "in another city": 500_000.0, "missing": np.nan}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", default=3, type=click.IntRange(1), help="Runs with the defaults.")
def main(data: Path, seeds: int) -> None:
    logging.disable(logging.WARNING)
    for variant, use in {"with position": "position", "without position": ()}.items():
        for site, (name, floor_db) in _SITES.items():
            flags = {"data": data / "sionna" / name, "search": True, "use": use}
            click.echo(
                f"\n{site}, {variant}\n\n| method | measurements | stages | gain | dB lost |"
            )
            click.echo("|---|--:|--:|--:|--:|")
            runs = list(_runs(flags, floor_db, seeds))
            for method in runs[0][0]:
                _print_row(method, [methods[method] for methods, _ in runs])
            _print_costs([summary for _, summary in runs])


def _runs(
    flags: dict[str, Any], floor_db: float, num_seeds: int
) -> Iterator[tuple[dict[str, Any], Summary]]:
    for seed in range(num_seeds):
        with tempfile.TemporaryDirectory() as out:
            run = {"in_process": True, "seed": seed, "out": out, "report": False}
            summary = train(TrainSettings.parse(flags | run | _FEWER_SCORES))
            model, baselines = summary["test"], summary["baselines"]
            methods = {MODEL: model} | {
                name: baselines[name] for name in _BASELINES if name in baselines
            }
            methods["simulated paths alone"] = _at(summary["curves"]["simulated_model"], model)
            predictor, rows = BeamPredictor(out), stored_federation(Path(out))[1].rows
            test = rows.take(rows_of(rows, Part.TEST))
            if flags["use"]:
                floor = _scores(predictor, test, seed, noise_floor_db=floor_db, report_snr_db=20)
                for name in (MODEL, "two_stage_sweep"):
                    methods[f"{name}, under one noise floor"] = floor[name].means() | (
                        {} if name == MODEL else {key: baselines[name][key] for key in _COUNTS}
                    )
                for name, distance_m in _WRONG_BY_M.items():
                    methods[f"position {name}"] = _with_moved(predictor, test, distance_m, seed)
            yield methods, summary | {"call_s": _seconds_per_call(predictor)}


def _at(curve: Sequence[dict[str, Any]], model: dict[str, Any]) -> dict[str, float]:
    """Return the point of a curve at the model's measurements, or its first if that has more."""
    spent = [point["measurements"] for point in curve]
    return {
        key: float(np.interp(model["measurements"], spent, [point[key] for point in curve]))
        for key in ("measurements", "stages", "gain", "loss_db")
    }


def _with_moved(predictor: BeamPredictor, rows: Dataset, distance_m: float, seed: int) -> Any:
    """Score the rows with each position moved this far, in a direction of its own."""
    rng = stream(seed, "wrong positions")
    angles = rng.uniform(0, 2 * np.pi, len(rows))
    moved = rows.columns["position"][:, :2] + distance_m * np.c_[np.cos(angles), np.sin(angles)]
    rows = replace(rows, columns={"position": moved})
    return _scores(predictor, rows, seed)[MODEL].means()


def _scores(
    predictor: BeamPredictor, rows: Dataset, seed: int, **noise: float
) -> dict[str, MetricSums]:
    """Score the model; and, under other noise than that of its training, the baselines too."""
    task = exported_task(predictor, rows, MeasurementSettings.parse(noise))
    return score_rows(task, rows, predictor.run, {}, stream(seed, "benchmark"), bool(noise))


def _seconds_per_call(predictor: BeamPredictor) -> float:
    """Return the median time of one call of the model on one row."""
    inputs: dict[str, Any] = {"accept_db": np.ones(1, np.float32), "position": np.zeros((1, 2))}
    first = predictor.run(inputs)
    inputs |= {"state": first["next_state"], "power_db": first["probabilities"]}
    times = []
    for _ in range(500):
        start = time.perf_counter()
        predictor.run(inputs)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def _print_row(method: str, scores: Sequence[dict[str, Any]]) -> None:
    digits = {"measurements": 2, "stages": 1, "gain": 3, "loss_db": 3}
    means = [f"{fmean(each[key] for each in scores):.{n}f}" for key, n in digits.items()]
    click.echo(f"| {method} | {' | '.join(means)} |")


def _print_costs(runs: Sequence[Summary]) -> None:
    def mean(score: str) -> float:
        return fmean(run["test"][score] for run in runs)

    sent = max(run["uplink_bytes"] / run["data_bytes"] for run in runs)
    both = max((run["uplink_bytes"] + run["downlink_bytes"]) / run["ues"] for run in runs)
    click.echo(
        f"\nExpected loss {mean('expected_loss_db'):.2f} dB, calibration error "
        f"{mean('calibration_error'):.3f}, power error {mean('rsrp_error_db'):.2f} dB. A UE sent "
        f"{sent:.2f} times its training rows, and {both / 1e6:.2f} MB in both directions. One call "
        f"took {min(run['call_s'] for run in runs) * 1e6:.0f} µs."
    )


if __name__ == "__main__":
    main()
