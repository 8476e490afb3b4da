"""`fedbeam report`."""

import click

from fedbeam.settings.results import ReportSettings
from fedbeam_tools.command import Result, command


@command(ReportSettings, lambda result: click.echo(f"Wrote {result['report']}"), ["runs"])
def report(settings: ReportSettings) -> Result:
    """Draw a run's report.html again, even if the run is unfinished; or compare several runs."""
    from fedbeam.report.writing import make_report

    return make_report(settings)
