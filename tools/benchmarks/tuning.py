"""Compares the tuners with each other, and with the best fixed setting in hindsight."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.tuning_runs import EpochCache, Trial
from benchmarks.tuning_scores import BACKHAULS_BPS, GIVE_UP_AT, Floats, Scorer
from benchmarks.tuning_tasks import Task, all_tasks

_MODES = ("global", "hybrid", "local")
# For each backhaul, what FedTune is told that the costs want of E_b.
_EDGE_SIGNS = ("-1,-1,-1,-1", "-1,1,-1,-1")
_LEAST_SAVING_RATIO, _MOST_COST_RATIO = 2.0, 1.25
_HEADER = (
    "| task | backhaul | FedTune global / hybrid / local | priced | best fixed | priced reached "
    f"| saving ÷ FedTune's best (≥ {_LEAST_SAVING_RATIO:g}) "
    f"| cost ÷ best fixed (≤ {_MOST_COST_RATIO}) | worst mix |"
)


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--task", "names", multiple=True, type=click.Choice(["mnist", "munich", "etoile"]))
@click.option("--cache", type=Path, help="Keep epochs in this file. Delete it if training changes.")
@click.option("--quick", is_flag=True, help="One seed and a small grid; by default only MNIST.")
def main(data: Path, names: tuple[str, ...], cache: Path | None, quick: bool) -> None:
    """DATA holds mnist/ and sionna/. Exits 1 if a target is missed."""
    epochs, all_met = EpochCache(cache), True
    print(_HEADER, "|---" * 9 + "|", sep="\n")
    for task in all_tasks(data):
        if task.name in (names or (["mnist"] if quick else ["mnist", "etoile"])):
            with threadpool_limits(1):
                for row, is_met in _rows(task, epochs, quick):
                    print(row, flush=True)
                    all_met &= is_met
    sys.exit(not all_met)


def _rows(task: Task, epochs: EpochCache, quick: bool) -> Iterator[tuple[str, bool]]:
    if quick:
        task = replace(task, participants=(1, 4), local_steps=(10, 64), edge_rounds=(1, 4))
    scorer = Scorer([Trial(task.flags, seed, epochs) for seed in range(1 if quick else 3)])
    fixed = scorer.best_fixed(task.grid())
    for backhaul, bps in enumerate(BACKHAULS_BPS):
        flags = {"tuner": "fedtune", "fedtune_edge_signs": _EDGE_SIGNS[backhaul]}
        fedtune = [scorer.tuned(flags | {"tune_mode": mode}, backhaul) for mode in _MODES]
        cells, is_met = _judge(
            fedtune, scorer.tuned({"tuner": "priced"}, backhaul), fixed[backhaul]
        )
        yield f"| {task.name} | {bps / 1e6:g} Mbit/s | {' | '.join(cells)} |", is_met


def _judge(fedtune: list[Floats], priced: Floats, fixed: Floats) -> tuple[list[str], bool]:
    """Tuners' costs are [num_mixes, num_seeds], and the best fixed ones [num_mixes]."""
    by_mode = [np.minimum(costs, GIVE_UP_AT).mean() for costs in fedtune]
    saving, rival_saving = 1 - priced.mean(), 1 - min(by_mode)
    cost_ratio = priced.mean() / fixed.mean()
    cells = [
        " / ".join(f"{cost:.2f}" for cost in by_mode),
        f"{priced.mean():.3f}",
        f"{fixed.mean():.3f}",
        f"{np.isfinite(priced).sum()} of {priced.size}",
        f"{saving / rival_saving:.1f}" if rival_saving > 0 else "FedTune saves nothing",
        f"{cost_ratio:.2f}",
        f"{(priced.mean(axis=1) / fixed).max():.2f}",
    ]
    saves_enough = saving > 0 and saving >= _LEAST_SAVING_RATIO * rival_saving
    return cells, bool(saves_enough and cost_ratio <= _MOST_COST_RATIO)


if __name__ == "__main__":
    main()
