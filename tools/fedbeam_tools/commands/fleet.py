"""The commands by which an operator sees a fleet, and keeps UEs out of it."""

import logging
import shutil
from contextlib import suppress

import click

from fedbeam.errors import FedbeamError, InputError, Terminated, require_extra
from fedbeam.fleet import tables
from fedbeam.fleet.operator import FleetOperator
from fedbeam.settings.fleet import ExclusionSettings, StatusSettings
from fedbeam.settings.network import Address
from fedbeam_tools.command import Result, command

logger = logging.getLogger(__name__)

_BARS = "▁▂▃▄▅▆▇█"
_NUM_BARS = 40


def _show_status(status: Result) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if status.get("stopped"):  # It has been shown as a page.
        return
    click.secho(tables.headline(status), bold=True)
    for text, advice in tables.troubles(status):
        click.secho(f"\n- {text}", fg="red")
        click.echo(f"  {advice}\n" * bool(advice), nl=False)
    if latest := tables.latest_scores(status):
        click.echo(f"\nThe run: {tables.printable(latest)}. {_bars(status)}")
    console = Console(width=shutil.get_terminal_size((160, 0)).columns)
    lists_all = click.get_current_context().meta.get("lists_all", False)
    for table in tables.tables(status, lists_all):
        drawn = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for column in table.columns:
            drawn.add_column(Text(column), overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(Text, row))
        click.echo()
        console.print(drawn)
        click.echo(f"{table.note}\n" * bool(table.note), nl=False)


def _bars(status: Result) -> str:
    """Draw the validation scores, from 0 to 1, in one line."""
    scores = [point["score"] for point in status["curve"] if "score" in point]
    shown = scores[:: -(len(scores) // _NUM_BARS + 1)][::-1]
    return "".join(_BARS[round(min(1, max(0, score)) * (len(_BARS) - 1))] for score in shown)


@command(StatusSettings, _show_status)
def status(settings: StatusSettings) -> Result:
    """Show what is wrong in a server's fleet, its members on every tier, its run and its jobs."""
    operator = FleetOperator(settings)
    click.get_current_context().meta["lists_all"] = settings.all
    if not settings.page:
        return operator.status()
    require_extra("service", "--page")
    from fedbeam.fleet.page import StatusPage

    try:
        operator.status()
    except InputError:
        raise
    except FedbeamError as error:  # The server may be about to start.
        logger.warning("%s The page keeps trying.", error)
    with StatusPage(Address.parse(settings.page), operator.status, settings.all) as page:
        logger.info("The page is at http://%s/", page.address)
        with suppress(Terminated):
            page.serve_forever()
    return {"stopped": True}


def _show_excluded(result: Result) -> None:
    click.echo(f"Excluded now: {tables.printable(', '.join(result['excluded'])) or 'nobody'}.")


@command(ExclusionSettings, _show_excluded, positional=["names"])
def exclude(settings: ExclusionSettings) -> Result:
    """Keep UEs out of training until they are readmitted. Their certificates stay valid."""
    return {"excluded": FleetOperator(settings).set_excluded(settings.names, True)}


def _show_readmitted(result: Result) -> None:
    names = tables.printable(", ".join(result["readmitted"]))
    click.echo(f"Readmitted {names}, and cleared any flag or other finding so far.")
    _show_excluded(result)


@command(ExclusionSettings, _show_readmitted, positional=["names"])
def readmit(settings: ExclusionSettings) -> Result:
    """Let UEs train again that an operator has excluded, or that a server has set aside."""
    excluded = FleetOperator(settings).set_excluded(settings.names, False)
    return {"readmitted": settings.names, "excluded": excluded}
