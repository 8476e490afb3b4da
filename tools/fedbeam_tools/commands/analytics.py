"""`fedbeam analytics`."""

from dataclasses import asdict

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedbeam.errors import require_extra
from fedbeam.settings.network import AnalyticsSettings
from fedbeam_tools.command import Result, command

_COLUMNS = ("edge", "UEs", "rounds", "lost or late", "uplink, Mbit/s", "a step, ms", "last report")


def _spread(spread: dict[str, float] | None, unit: float) -> str:
    if spread is None:
        return "unknown"
    return "{median:.4g} ({lowest:.4g} to {highest:.4g})".format(
        **{name: value / unit for name, value in spread.items()}
    )


def _show(result: Result) -> None:
    if not result["edges"]:
        click.echo("No server has reported its UEs yet. Start each edge with --optimizer.")
        return
    table = Table(*_COLUMNS, box=box.SIMPLE_HEAD, show_edge=False)
    for edge in result["edges"]:
        table.add_row(
            Text(edge["name"]),
            *(str(edge["num_ues"]), str(edge["num_rounds"]), f"{edge['lost_share']:.1%}"),
            *(_spread(edge["uplink_bps"], 1e6), _spread(edge["compute_s"], 1e-3)),
            f"{edge['age_s']:.0f} s ago" + ("" if edge["is_open"] else ", ended"),
        )
    Console(width=120).print(table)


@command(AnalyticsSettings, _show)
def analytics(settings: AnalyticsSettings) -> Result:
    """Ask an optimizer for each edge's UEs, uplink rates, compute times and lost updates."""
    require_extra("service", "Asking an optimizer")
    from fedbeam.wire.optimizer_link import ask_analytics

    edges = ask_analytics(settings.optimizer, settings.certs, settings.timeout_s)
    return {"edges": [asdict(edge) for edge in edges]}
