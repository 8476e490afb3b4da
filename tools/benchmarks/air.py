"""Bytes on the air beside the UEs' own rows, and the rounds that runs take, with default settings.

Each bound on a score is that of the fixed rounds of Adam which these defaults have replaced, plus
0.02 dB or less 0.005 of gain. The runs are simulated, and count the same messages as real ones.
"""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import fedbeam
from benchmarks import tracking
from benchmarks.bench import REPOSITORY, Bench, Row

Summary = Mapping[str, Any]
DATA = Path(os.environ.get("FEDBEAM_SHARED", REPOSITORY.parent / "shared")) / "data"
_ADAM = {"server_optimizer": "adam", "rounds": 400}
_MARGIN_DB = 0.02
_TRACKER_DB = {"Munich": 0.11, "Étoile": 0.13, "DeepSense": 0.08}  # See docs/accuracy.md.
_LEARNED_PROBES_GAIN = {"munich_roof": 0.938, "etoile_street": 0.925}


def rows(bench: Bench) -> Iterator[Row]:
    logging.disable(logging.WARNING)
    yield from stopping(bench)
    if not DATA.is_dir():
        yield Row("bytes on measured and ray-traced data", f"not run: {DATA} is missing")
        return
    yield from probe_uplink(bench)
    yield from tracker_uplink(bench)
    yield from learned_probes_downlink(bench)


def stopping(bench: Bench) -> Iterator[Row]:
    stopped, full = (_runs(bench, None, rounds=rounds) for rounds in (None, 100))
    num_rounds = fmean(run["rounds"] for run in stopped)
    gain, full_gain = _mean(stopped, "gain"), _mean(full, "gain")
    yield Row(
        "rounds of the default command",
        f"{num_rounds:.0f} rounds gain {gain:.4f}, and all 100 gain {full_gain:.4f}",
        "fewer, within 0.002",
        num_rounds < 100 and gain >= full_gain - 0.002,
    )


def probe_uplink(bench: Bench) -> Iterator[Row]:
    walks = [DATA / "sionna" / name for name in tracking.WALKS.values()]
    scenarios = sorted((DATA / "deepsense6g").glob("*_pwr_60ghz_*.npy"))
    for title, files, beams in (("the walks", walks, "4x16"), ("DeepSense", scenarios, None)):
        runs, of_adam = (
            [run for file in files for run in _runs(bench, file, beams=beams, **flags)]
            for flags in ({}, _ADAM)
        )
        title = f"the probe model on {title}"
        yield _uplink_row(title, runs, _mean(runs, "loss_db"), _mean(of_adam, "loss_db"))


def tracker_uplink(bench: Bench) -> Iterator[Row]:
    """The drives are held back, and the walks replayed, as in `benchmarks.tracking`."""
    flags: dict[str, Any] = {"search": True, **tracking.BOTH}
    for site in tracking.WALKS:
        runs, losses_db = [], []
        for seed in bench.repeats:
            walks = tracking.load_walks(DATA, site, seed)
            with tracking.trained(walks, seed, **flags, **tracking.ON_WALKS) as run:
                runs.append(run.summary)
                losses_db.append(tracking.replay(run.predictor, walks, seed)["dB lost"])
        title = f"the tracker on the walks of {site}"
        yield _uplink_row(title, runs, fmean(losses_db), _TRACKER_DB[site])
    runs = []
    for number in range(1, 10):
        with tracking.trained(tracking.load_scenario(DATA, number, 0), 0, **flags) as run:
            runs.append(run.summary)
    title = "the tracker on DeepSense"
    yield _uplink_row(title, runs, _mean(runs, "loss_db"), _TRACKER_DB["DeepSense"])


def learned_probes_downlink(bench: Bench) -> Iterator[Row]:
    for site, earlier_gain in _LEARNED_PROBES_GAIN.items():
        runs = _runs(bench, DATA / "sionna" / f"{site}_ula64.npz", probes=8)
        down_kb = fmean(run["downlink_bytes"] / run["ues"] / 1000 for run in runs)
        gain, least_gain = _mean(runs, "gain"), earlier_gain - 0.005
        yield Row(
            f"downlink with learned probes, {site}",
            f"{down_kb:.0f} KB a UE; uplink {_over_rows(runs):.2f} of the rows; gain {gain:.3f}",
            f"300 KB, gain {least_gain:.3f}",
            down_kb <= 300 and gain >= least_gain,
        )


def _uplink_row(title: str, runs: Sequence[Summary], loss_db: float, earlier_db: float) -> Row:
    num_rounds, most_db = fmean(run["rounds"] for run in runs), earlier_db + _MARGIN_DB
    return Row(
        f"uplink over training rows, {title}",
        f"{_over_rows(runs):.2f} in {num_rounds:.0f} rounds; {loss_db:.3f} dB lost",
        f"below 1, {most_db:.3f} dB",
        _over_rows(runs) < 1 and loss_db <= most_db,
    )


def _runs(bench: Bench, data: Path | None, **flags: Any) -> list[Summary]:
    flags |= {"in_process": True, "report": False}
    return [
        fedbeam.train(data, out=bench.fresh(), seed=seed, **flags).summary for seed in bench.repeats
    ]


def _over_rows(runs: Sequence[Summary]) -> float:
    return float(sum(run["uplink_bytes"] for run in runs) / sum(run["data_bytes"] for run in runs))


def _mean(runs: Sequence[Summary], score: str) -> float:
    return fmean(run["test"][score] for run in runs)
