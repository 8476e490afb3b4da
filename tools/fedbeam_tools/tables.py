"""Prints results for people."""

from collections.abc import Mapping
from typing import Any

import click

from fedbeam_tools.command import Result

_COLUMNS = {"top1": "top-1", "top3": "top-3", "gain": "gain", "loss_db": "dB lost"}


def show_summary(summary: Result) -> None:
    click.echo(
        f"{summary['model']}: {summary['parameters']:,} parameters, {summary['rounds']} rounds "
        f"in {summary['train_seconds']:.1f} s"
    )
    if summary["target"]:
        click.echo(
            f"Target {summary['target']}: {'' if summary['reached_target'] else 'not '}reached"
        )
    if test := summary["test"]:
        noise = "" if summary["snr_db"] is None else f", SNR {summary['snr_db']:g} dB"
        click.echo(f"\nOn {test['rows']:,} test rows of {test['ues']} UEs{noise}:")
        rows = {"untrained (validation rows)": summary["untrained"], "model": test}
        show_scores(rows | summary["baselines"])
    if "sum_rate" in summary:
        rates = ", ".join(
            f"{_title(name)} {rate:.2f}" for name, rate in summary["sum_rate"].items()
        )
        click.echo(f"\nSum rate in bit/s/Hz, link SNR {summary['link_snr_db']:g} dB:\n  {rates}")
    click.echo(
        f"\nAll UEs sent {_size(summary['uplink_bytes'])} and received "
        f"{_size(summary['downlink_bytes'])}; their training rows take {_size(summary['data_bytes'])}."
    )
    costs = ", ".join(f"{name} {cost:.4g}" for name, cost in summary["costs"].items())
    click.echo(f"Costs ({summary['costs_are']}): {costs}")
    click.echo(f"The model and the results are in {summary['out']}")


def show_scores(methods: Mapping[str, Mapping[str, Any] | None]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    scored = {name: scores for name, scores in methods.items() if scores}
    keys = [key for key in _COLUMNS if any(s.get(key) is not None for s in scored.values())]
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    for key in keys:
        table.add_column(_COLUMNS[key], justify="right")
    for name, scores in scored.items():
        table.add_row(_title(name), *(f"{scores[key]:.3f}" for key in keys))
    Console(markup=False, highlight=False).print(table)


def _title(name: str) -> str:
    return name.replace("_", " ").replace("somp", "SOMP")


def _size(num_bytes: int) -> str:
    return f"{num_bytes / 1e6:,.1f} MB" if num_bytes >= 1e6 else f"{num_bytes / 1e3:.1f} KB"
