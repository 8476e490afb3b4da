"""One UE of eight flips its gradient's sign. Does the server find it, and what does it cost?"""

import logging
import math
from collections.abc import Iterator
from typing import Any

from benchmarks.bench import Bench, Row
from benchmarks.faulty_runs import Fault, Outcome, run

_ALL_UES, _ONE_UE, _NO_ROWS = slice(None), slice(1), slice(0)
_FLIPPED, _HEAVY = Fault(flips_from=1), Fault(flips_from=1, rows_factor=15)
_MOST_LOST = 0.02


def rows(bench: Bench) -> Iterator[Row]:
    logging.disable(logging.WARNING)
    probes = {"data": bench.sites[0], "probes": 8}
    for model, flags in (("default model", {}), ("8 probes", probes)):
        for mode in ("plain", "masked"):
            trial = Trial(f"{model}, {mode}", bench.repeats, **flags, plain_updates=mode == "plain")
            yield trial.unharmed("clean", trial.clean)
            yield trial.unharmed("clean, one UE's area validated", trial.runs(Fault(), _ONE_UE))
            yield trial.recovered("flipped", _FLIPPED)
            yield trial.recovered("flipped, 15 times the rows", _HEAVY)
            yield trial.survived("flipped, 15 times the rows, no --validation", _HEAVY)


class Trial:
    """Runs of one model over some seeds, each with a fault or none, beside the clean runs."""

    def __init__(self, name: str, seeds: range, **flags: Any) -> None:
        self._name, self._seeds, self._flags = name, seeds, flags
        self.clean = self.runs(Fault())

    def runs(self, fault: Fault, validates_on: slice = _ALL_UES) -> list[Outcome]:
        return [run(fault, validates_on, seed=seed, **self._flags) for seed in self._seeds]

    def unharmed(self, case: str, outcomes: list[Outcome]) -> Row:
        is_met = not any(each.set_aside or each.flagged for each in outcomes)
        return self._row(case, outcomes, "nobody set aside or flagged", is_met)

    def recovered(self, case: str, fault: Fault) -> Row:
        outcomes = self.runs(fault)
        is_met = all(
            each.gain >= clean.gain - _MOST_LOST
            and all(each.faulty in team.split("&") for team in each.set_aside)
            for clean, each in zip(self.clean, outcomes, strict=True)
        )
        return self._row(case, outcomes, f"within {_MOST_LOST}, and no other set aside", is_met)

    def survived(self, case: str, fault: Fault) -> Row:
        outcomes = self.runs(fault, _NO_ROWS)
        return self._row(case, outcomes, "it ends", not any(math.isnan(o.gain) for o in outcomes))

    def _row(self, case: str, outcomes: list[Outcome], target: str, is_met: bool) -> Row:
        gains = ", ".join(f"{each.gain:.3f}" for each in outcomes)
        rounds = ", ".join(str(min(each.set_aside.values(), default="never")) for each in outcomes)
        return Row(f"{self._name}: {case}", f"gain {gains}; set aside: {rounds}", target, is_met)
