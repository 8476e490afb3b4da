"""The commands that run or query a supporting service: optimizer, analytics and health."""

from dataclasses import asdict
from pathlib import Path

import click
from pydantic import Field

from fedbeam.errors import require_extra
from fedbeam.settings.base import Settings
from fedbeam.settings.network import (
    PROXY_HELP,
    Address,
    AnalyticsSettings,
    HostPort,
    OptimizerSettings,
    ProxyUrl,
)
from fedbeam_tools import logs
from fedbeam_tools.command import Result, command

_COLUMNS = ("edge", "UEs", "rounds", "lost or late", "uplink, Mbit/s", "a step, ms", "last report")


def _show_optimizer(result: Result) -> None:
    logs.say("The optimizer has stopped.")


@command(OptimizerSettings, _show_optimizer, is_service=True)
def optimizer(settings: OptimizerSettings) -> Result:
    """Tune runs over ZeroMQ, and export their costs to Prometheus."""
    require_extra("service", "The optimizer")
    from edge_optimizer.service import serve

    bound: Result = {}

    def announce(addresses: dict[str, str]) -> None:
        bound.update(addresses)
        if "metrics" in addresses:
            logs.say(f"Metrics are at http://{addresses['metrics']}/metrics")
        logs.say(f"Listening at {addresses['listen']}")

    serve(settings, announce)
    return bound


def _spread(spread: dict[str, float] | None, unit: float) -> str:
    if spread is None:
        return "unknown"
    return "{median:.4g} ({lowest:.4g} to {highest:.4g})".format(
        **{name: value / unit for name, value in spread.items()}
    )


def _show_analytics(result: Result) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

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


@command(AnalyticsSettings, _show_analytics)
def analytics(settings: AnalyticsSettings) -> Result:
    """Ask an optimizer for each edge's UEs, uplink rates, compute times and lost updates."""
    require_extra("service", "Asking an optimizer")
    from fedbeam.wire.optimizer_link import ask_analytics

    edges = ask_analytics(settings.optimizer, settings.certs, settings.timeout_s)
    return {"edges": [asdict(edge) for edge in edges]}


class HealthSettings(Settings):
    """The check"""

    server: HostPort = Field("127.0.0.1:50051", description="The server's HOST:PORT.")
    certs: Path | None = Field(None, description="Any folder from its CA, even the server's own.")
    proxy: ProxyUrl | None = Field(None, description=PROXY_HELP)
    timeout_s: float = Field(
        5.0, gt=0, le=3600, description="How long to wait for the server to listen and answer."
    )


def _show_health(result: Result) -> None:
    click.echo(f"{result['server']} is serving.")


@command(HealthSettings, _show_health)
def health(settings: HealthSettings) -> Result:
    """Exit with 0 if a server is serving. Otherwise say what is wrong with it or with TLS."""
    require_extra("service", "`fedbeam health`")
    from bs_server.health import check_health
    from fedbeam.pki.credentials import CertsFolder
    from fedbeam.wire.grpc_client import Dialler

    roles = "operator", "server", "edge", "ue"
    certs = CertsFolder(settings.certs, roles) if settings.certs else None
    dialler = Dialler(Address.parse(settings.server), certs, proxy=settings.proxy)
    check_health(dialler, settings.timeout_s)
    return {"server": settings.server, "serving": True}
