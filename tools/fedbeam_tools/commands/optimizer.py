"""`fedbeam optimizer`."""

import click

from fedbeam.errors import require_extra
from fedbeam.settings.network import OptimizerSettings
from fedbeam_tools.command import Result, command


def _show(result: Result) -> None:
    click.echo("The optimizer has stopped.", err=True)


@command(OptimizerSettings, _show)
def optimizer(settings: OptimizerSettings) -> Result:
    """Tune runs over ZeroMQ, and export their costs to Prometheus."""
    require_extra("service", "The optimizer")
    from edge_optimizer.service import serve

    bound: Result = {}

    def announce(addresses: dict[str, str]) -> None:
        bound.update(addresses)
        if "metrics" in addresses:
            click.echo(f"Metrics are at http://{addresses['metrics']}/metrics", err=True)
        click.echo(f"Listening at {addresses['listen']}", err=True)

    serve(settings, announce)
    return bound
