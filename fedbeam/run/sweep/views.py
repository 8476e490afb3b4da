"""A sweep's means as a reader sees them: tables of the main scores, and figures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from fedbeam.report.figures import Figure, Series, Table
from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import DETAILS, SCORES, method_title
from fedbeam.run.sweep.grid import TRAIN_SITE
from fedbeam.run.sweep.runs import Status
from fedbeam.run.sweep.table import OTHER_TRAININGS
from fedbeam.settings.sweep import Score

Report = Mapping[str, Any]
"""What `fedbeam sweep --json` prints."""


def sweep_tables(report: Report) -> list[Table]:
    """Return the tables for a paper, with each mean and its interval as text."""
    score, varied = _score(report), report["varied"]
    combinations = [
        _settings(row, varied)
        | {"runs": _counts(row, get_args(Status))}
        | _spent(row)
        | _comparison(row, report["plot"])
        for row in report["table"]
    ]
    methods = [
        _settings(row, varied)
        | {"method": method_title(row["method"])}
        | _spent(row)
        | {
            SCORES[key]: _cell(row, key)
            for key in dict.fromkeys(("gain", "loss_db", "top1", score))
        }
        | {f"model - method, {SCORES[score]}": _cell(row, f"{score}_diff")}
        for row in report["methods"]
        if row["site"] is None
    ]
    sites = [
        _settings(row, varied) | {"site": row["site"]} | _spent(row) | _comparison(row, score)
        for row in report["sites"]
    ]
    tables = [
        _table("table", f"{_title(report['plot'])}, with 95% intervals", combinations),
        _table("methods", "The model beside every baseline", methods),
        _table("sites", f"{_title(score)} at each site, worst first", sites),
    ]
    if TRAIN_SITE in varied:  # This shows the same numbers as the table of sites would.
        title = f"{_title(score)} by training site (rows) and test site (columns)"
        tables[-1] = _table("cross_sites", title, list(_cross_rows(report, score)))
    return [table for table in tables if table.rows]


def sweep_figures(report: Report) -> list[Figure]:
    """Plot the measure against the first varied setting, and against any sites."""
    varied, measure, score = report["varied"], report["plot"], _score(report)
    along = varied[0] if varied else ""
    figures = [
        Figure(
            stem="plot",
            title="Means, with 95% intervals",
            x_label=along,
            y_label=f"{'test ' * (measure == score)}{measure}",
            series=list(_series(report["table"], f"set_{along}", varied[1:], measure)),
        )
    ]
    if report["sites"]:
        lines = _series(report["sites"], "site", varied, score, TRAIN_SITE not in varied)
        figures.append(
            Figure(
                stem="plot_sites",
                title="Each site, with 95% intervals",
                x_label="test site",
                y_label=f"test {score}",
                series=list(lines),
            )
        )
    return figures


def _score(report: Report) -> str:
    """Return the plotted measure if it is a test score, or else the usual score."""
    has_gain = any("gain" in row for row in report["table"])
    return report["plot"] if report["plot"] in get_args(Score) else "gain" if has_gain else "top1"


def _title(measure: str) -> str:
    return f"Test {(SCORES | DETAILS)[measure]}" if measure in get_args(Score) else measure


def _table(stem: str, title: str, rows: Sequence[Row]) -> Table:
    """Leave out the columns that are empty."""
    filled = {key for row in rows for key in row if row[key]}
    kept = [{key: row[key] for key in row if key in filled} for row in rows]
    return Table(stem=stem, title=title, rows=kept)


def _settings(row: Row, varied: Sequence[str]) -> Row:
    return {key.replace("_", " "): row[f"set_{key}"] for key in varied}


def _spent(row: Row) -> Row:
    return {SCORES["measurements"]: f"{row['measurements']:.1f}" if "measurements" in row else ""}


def _comparison(row: Row, key: str) -> Row:
    """Return a measure of the model, of its other trainings, and of the best unlearned method."""
    name = row.get("baseline") if f"baseline_{key}" in row else None
    unlearned = row["unlearned"] if f"unlearned_{key}" in row else ""
    return (
        {"this model": _cell(row, key)}
        | {method_title(other): _cell(row, f"{other}_{key}") for other in OTHER_TRAININGS}
        | {"no learning": _cell(row, f"unlearned_{key}"), "its method": method_title(unlearned)}
        | {
            f"model - {'no learning' if name == unlearned else _baseline_title(name or '')}": _cell(
                row, f"{key}_diff"
            )
        }
    )


def _baseline_title(name: str) -> str:
    return name if "=" in name else method_title(name)


def _cross_rows(report: Report, score: str) -> Iterator[Row]:
    """Yield a row for each training site, and then each site's best unlearned method."""
    others, trained = [key for key in report["varied"] if key != TRAIN_SITE], f"set_{TRAIN_SITE}"
    tested = _grouped(report["sites"], others)
    for label, runs in _grouped(report["table"], others).items():
        own = {row[trained]: row for row in runs}
        cells = {(row[trained], row["site"]): _cell(row, score) for row in tested.get(label, ())}
        lines = {name: [cells.get((name, site), "") for site in own] for name in own}
        lines["(no learning)"] = [_cell(row, f"unlearned_{score}") for row in runs]
        lines["(its method)"] = [method_title(row.get("unlearned", "")) for row in runs]
        for name, line in lines.items():
            # The space keeps a site apart from a setting of the same name. Layouts drop it.
            by_site = {f" {site}": cell for site, cell in zip(own, line, strict=True)}
            yield _settings(runs[0], others) | {"trained on": name} | by_site


