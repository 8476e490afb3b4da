"""Several runs on one page. Only those on the same problem share a table or a figure."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedbeam.report.blocks import Block, Section, Table
from fedbeam.report.figures import Figure, Series
from fedbeam.report.page import write_page
from fedbeam.report.plots import COLOURS
from fedbeam.report.runs.likeness import differences, doubts, labelled, problem
from fedbeam.report.runs.record import METRICS, Record
from fedbeam.report.runs.results import FORMATS, conditions, score_cells
from fedbeam.report.runs.spending import cost_units
from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import COSTS, method_title

Runs = dict[str, Record]
"""By label."""
_MAX_COLOURED = len(COLOURS)
_BASELINE = "A run's baseline is the best method with no learning and no more measurements."


def write_comparison(records: Sequence[Record], path: Path) -> None:
    problems = dict.fromkeys(map(problem, records))
    groups = {each: labelled([run for run in records if problem(run) == each]) for each in problems}
    is_mixed = len(groups) > 1
    sections = [
        Section(title, [*_blocks(runs, prefix=f"{number}_" * is_mixed)])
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
    if reasons := doubts([*runs.values()]):
        return f"Compare each run with its own baseline first: {', and '.join(reasons)}."
    best, worst = max(scores, key=scores.__getitem__), min(scores, key=scores.__getitem__)
    metric, high, low = METRICS[runs[best].metric], f"{scores[best]:.3f}", f"{scores[worst]:.3f}"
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
    row |= score_cells(run.test, "measurements", "top1", "loss_db", "gain")
    if name := run.baseline:
        score = run.summary.baselines[name].get(run.metric)
        row |= {"baseline": method_title(name), "its score": score}
    return row


def _curves(runs: Runs, key: str, label: str, prefix: str) -> Figure:
    metric = min(run.metric for run in runs.values())  # A run with no score yet says top-1.
    series = list[Series]()
    for name, run in runs.items():
        x, y = run.curves.validation(key, metric)
        is_coloured = len(series) < _MAX_COLOURED
        if x:
            series.append(Series(label=name, x=x, y=y, style="solid" if is_coloured else "faint"))
    ends = [float(each.x[-1]) for each in series]
    return Figure(
        stem=f"{prefix}by_{key}",
        title=f"Validation {METRICS[metric]} by {label.partition(' (')[0]}",
        caption=f"Runs after the first {_MAX_COLOURED} are faint." * (len(series) > _MAX_COLOURED),
        x_label=label,
        y_label=METRICS[metric],
        log_x=0 < 10 * min(ends) < max(ends),
        series=series,
    )
