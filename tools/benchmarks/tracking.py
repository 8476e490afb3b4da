"""Prints the tracking figures in docs/accuracy.md: default settings, on held-back drives."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np

import fedbeam
from fedbeam.bundle.search import run_search
from fedbeam.data.split import Part
from fedbeam.ndarrays import Array, IntArray

Figures = dict[str, float]
WALKS = {"Munich": "munich_roof_walks.npz", "Étoile": "etoile_street_walks.npz"}
_ERROR_DB, _ERROR_M, _WRONG_M, _AHEAD = 1.0, 3.0, 30.0, 4
# A beam not heard counts as just below the files' floor. Rows too near that floor are left out.
_NOT_HEARD_DBM, _LEAST_BEST_DBM = -113, -110
_NUM_DRAWS = 4
_OTHER_ACCEPT_DB = (0.6, 1.4)
BOTH = {"use": "position,history"}
ON_WALKS = {"beams": "4x16", "measurement_error_db": _ERROR_DB, "position_error_m": _ERROR_M}


def _search_on_walks(data: Path, seed: int) -> Iterator[tuple[str, Figures]]:
    """Each model is also given wrong positions, and then the walks of the other city."""
    for site, other in zip(WALKS, reversed(WALKS), strict=True):
        walks = load_walks(data, site, seed)
        with trained(walks, seed, search=True, **BOTH, **ON_WALKS) as run:
            yield site, replay(run.predictor, walks, seed) | _costs(run)
            for accept_db in _OTHER_ACCEPT_DB:
                figures = replay(run.predictor, walks, seed, accept_db=accept_db)
                yield f"{site}, accepting {accept_db:g} dB", figures
            yield f"{site}, as `train` scores it", _beside_baseline(run.summary)
            yield f"{site}, 30 m wrong", replay(run.predictor, walks, seed, _WRONG_M)
            yield (
                f"{site}'s model in {other}",
                replay(run.predictor, load_walks(data, other, seed), seed),
            )


def _ahead_on_walks(data: Path, seed: int) -> Iterator[tuple[str, Figures]]:
    for site in WALKS:
        walks = load_walks(data, site, seed)
        with trained(walks, seed, ahead=_AHEAD, probes=8, **BOTH, **ON_WALKS) as run:
            yield site, replay(run.predictor, walks, seed, ahead=_AHEAD) | _costs(run)
            yield f"{site}, as `train` scores it", _beside_baseline(run.summary)


def _search_on_deepsense(data: Path, seed: int) -> Iterator[tuple[str, Figures]]:
    for number in range(1, 10):
        with trained(load_scenario(data, number, seed), seed, search=True, **BOTH) as run:
            yield "DeepSense", _beside_baseline(run.summary)


def _position_alone(data: Path, seed: int) -> Iterator[tuple[str, Figures]]:
    """Morais and others split single rows 60/20/20, with calibrated positions where they exist."""
    for number in range(1, 10):
        drives = load_scenario(data, number, seed)
        rows = load_scenario(data, number, seed, is_calibrated=True)
        fifths = np.random.default_rng(seed).permutation(len(rows.pop("group"))) % 5
        rows["split"] = np.array([Part.TRAIN] * 3 + [Part.VALIDATION, Part.TEST])[fifths]
        for split, table in {"single rows": rows, "whole drives": drives}.items():
            with trained(table, seed, use="position") as run:
                yield f"{split} held back", _beside_baseline(run.summary)


_PARTS: dict[str, Callable[[Path, int], Iterator[tuple[str, Figures]]]] = {
    "walks": _search_on_walks,
    "ahead": _ahead_on_walks,
    "deepsense": _search_on_deepsense,
    "position": _position_alone,
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--seeds", default=3, type=click.IntRange(1, 5), help="Each holds back other drives.")
def main(data: Path, parts: tuple[str, ...], seeds: int) -> None:
    logging.disable(logging.WARNING)
    for part in parts or _PARTS:
        found: dict[str, list[Figures]] = {}
        for seed in range(seeds):
            for title, figures in _PARTS[part](data, seed):
                found.setdefault(title, []).append(figures)
                click.echo(f"{part}, seed {seed}: {_line(title, figures)}", err=True)
        for title, runs in found.items():
            means = {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}
            click.echo(f"{part}, mean of {len(runs)} runs: {_line(title, means)}")


def _line(title: str, figures: Figures) -> str:
    return f"{title}: " + ", ".join(f"{name} {value:.3f}" for name, value in figures.items())


def _parts_of(group: IntArray, seed: int) -> IntArray:
    """Hold back every fifth drive for the test, and every tenth for validation."""
    is_test, is_validation = (group + seed) % 5 == 4, (group + seed) % 10 == 0
    return np.select([is_test, is_validation], [Part.TEST, Part.VALIDATION], Part.TRAIN)


def load_walks(data: Path, site: str, seed: int) -> dict[str, Array]:
    with np.load(data / "sionna" / WALKS[site]) as file:
        walks = {name: file[name] for name in ("power_db", "position", "group", "time")}
    return walks | {"split": _parts_of(walks["group"], seed)}


def load_scenario(
    data: Path, number: int, seed: int, is_calibrated: bool = False
) -> dict[str, Array]:
    def load(*kinds: str) -> Any:
        patterns = (f"deepsense6g/scenario{number}_{kind}_1-*.npy" for kind in kinds)
        return np.load(next(file for pattern in patterns for file in data.glob(pattern)))

    return {
        "power_db": 10 * np.log10(load("unit1_pwr_60ghz")),
        "position": load(*["unit2_loc_cal"] * is_calibrated, "unit2_loc"),
        "group": (group := load("seq_index")),
        "split": _parts_of(group, seed),
    }


@contextmanager
def trained(rows: Mapping[str, Array], seed: int, **flags: Any) -> Iterator[fedbeam.TrainResult]:
    with tempfile.TemporaryDirectory() as out:
        yield fedbeam.train(rows, out=out, seed=seed, in_process=True, report=False, **flags)


def replay(
    predictor: fedbeam.BeamPredictor,
    walks: Mapping[str, Array],
    seed: int,
    error_m: float = _ERROR_M,
    ahead: int = 0,
    accept_db: float | None = None,
) -> Figures:
    """Run the exported model along the test walks, blocked steps and all, with fresh errors."""
    rng, test = np.random.default_rng(seed), np.flatnonzero(walks["split"] == Part.TEST)
    power_db = np.tile(walks["power_db"][test], (_NUM_DRAWS, 1))
    walk = np.cumsum(np.tile(walks["time"][test] == 0, _NUM_DRAWS))
    offsets_m = error_m * rng.standard_normal((walk[-1] + 1, 2))
    known = {
        "position": np.tile(walks["position"][test, :2], (_NUM_DRAWS, 1)) + offsets_m[walk],
        "accept_db": np.full(len(walk), accept_db or predictor.accept_db, dtype=np.float32),
    }
    noisy_db = power_db + _ERROR_DB * rng.standard_normal(power_db.shape, dtype=np.float32)
    following = np.where(np.diff(walk, append=0) == 0, np.arange(len(walk)) + 1, -1)
    found = run_search(predictor.run, lambda rows, k: noisy_db[rows[:, None], k], known, following)

    now = np.flatnonzero(walk == np.roll(walk, -ahead))
    now = now[power_db[now + ahead].max(axis=1) >= _LEAST_BEST_DBM]
    later_db = np.maximum(power_db[now + ahead], _NOT_HEARD_DBM)

    def loss_db(beams: IntArray) -> float:
        """A handset that has found no beam hears nothing."""
        chosen_db = later_db[np.arange(len(now)), beams[now]]
        return float(
            np.mean(later_db.max(axis=1) - np.where(beams[now] < 0, _NOT_HEARD_DBM, chosen_db))
        )

    return {
        "measurements": float(found["num_measurements"][now].mean()),
        "dB lost": loss_db(found["beam"]),
        "dB expected": float(found["expected_loss_db"][now].mean()),
        "dB lost by a sweep's beam": loss_db(noisy_db.argmax(axis=1)),
    }


def _beside_baseline(summary: Mapping[str, Any]) -> Figures:
    """The baseline is the one that loses least of those that measure no more than the model."""
    model = summary["test"]
    rivals = [
        scores
        for scores in summary["baselines"].values()
        if (scores.get("measurements") or 0) <= (model.get("measurements") or 0)
    ]
    names = ("measurements", "loss_db", "top1", "rsrp_error_db", "calibration_error")
    return {name: model.get(name) or 0 for name in names} | {
        "baseline's loss_db": min(scores["loss_db"] for scores in rivals),
        "baseline's top1": max(scores["top1"] for scores in rivals),
    }


def _costs(run: fedbeam.TrainResult) -> Figures:
    """A stage is one call of the file for one handset."""
    inputs: dict[str, Array] = {
        "accept_db": np.ones(1, dtype=np.float32),
        "position": np.zeros((1, 2)),
    }
    inputs["power_db"] = np.zeros_like((outputs := run.predictor.run(inputs))["probabilities"])
    inputs |= {"state": outputs["next_state"], "history": outputs["next_history"]}
    times_s = []
    for _ in range(1000):
        start_s = time.perf_counter()
        run.predictor.run(inputs)
        times_s.append(time.perf_counter() - start_s)
    return {
        "µs a stage": 1e6 * float(np.median(times_s)),
        "seconds of training": run.summary["train_seconds"],
        "uplink over rows": run.summary["uplink_bytes"] / run.summary["data_bytes"],
    }


if __name__ == "__main__":
    main()