def _cell(row: Row, key: str) -> str:
    """Return "mean ± half-width", with three decimals or as many as the interval needs to show."""
    if key not in row:
        return ""
    mean, half_width = row[key], row[f"{key}_ci95"]
    needed = -math.floor(math.log10(half_width)) if half_width and half_width > 1e-6 else 0
    digits = ",.0f" if abs(mean) >= 1000 else f".{max(3, needed)}f"
    text = format(mean, "+z" * key.endswith("_diff") + digits)
    return text if half_width is None else f"{text} ± {half_width:{digits}}"


def _counts(row: Row, statuses: Sequence[str]) -> str:
    return ", ".join(f"{row[status]} {status}" for status in statuses if row.get(status))


def _grouped(rows: Sequence[Row], keys: Sequence[str]) -> dict[str, list[Row]]:
    """Return the rows by their values of these settings, in words."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(", ".join(f"{key} {row[f'set_{key}']}" for key in keys), []).append(row)
    return groups


def _series(
    rows: Sequence[Row], along: str, keys: Sequence[str], measure: str, compares: bool = True
) -> Iterator[Series]:
    """Yield the model's line for each value of the settings `keys`, and those of its baselines."""
    lines = _grouped(rows, keys)
    for label, line in lines.items():
        x: list[str] = [row.get(along, "") for row in line]
        yield Series(
            label=label or "model",
            x=x,
            y=[row.get(measure) for row in line],
            interval=[row.get(f"{measure}_ci95") for row in line],
            style="points" if along == "site" else "solid",
            # A mean of the runs that survived is flattering, so say how many did not.
            notes=[_counts(row, ("diverged", "failed")) for row in line],
        )
        names = sorted({row["unlearned"] for row in line if "unlearned" in row})
        titles = {other: method_title(other) for other in OTHER_TRAININGS if len(lines) == 1}
        titles["unlearned"] = f"{' or '.join(map(method_title, names))} (no learning)"
        for prefix, title in titles.items() if compares else ():
            if any(y := [row.get(f"{prefix}_{measure}") for row in line]):
                yield Series(
                    label=title,
                    x=x,
                    y=y,
                    interval=[row.get(f"{prefix}_{measure}_ci95") for row in line],
                    style="rings" if along == "site" else "dashed",
                    colour=label if len(lines) > 1 else title,
                )
