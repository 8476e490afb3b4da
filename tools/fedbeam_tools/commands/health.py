"""`fedbeam health`."""

from pathlib import Path

import click
from pydantic import Field

from fedbeam.errors import require_extra
from fedbeam.settings.base import Settings
from fedbeam.settings.network import PROXY_HELP, Address, HostPort, ProxyUrl
from fedbeam_tools.command import Result, command


class HealthSettings(Settings):
    """The check"""

    server: HostPort = Field("127.0.0.1:50051", description="The server's HOST:PORT.")
    certs: Path | None = Field(None, description="Any folder from its CA, even the server's own.")
    proxy: ProxyUrl | None = Field(None, description=PROXY_HELP)
    timeout_s: float = Field(
        5.0, gt=0, le=3600, description="How long to wait for the server to listen and answer."
    )


def _show(result: Result) -> None:
    click.echo(f"{result['server']} is serving.")


@command(HealthSettings, _show)
def health(settings: HealthSettings) -> Result:
    """Exit with 0 if a server is serving. Otherwise say what is wrong with it or with TLS."""
    require_extra("service", "`fedbeam health`")
    from bs_server.health import check_health
    from fedbeam.pki.credentials import CertsFolder
    from fedbeam.wire.grpc_client import Dialler

    roles = "operator", "server", "edge", "ue"
    certs = CertsFolder(settings.certs, roles) if settings.certs else None
    check_health(
        Dialler(Address.parse(settings.server), certs, proxy=settings.proxy), settings.timeout_s
    )
    return {"server": settings.server, "serving": True}
