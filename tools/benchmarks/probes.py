"""Prints the tables of fixed probes in docs/accuracy.md: default settings, on held-back rows."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from fedbeam.report import words
from fedbeam.report.words import method_title
from fedbeam.run.folder import Summary
from fedbeam.run.train import train
from fedbeam.settings.commands import TrainSettings

_SITES = {"Munich roof": "munich_roof_ula64.npz", "Étoile street": "etoile_street_ula64.npz"}
# The noise floor puts the median user of each site at about 20 dB.
_VARIANTS: dict[str, dict[str, Any]] = {
    "a subset of the beams": {"probe_kind": "subset"},
    "wide beams": {"probe_kind": "wide"},
    "learned, 3-bit phases, 2 dB steps": {"phase_bits": 3, "power_step_db": 2},
    "learned, noise floor at -121 dB": {"noise_floor_db": -121},
}
SCORES = {key: title for key, title in words.SCORES.items() if key != "cell_probes"}
_EFFORT = ("measurements", "stages")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", default=3, type=click.IntRange(1), help="Runs with the defaults.")
def main(data: Path, seeds: int) -> None:
    logging.disable(logging.WARNING)
    for site, name in _SITES.items():
        flags: dict[str, Any] = {"data": data / "sionna" / name}
        runs = list(_runs(flags | {"central": True}, seeds))
        _print_table(site, runs)
        for variant, changes in _VARIANTS.items():
            _print_row(f"model: {variant}", [run["test"] for run in _runs(flags | changes, 1)])
        _print_range("gain", [run["test"]["gain"] for run in runs])
        _print_range("gain of 3", [run["test"]["top3_gain"] for run in runs])
    files = sorted((data / "deepsense6g").glob("*_pwr_60ghz_*.npy"))
    by_file = [list(_runs({"data": file, "central": True}, seeds)) for file in files]
    _print_table(f"DeepSense 6G, mean of {len(files)} scenarios", list(chain(*by_file)))
    by_seed = zip(*by_file, strict=True)
    _print_range("dB lost", [fmean(run["test"]["loss_db"] for run in runs) for runs in by_seed])
    ratios = [run["uplink_bytes"] / run["data_bytes"] for run in chain(*by_file)]
    click.echo(f"\nUEs sent {min(ratios):.1f} to {max(ratios):.1f} times their training rows.")


def _runs(flags: Mapping[str, Any], num_seeds: int) -> Iterator[Summary]:
    for seed in range(num_seeds):
        with tempfile.TemporaryDirectory() as out:
            run = {"probes": 8, "in_process": True, "report": False, "seed": seed, "out": out}
            yield train(TrainSettings.parse({**flags, **run}))


def _print_table(title: str, runs: Sequence[Summary]) -> None:
    click.echo(
        f"\n{title}\n\n| method | {' | '.join(SCORES.values())} |\n|---|{'--:|' * len(SCORES)}"
    )
    for method in runs[0]["baselines"]:
        _print_row(method_title(method), [run["baselines"][method] for run in runs])
    _print_row("**model**", [run["test"] for run in runs])


def _print_row(method: str, scores: Sequence[Mapping[str, Any]]) -> None:
    """A tuned search may take other counts in each run, so those are given at their most."""
    counts = [str(max(each[key] for each in scores)) for key in _EFFORT]
    means = [f"{fmean(each[key] for each in scores):.3f}" for key in SCORES if key not in _EFFORT]
    click.echo(f"| {method} | {' | '.join(counts + means)} |")


def _print_range(score: str, values: Sequence[float]) -> None:
    click.echo(f"\nThe model's {score}, by seed: {min(values):.3f} to {max(values):.3f}.")


if __name__ == "__main__":
    main()
