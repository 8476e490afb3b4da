"""Several runs on one page. Only those on the same problem share a table or a figure."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedbeam.report.drawing import COLOURS
from fedbeam.report.figures import Block, Figure, Section, Series, Table
from fedbeam.report.page import write_page
from fedbeam.report.record import Record
from fedbeam.report.results import FORMATS, conditions, score_cells, trade_figure
from fedbeam.report.run_page import cost_units
from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import COSTS, SCORES, as_text, left_out, measurements, method_title
from fedbeam.run.folder import FREE_ON_RESUME
from fedbeam.tasks.metrics import MODEL

Runs = dict[str, Record]
"""By label."""
_MAX_COLOURED = len(COLOURS)
_FAINT = f"Runs after the first {_MAX_COLOURED} are faint."
_BASELINE = "A run's baseline is the best one with no learning and no more measurements."
_MAX_SETTINGS_IN_LABEL = 2


def write_comparison(records: Sequence[Record], path: Path) -> None:
    problems = dict.fromkeys(map(problem, records))
    groups = {each: labelled([run for run in records if problem(run) == each]) for each in problems}
    is_mixed = len(groups) > 1
    sections = [
        Section(title, [*_blocks(runs, prefix=f"{number}_" if is_mixed else "")])
        for number, (title, runs) in enumerate(groups.items(), 1)
    ]
    mixed = (
        f"These runs solve {len(groups)} different problems, whose scores cannot be compared. "
        "Each problem has a section of its own."
    )
    lead = mixed if is_mixed else _verdict(*groups.values())
    write_page(path, f"{len(records)} runs compared", [lead], sections)


def _verdict(runs: Runs) -> str:
    scores = {label: run.test.get(run.metric) or 0 for label, run in runs.items() if run.test}
    if len(scores) < 2:
        return "Fewer than two of these runs have a test score, so only their curves compare."
    if reasons := _obstacles([*runs.values()]):
        return f"Compare each run with its own baseline first: {', and '.join(reasons)}."
    best, worst = max(scores, key=scores.__getitem__), min(scores, key=scores.__getitem__)
    metric, high, low = SCORES[runs[best].metric], f"{scores[best]:.3f}", f"{scores[worst]:.3f}"
    if (cheap := measurements(runs[worst].test or {})) != measurements(runs[best].test or {}):
        low, high = f"{low} with {cheap}", f"{high} with {measurements(runs[best].test or {})}"
    if high == low:
        return f"On the same test rows, every finished run has a {metric} of {high}."
    return (
        f"On the same test rows, the {metric} ranges from {low} for {worst} to {high} for {best}."
    )


def _blocks(runs: Runs, prefix: str) -> Iterator[Block]:
    if prefix and len(runs) > 1:
        yield _verdict(runs)
    yield _results(runs, prefix)
    if len(runs) == 1:
        return
    if len({(run.test or {}).get("measurements") for run in runs.values()} - {None}) > 1:
        yield _trades(runs, prefix)
    differing = differences([run.settings for run in runs.values()])
    rows = [{"run": label} | row for label, row in zip(runs, differing, strict=True)]
    table = Table(stem=f"{prefix}settings", title="Settings that differ", rows=rows)
    yield table if differing[0] else "These runs have the same settings."
    axes = {"round": "round", "uplink_bytes": "bytes sent by all UEs"}
    units, *others = map(cost_units, runs.values())
    if all(other == units for other in others):
        axes |= {key: f"{COSTS[key]} ({units[key]})" for key in COSTS}
    else:
        yield "Some costs are modelled and some measured, so they are not drawn together."
    if any(run.curves.validated for run in runs.values()):
        yield from (_curves(runs, key, label, prefix) for key, label in axes.items())


def _results(runs: Runs, prefix: str) -> Table:
    """Split and noise stand in the caption if the runs share them, and otherwise in the rows."""
    scored = {label: (r.summary, r.test) for label, r in runs.items() if r.summary and r.test}
    told = [
        {"test rows": f"{t['rows']:,}: {s.split}", "noise": s.noise} for s, t in scored.values()
    ]
    own = dict(zip(scored, differences(told), strict=True))
    shared = {conditions(*each) for each in scored.values()}
    return Table(
        stem=f"{prefix}results",
        title="Results",
        caption=f"{shared.pop()} {_BASELINE}" if len(shared) == 1 else _BASELINE,
        rows=[{"run": label} | _cells(run) | own.get(label, {}) for label, run in runs.items()],
        formats=FORMATS | {"its score": ".3f"},
    )


def _cells(run: Record) -> Row:
    if not (run.summary and run.test):
        return {"rounds": run.num_rounds, "remark": "no test rows" if run.summary else "unfinished"}
    row: Row = {"rounds": run.num_rounds, "bytes sent": run.summary.uplink_bytes}
    row |= score_cells(run.test, "measurements", "stages", "top1", "loss_db", "gain")
    if caveats := left_out(vars(run.summary)):
        row = {"remark": " ".join(caveats)} | row
    if name := run.baseline:
        score = run.summary.baselines[name].get(run.metric)
        row |= {"baseline": method_title(name), "its score": score}
    return row


def _trades(runs: Runs, prefix: str) -> Figure:
    series = []
    for label, run in runs.items():
        if run.summary and run.test:
            x, y = run.summary.curve(MODEL)
            series.append(Series(label=label, x=x, y=y, style="solid" if len(x) > 1 else "points"))
    caption = f"These are the first {_MAX_COLOURED} runs." if len(series) > _MAX_COLOURED else ""
    return trade_figure(f"{prefix}curves", series[:_MAX_COLOURED], caption)


def _curves(runs: Runs, key: str, label: str, prefix: str) -> Figure:
    metric = min(run.metric for run in runs.values())  # A run with no score yet says top-1.
    curves = {name: run.curves.validation(key, metric) for name, run in runs.items()}
    series = [Series(label=name, x=x, y=y) for name, (x, y) in curves.items() if x]
    series[_MAX_COLOURED:] = [replace(each, style="faint") for each in series[_MAX_COLOURED:]]
    ends = [float(each.x[-1]) for each in series]
    return Figure(
        stem=f"{prefix}by_{key}",
        title=f"Validation {SCORES[metric]} by {label.partition(' (')[0]}",
        caption=_FAINT if len(series) > _MAX_COLOURED else "",
        x_label=label,
        y_label=SCORES[metric],
        log_x=0 < 10 * min(ends) < max(ends),
        series=series,
    )


def problem(run: Record) -> str:
    """Name the data and the task. Scores on different problems say nothing of each other."""
    if not (spec := run.spec):
        return f"{run.source}, by {SCORES[run.metric]}"
    classes = "classes" if spec.kind == "image" else "beams"
    antennas = f"{spec.array} antennas, " if spec.array else ""
    return f"{run.source}: {antennas}{spec.num_classes} {classes}"


def differences(rows: Sequence[Mapping[str, Any]]) -> list[Row]:
    """Return the rows as text, with only the keys on which they disagree."""
    keys = dict.fromkeys(key for row in rows for key in row)
    differing = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
    return [{key: as_text(row.get(key, "unset")) for key in differing} for row in rows]


def labelled(runs: Sequence[Record]) -> dict[str, Record]:
    """Label each run by its folder, and by the settings that differ if they are few."""
    counts, by_label = Counter(run.name for run in runs), {}
    for run, row in zip(runs, differences([run.settings for run in runs]), strict=True):
        label = run.name if counts[run.name] == 1 else str(run.path)
        told = [f"{key} {Path(row[key]).name}" for key in row if key not in FREE_ON_RESUME]
        is_brief = 0 < len(told) <= _MAX_SETTINGS_IN_LABEL
        by_label[f"{label} ({', '.join(told)})" if is_brief else label] = run
    return by_label


def _obstacles(runs: Sequence[Record]) -> list[str]:
    """Say what, besides their models, may set the scores of runs on one problem apart."""
    summaries = [run.summary for run in runs if run.summary and run.test]
    test_sets = {summary.test_sha256 for summary in summaries}
    rules = {f"{run.settings.get('label')} {run.settings.get('codebook')}" for run in runs}
    possible = {
        "nothing shows that their test rows are the same": None in test_sets,
        "their test rows differ": len(test_sets - {None}) > 1,
        "some leave out UEs": any(each.missing_ues or each.num_missing_ues for each in summaries),
        "their noise differs": len({summary.noise for summary in summaries}) > 1,
        "their labels or codebooks differ": len(rules) > 1,
    }
    return [reason for reason, holds in possible.items() if holds]
