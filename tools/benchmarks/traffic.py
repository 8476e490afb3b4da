"""Bytes on the air for each UE, with default settings."""

from collections.abc import Iterator
from typing import Any

import psutil

from benchmarks.bench import Bench, Row
from benchmarks.measure import fedbeam


def rows(bench: Bench) -> Iterator[Row]:
    for case, flags in (("all rounds", ()), ("to gain 0.985", ("--target", "gain=0.985"))):
        summary, on_interface = _train(bench, *flags)
        share = summary["sum_rate"]["model"] / summary["sum_rate"]["best_beam"]
        both_ways = _kb(summary, "uplink_bytes") + _kb(summary, "downlink_bytes")
        yield Row(
            f"paper's setting, {case}",
            f"{both_ways:.1f} KB both ways {on_interface}; {share:.1%} of the best beam's sum rate",
            "90 KB at 99%",
            both_ways <= 90 and share >= 0.99,
        )
    for site in bench.sites:
        for gain, most in ((0.92, 1 / 3), (0.93, 1), (None, 1)):
            target = ("--target", f"gain={gain}") if gain else ()
            summary, on_interface = _train(bench, "--data", site, "--probes", 8, *target)
            up, data = _kb(summary, "uplink_bytes"), _kb(summary, "data_bytes")
            yield Row(
                f"8 probes, {site.stem}, " + (f"to gain {gain}" if gain else "all rounds"),
                f"{up:.0f} KB up, {_kb(summary, 'downlink_bytes'):.0f} KB down {on_interface}; "
                f"test gain {summary['test']['gain']:.3f}",
                f"up below {most * data:.0f} KB",
                up < most * data and (summary["reached_target"] or summary["test"]["gain"] >= 0.93),
            )


def _train(bench: Bench, *flags: object) -> tuple[dict[str, Any], str]:
    """Loopback's counter has both directions, with the HTTP/2, TCP, IP and link headers."""
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    summary = fedbeam("train", "--out", bench.fresh(), *flags)
    sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
    return summary, f"(interface: {sent / summary['ues'] / 1000:.0f} KB)"


def _kb(summary: dict[str, Any], key: str) -> float:
    return float(summary[key] / summary["ues"] / 1000)
