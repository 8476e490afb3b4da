"""The commands that carry out many runs: `fedbeam sweep` and `fedbeam reproduce`."""

import click

from fedbeam.errors import require_extra
from fedbeam.settings.sweep import SweepSettings
from fedbeam_tools.command import Result, command
from fedbeam_tools.progress import RunProgress
from fedbeam_tools.reproduce.settings import FedtuneSettings, FlhbSettings
from fedbeam_tools.tables import print_table


def _show_sweep(report: Result) -> None:
    from fedbeam.report.markup import laid_out
    from fedbeam.run.sweep.views import sweep_tables

    for table in sweep_tables(report):
        if table.stem != "methods" or len(report["table"]) == 1:
            click.echo(f"{table.title}\n\n{laid_out(table, 'simple')}\n")
    click.echo(
        f"The tables, as CSV, Markdown and LaTeX, and plot.svg are in {report['out']}\n"
        "Every baseline and score is in methods.csv."
    )


@command(SweepSettings, _show_sweep)
def sweep(settings: SweepSettings) -> Result:
    """Simulate a grid of settings, folds and seeds; tabulate and plot the means."""
    for extra in ("server", "tables"):
        require_extra(extra, "A sweep")
    from fedbeam.run.sweep.sweep import sweep as run

    return run(settings, RunProgress())


def _show_flhb(results: Result) -> None:
    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:#.3g}"

    name, *columns = results["methods"][0]
    click.echo(results["methods_are"])
    print_table(
        [column.replace(", ", ",\n") for column in columns],
        [[row[name], *(cell(row[column]) for column in columns)] for row in results["methods"]],
    )
    if results["shrunk"]:
        click.echo("\n  ".join(["\nShrunk from the paper's size:", *results["shrunk"]]))
    click.echo(f"\nreport.html and its figures are in {results['out']}")


@command(FlhbSettings, _show_flhb)
def flhb(settings: FlhbSettings) -> Result:
    """Elbir and Coleri's figures 2 to 6, on their split and on new channels."""
    require_extra("server", "A reproduction")
    from fedbeam_tools.reproduce.flhb.experiment import reproduce

    return reproduce(settings)


def _show_fedtune(results: Result) -> None:
    from fedbeam_tools.reproduce.fedtune.report import describe_setting, describe_size, verdict

    for entry in results["tasks"]:
        click.echo(f"\n{describe_size(entry['title'], entry['shrunk'])}\n{describe_setting(entry)}")
        cells = {row["mode"]: verdict(row) for row in entry["by_mode"]}
        print_table([*cells["fixed"]], [[mode, *row.values()] for mode, row in cells.items()])
    click.echo(f"\nreport.html, with each mix and the curves, is in {results['out']}")


@command(FedtuneSettings, _show_fedtune)
def fedtune(settings: FedtuneSettings) -> Result:
    """Khan, An and Dressler's tables and curves of what FedTune saves."""
    require_extra("server", "A reproduction")
    from fedbeam_tools.reproduce.fedtune.experiment import reproduce

    return reproduce(settings)


reproduce = click.Group("reproduce", [flhb, fedtune], help="Repeat the experiments of a paper.")
