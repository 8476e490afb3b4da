"""Which UEs doubt their own data, if one of eight logs its beam powers wrongly or none does.

A `--site` is a file of beam powers here, or of channels, whose DFT beams are then measured.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Row
from benchmarks.faulty_runs import Fault, db_as_linear, linear_as_db, run, shuffled


def rows(bench: Bench) -> Iterator[Row]:
    logging.disable(logging.WARNING)
    sites = [_as_powers(site, bench.fresh("powers.npz")) for site in bench.sites]
    for spoil in (None, shuffled, linear_as_db, db_as_linear):
        fault = Fault(spoil_rows=spoil) if spoil else Fault()
        outcomes = [
            run(fault, slice(0), data=site, probes=8, seed=seed + number)
            for number, site in enumerate(sites)
            for seed in bench.repeats
        ]
        num_found = sum(bool(spoil) and each.faulty in each.flagged for each in outcomes)
        num_false = sum(len(each.flagged) for each in outcomes) - num_found
        measured = f"{num_found} right and {num_false} false flags in {len(outcomes)} runs"
        is_met = not num_false and num_found == len(outcomes) * bool(spoil)
        yield Row(spoil.__name__ if spoil else "clean", measured, "just the faulty UE", is_met)


def _as_powers(site: Path, out: Path) -> Path:
    arrays = dict(np.load(site)) if site.suffix == ".npz" else {}
    if "h" not in arrays:
        return site
    is_heard = arrays["h"].any(axis=1)
    power = np.abs(np.fft.fft(arrays["h"][is_heard])) ** 2
    np.savez(out, power=power, position=arrays["position"][is_heard])
    return out
