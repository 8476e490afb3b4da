"""A sweep's table as a figure."""

from collections.abc import Iterator, Sequence

from fedbeam.report.figures import Figure, Series
from fedbeam.report.spreadsheet import Row
from fedbeam.run.sweep.table import SCORES


def sweep_figure(rows: Sequence[Row], varied: Sequence[str], measure: str) -> Figure:
    """The first varied setting runs along the axis; each combination of the others is a line."""
    along, lines = varied[0] if varied else "", dict[str, list[Row]]()
    for row in rows:
        label = ", ".join(f"{key} {row[f'set_{key}']}" for key in varied[1:]) or "model"
        lines.setdefault(label, []).append(row)
    return Figure(
        stem="plot",
        title="Means over seeds, with 95% intervals",
        x_label=along,
        y_label=f"{'test ' * (measure in SCORES)}{measure}",
        series=[each for label in lines for each in _series(label, lines[label], along, measure)],
    )


def _series(label: str, line: list[Row], along: str, measure: str) -> Iterator[Series]:
    def column(key: str) -> list[float | None]:
        return [row.get(key) for row in line]

    x: list[str] = [row.get(f"set_{along}", "") for row in line]
    intervals, notes = column(f"{measure}_ci95"), [_missing(row) for row in line]
    yield Series(label=label, x=x, y=column(measure), interval=intervals, notes=notes)
    if names := sorted({row["baseline"] for row in line if f"baseline_{measure}" in row}):
        title = f"{' or '.join(names).replace('_', ' ')} (no learning, no more measurements)"
        yield Series(
            label=title, x=x, y=column(f"baseline_{measure}"), style="dashed", colour=label
        )


def _missing(row: Row) -> str:
    """A mean over the surviving seeds flatters, so say where some are missing."""
    return ", ".join(f"{row[status]} {status}" for status in ("diverged", "failed") if row[status])
