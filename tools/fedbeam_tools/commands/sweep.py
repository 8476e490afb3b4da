"""`fedbeam sweep`."""

import click

from fedbeam.errors import require_extra
from fedbeam.settings.sweep import SweepSettings
from fedbeam_tools.command import Result, command
from fedbeam_tools.run_progress import RunProgress
from fedbeam_tools.tables import print_table


def _show(report: Result) -> None:
    measure, varied = report["plot"], report["varied"]
    rows = [
        [
            ", ".join(f"{key} {row[f'set_{key}']}" for key in varied),
            ", ".join(f"{row[end]} {end}" for end in ("done", "diverged", "failed") if row[end]),
            f"{row['measurements']:.1f}" if "measurements" in row else "",
            _estimate(row, measure),
            _estimate(row, f"baseline_{measure}"),
            row["baseline"].replace("_", " ") if f"baseline_{measure}" in row else "",
        ]
        for row in report["table"]
    ]
    print_table(
        ["runs", "measures", f"{measure}, 95% interval", "no learning, no more\nmeasurements", ""],
        rows,
    )
    click.echo(f"\ntable.csv, runs.csv and plot.svg are in {report['out']}")


def _estimate(row: Result, key: str) -> str:
    if key not in row:
        return ""
    digits = ",.0f" if abs(row[key]) >= 1000 else ".4f"
    half_width = row[f"{key}_ci95"]
    return f"{row[key]:{digits}}" + ("" if half_width is None else f" ± {half_width:{digits}}")


@command(SweepSettings, _show)
def sweep(settings: SweepSettings) -> Result:
    """Simulate a grid of settings and seeds; tabulate and plot the means."""
    require_extra("server", "A sweep")
    from fedbeam.run.sweep.sweep import sweep as run

    return run(settings, RunProgress())
