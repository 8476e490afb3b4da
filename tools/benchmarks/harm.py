"""One UE of eight flips its gradient's sign. Does the server find it, and what does it cost?"""

import math
from collections.abc import Iterator
from typing import Any

from benchmarks.bench import Bench, Row
from benchmarks.faulty_runs import Fault, Outcome, run

_NO_ROWS, _ONE_UE = slice(0), slice(1)
_FAULTS = {"flipped": Fault(flips_from=1), "flipped, 15 times the rows": Fault(1, rows_factor=15)}
_MOST_LOST = 0.02


def rows(bench: Bench) -> Iterator[Row]:
    models: dict[str, dict[str, Any]] = {
        "default model": {},
        "8 probes": {"data": bench.sites[0], "probes": 8, "rounds": 200},
    }
    for model, flags in models.items():
        for mode in ("plain", "masked"):
            own = flags | {"plain_updates": mode == "plain"}
            yield from cases(f"{model}, {mode}", bench.repeats, **own)


def cases(name: str, seeds: range, **flags: Any) -> Iterator[Row]:
    def runs(fault: Fault, validates_on: slice = slice(None)) -> list[Outcome]:
        return [run(fault, validates_on, seed=seed, **flags) for seed in seeds]

    clean = runs(Fault())
    for case, outcomes in (
        ("clean", clean),
        ("clean, one UE's area validated", runs(Fault(), _ONE_UE)),
    ):
        is_met = not any(each.set_aside or each.flagged for each in outcomes)
        yield Row(f"{name}: {case}", _described(outcomes), "nobody set aside or flagged", is_met)
    for case, fault in _FAULTS.items():
        outcomes = runs(fault)
        lost = max(good.gain - each.gain for good, each in zip(clean, outcomes, strict=True))
        is_met = lost <= _MOST_LOST and all(
            each.faulty in team.split("&") for each in outcomes for team in each.set_aside
        )
        yield Row(f"{name}: {case}", _described(outcomes), f"within {_MOST_LOST}", is_met)
        if fault.rows_factor > 1:
            outcomes = runs(fault, _NO_ROWS)
            has_ended = not any(math.isnan(each.gain) for each in outcomes)
            yield Row(
                f"{name}: {case}, no --validation", _described(outcomes), "it ends", has_ended
            )


def _described(outcomes: list[Outcome]) -> str:
    gains = ", ".join(f"{each.gain:.3f}" for each in outcomes)
    rounds = ", ".join(str(min(each.set_aside.values(), default="never")) for each in outcomes)
    return f"gain {gains}; set aside in round: {rounds}"
