"""What each method costs on one task, for every preference mix and backhaul."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from benchmarks.tuning_runs import Flags, Trial
from fedbeam.errors import DivergedError
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam_tools.reproduce.fedtune import paper

Floats = NDArray[np.float64]

MIXES = np.array(paper.MIXES)
BACKHAULS_BPS = (100e6, 10e3)
# A tuned run that has cost this many baselines has missed the target.
GIVE_UP_AT = 5.0


class Scorer:
    """Costs are Σ w·cost / (the baseline's cost with the same seed), averaged over the seeds."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._trials = trials
        self._baselines = [
            [_total(trial.epochs({"backhaul_bps": bps})) for bps in BACKHAULS_BPS]
            for trial in trials
        ]

    def tuned(self, flags: Flags, backhaul: int) -> Floats:
        """Return [num_mixes, num_seeds]; infinite for a run that missed the target."""
        costs = np.full((len(MIXES), len(self._trials)), np.inf)
        for (row, mix), (seed, trial) in itertools.product(
            enumerate(MIXES), enumerate(self._trials)
        ):
            own = {"prefer": mix.tolist(), "backhaul_bps": BACKHAULS_BPS[backhaul]}
            weights, paid = mix / self._baselines[seed][backhaul], 0.0
            with suppress(DivergedError):
                for report in trial.epochs(flags | own):
                    if (paid := paid + weights @ report.costs.as_tuple()) > GIVE_UP_AT:
                        break
                else:
                    costs[row, seed] = paid
        return costs

    def best_fixed(self, grid: Iterable[Hyperparameters]) -> Floats:
        """Return the least cost of any setting, or of the baseline: [num_backhauls, num_mixes]."""
        best = np.ones((len(BACKHAULS_BPS), len(MIXES)))
        for hyperparameters in grid:
            with suppress(DivergedError):
                best = np.minimum(best, self._fixed(hyperparameters, best))
        return best

    def _fixed(self, hyperparameters: Hyperparameters, to_beat: Floats) -> Floats:
        """The seeds take turns, and all stop once their mean is over `to_beat` everywhere."""
        runs = [
            zip(
                *(
                    trial.epochs(hyperparameters.given() | {"backhaul_bps": bps})
                    for bps in BACKHAULS_BPS
                ),
                strict=True,
            )
            for trial in self._trials
        ]
        paid = np.zeros_like(to_beat)
        for epoch in itertools.zip_longest(*runs):
            for reports, baseline in zip(epoch, self._baselines, strict=True):
                if reports:
                    costs = np.array([report.costs.as_tuple() for report in reports])
                    paid += (costs / baseline) @ MIXES.T / len(runs)
                if (paid >= to_beat).all():
                    return np.full_like(paid, np.inf)
        return paid


def _total(reports: Iterable[RoundReport]) -> Floats:
    return np.asarray(np.sum([report.costs.as_tuple() for report in reports], axis=0))
