"""The commands that run a server: `fedbeam train` and `fedbeam server`."""

import logging

import click

from fedbeam.settings.commands import ServerSettings, TrainSettings
from fedbeam.settings.network import Address
from fedbeam_tools.command import Result, command
from fedbeam_tools.progress import round_progress
from fedbeam_tools.tables import show_summary


@command(TrainSettings, show_summary)
def train(settings: TrainSettings) -> Result:
    """Train with a server and its agents on this machine; evaluate and export."""
    from fedbeam.run.train import train as run

    for logs_each_ue in ("fedbeam.wire", "fedbeam.federation.clients"):
        logging.getLogger(logs_each_ue).setLevel(logging.WARNING)
    with round_progress() as on_round:
        return run(settings, on_round)


def _show_server(result: Result) -> None:
    if "rounds" in result:
        show_summary(result)
    else:
        click.echo(f"The parent's run is finished; {result['name']} has handed its UEs the model.")


@command(ServerSettings, _show_server, is_service=True)
def server(settings: ServerSettings) -> Result:
    """Run a base station, an edge (--parent) or the cloud, for one run or for --jobs."""
    from bs_server.serve import serve_edge, serve_root

    if settings.parent:
        return serve_edge(settings, Address.parse(settings.parent))
    if settings.jobs:
        from bs_server.jobs.serve import serve_jobs

        serve_jobs(settings)
    with round_progress() as on_round:
        return serve_root(settings, on_round)
