"""Prints the tables of docs/sites.md: does federating several sites beat training alone?

Each study runs with default settings, over all folds and several seeds. It runs once more with a
third of its sites cut to 200 rows, and another third for each seed.
"""

import itertools
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.prepare import split_rows
from fedbeam.data.reading import read_dataset
from fedbeam.data.sites import by_site
from fedbeam.data.split import Part, rows_of
from fedbeam.data.store import write_dataset
from fedbeam.report.words import method_title
from fedbeam.run.folder import Summary, read_summary
from fedbeam.run.train import train
from fedbeam.settings.commands import TrainSettings
from fedbeam.tasks.beams import CENTRAL, SHARED, SIMULATED, SITE_ALONE, UE_ALONE
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.results import best_unlearned

_RAY_TRACED = {"data": "sionna", "files": "*_ula64.npz"}
_STUDIES: dict[str, dict[str, Any]] = {
    "deepsense": {"data": "deepsense6g"},
    "walks": {"data": "sionna", "files": "*_walks.npz", "beams": "4x16"},
    "channels": _RAY_TRACED,
    "probes": _RAY_TRACED | {"probes": 8},
    "search": _RAY_TRACED | {"search": True, "use": "position"},
}
_METHODS = UE_ALONE, SITE_ALONE, MODEL, SHARED, CENTRAL, SIMULATED
_SMALL_ROWS = 200
_MOST_EXCESS_DB = 0.02


@dataclass(frozen=True)
class Study:
    flags: dict[str, Any]
    out: Path
    num_folds: int
    num_seeds: int

    def whole_sites(self) -> Iterator[dict[str, Summary]]:
        for seed, fold in itertools.product(range(self.num_seeds), range(self.num_folds)):
            flags = self.flags | {"folds": self.num_folds, "fold": fold, "central": True}
            yield self._sites(f"whole-{seed}-{fold}", flags | {"seed": seed})

    def small_sites(self) -> Iterator[dict[str, Summary]]:
        """Each keeps all the test rows of its fold."""
        reading = TrainSettings.parse(self.flags)
        dataset = read_dataset(self.flags["data"], reading)
        for seed, fold in itertools.product(range(self.num_seeds), range(self.num_folds)):
            folds = TrainSettings.of(reading, folds=self.num_folds, fold=fold)
            sites, rng = by_site(split_rows(dataset, folds)), np.random.default_rng([seed, fold])
            if small := list(sites)[seed % 3 :: 3]:
                data = self.out / f"rows-{seed}-{fold}"
                for name, rows in sites.items():
                    write_dataset(_cut(rows, rng) if name in small else rows, data / f"{name}.npz")
                flags = self.flags | {"data": data, "files": None, "seed": seed}
                results = self._sites(f"small-{seed}-{fold}", flags)
                shutil.rmtree(data)
                yield {name: results[name] for name in small}

    def _sites(self, name: str, flags: dict[str, Any]) -> dict[str, Summary]:
        usual = {"alone": True, "in_process": True, "report": False, "resume": True}
        out = self.out / name
        summary = read_summary(out) or train(TrainSettings.parse(flags | usual | {"out": out}))
        return dict(summary["sites"])


def _cut(rows: Dataset, rng: np.random.Generator) -> Dataset:
    """Keep 200 rows to train and validate on: a few whole drives, or else scattered users."""
    test = rows_of(rows, Part.TEST)
    others = np.setdiff1d(np.arange(len(rows)), test)
    _, drive = np.unique(rows.columns.get("group", np.arange(len(rows))), return_inverse=True)
    order = np.argsort(rng.permutation(drive.max() + 1)[drive[others]], kind="stable")
    return rows.take(np.union1d(test, others[order[:_SMALL_ROWS]]))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("studies", nargs=-1, type=click.Choice(list(_STUDIES)))
@click.option("--out", type=Path, default=Path("runs/sites"), help="Finished runs here are reused.")
@click.option("--folds", default=5, type=click.IntRange(2))
@click.option("--seeds", default=3, type=click.IntRange(1))
def main(data: Path, studies: tuple[str, ...], out: Path, folds: int, seeds: int) -> None:
    logging.disable(logging.WARNING)
    for name in studies or _STUDIES:
        flags = _STUDIES[name] | {"data": data / _STUDIES[name]["data"], "site_from": "file"}
        study = Study(flags, out / name, folds, seeds)
        whole = _print_table(f"{name}: dB lost", list(study.whole_sites()))
        excess = max(each[MODEL] - each[SITE_ALONE] for each in whole)
        gained = fmean(each[SITE_ALONE] - each[MODEL] for each in whole)
        _verdict(f"The worst site against alone: {excess:+.3f} dB", excess <= _MOST_EXCESS_DB)
        _verdict(f"The mean against alone: {-gained:+.3f} dB", gained > 0)
        small = _print_table(f"{name}, {_SMALL_ROWS} rows: dB lost", list(study.small_sites()))
        ratios = [each[MODEL] / each[SITE_ALONE] for each in small]
        mean = sum(each[MODEL] for each in small) / sum(each[SITE_ALONE] for each in small)
        span = f"{min(ratios):.2f} to {max(ratios):.2f} by site"
        _verdict(f"Over the loss alone: {mean:.2f}, {span}", max(ratios) <= 0.5)


def _print_table(title: str, runs: Sequence[dict[str, Summary]]) -> list[dict[str, float]]:
    """Print and return each site's mean loss by method, over the test rows of all its runs."""
    scored = [(name, site) for run in runs for name, site in run.items() if site["test"]]
    tables = [(name, {MODEL: site["test"]} | site["baselines"]) for name, site in scored]
    unlearned = best_unlearned([site for _, site in scored]) or ""
    methods = [m for m in (*_METHODS, unlearned) if all(m in table for _, table in tables)]

    def mean(method: str, score: str, site: str | None = None) -> float:
        own = [table[method] for name, table in tables if site in (name, None)]
        return fmean([each[score] or 0 for each in own], [each["rows"] for each in own])

    losses = {name: {m: mean(m, "loss_db", name) for m in methods} for name in dict(tables)}
    rows = dict(sorted(losses.items(), key=lambda pair: -pair[1][MODEL]))
    rows["mean of the sites"] = {m: fmean(each[m] for each in losses.values()) for m in methods}
    for score in ("gain", "measurements"):
        rows[f"({score})"] = {m: mean(m, score) for m in methods}
    click.echo(f"\n{title}\n\n| site | {' | '.join(map(method_title, methods))} |")
    click.echo(f"|---|{'--:|' * len(methods)}")
    for name, row in rows.items():
        click.echo(f"| {name} | {' | '.join(f'{value:.3f}' for value in row.values())} |")
    num_own = sum(site["has_own_model"] for _, site in scored)
    click.echo(f"\nSites kept their own model {num_own} times of {len(scored)}.")
    return list(losses.values())


def _verdict(figure: str, is_met: bool) -> None:
    click.echo(f"{figure}: {'met' if is_met else 'MISSED'}.")


if __name__ == "__main__":
    main()
