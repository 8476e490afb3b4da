"""A run over TLS with delay and loss on every UE's link, and half of the UEs cut off for a time."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, fedbeam, last_round, running, wait_for_round
from benchmarks.radio_link import RadioLink, radio_link

_DELAY_S, _LOSS = 0.1, 0.05


def rows(bench: Bench) -> Iterator[Row]:
    if bench.quick:
        yield from _trial(bench, "default model", ("--rounds", 30), cut_s=7)
        return
    # This cut outlasts gRPC's keepalive, so agents must dial again; and the runs outlast the cut.
    yield from _trial(bench, "default model", ("--rounds", 240), cut_s=45)
    yield from _trial(bench, "8 probes", ("--probes", 8), cut_s=45)


def _trial(bench: Bench, name: str, task: tuple[object, ...], cut_s: int) -> Iterator[Row]:
    clean = fedbeam(
        "train", "--data", bench.sites[0], "--in-process", "--out", bench.fresh(), *task
    )
    ues, out = bench.dealt(bench.sites[0]), bench.fresh()
    with radio_link(1) as one, radio_link(2) as other:
        certs = bench.certs([data.stem for data in ues], [one.near, other.near])
        for link in (one, other):
            link.delay_s, link.loss = _DELAY_S, _LOSS
        trip_s, lost = one.probe()
        yield Row(
            f"{_DELAY_S * 1e3:.0f} ms and {_LOSS:.0%} loss each way",
            f"round trip {trip_s * 1e3:.0f} ms, {lost:.1%} of trips lost",
        )
        server = [*FEDBEAM, "server", "--listen", "0.0.0.0:50051", "--certs", certs / "cloud"]
        agents = (_agent((one, other)[n % 2], data, certs) for n, data in enumerate(ues))
        with running([*server, "--out", out, "--json", *task], *agents) as (root, *_):
            wait_for_round(out, clean["rounds"] // 4)
            other.loss, cut_at = 1.0, last_round(out)
            time.sleep(cut_s)
            # After slow rounds the deadline is longer than a short cut.
            wait_for_round(out, min(cut_at + 2, clean["rounds"]))
            other.loss = _LOSS
            wait_for_round(out, clean["rounds"])
            summary = json.loads(root.communicate()[0])
    lines = map(json.loads, (out / "rounds.jsonl").read_text().splitlines())
    num_short = sum(line["participants"] < len(ues) for line in lines)
    # A quick run can end before TCP, backing off, has noticed that the link is there again.
    are_back = bench.quick or summary["test"]["ues"] == len(ues)
    gain, clean_gain = summary["test"]["gain"], clean["test"]["gain"]
    yield Row(
        f"{name}, 4 UEs of 8 cut off for {cut_s} s",
        f"gain {gain:.3f} on {summary['test']['ues']} UEs against {clean_gain:.3f}; {num_short} of "
        f"{summary['rounds']} rounds were short of UEs; {summary['train_seconds']:.0f} s",
        "within 0.01",
        gain >= clean_gain - 0.01 and are_back and num_short > 0,
    )


def _agent(link: RadioLink, data: Path, certs: Path) -> list[object]:
    flags = "--server", f"{link.near}:50051", "--data", data, "--certs", certs / data.stem
    return [*link.enter, *FEDBEAM, "agent", *flags]
