"""`report.html`: for each data set its tables, then its curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedbeam.report.blocks import Block, Section, Table
from fedbeam.report.figures import Figure, Series
from fedbeam.report.page import write_page
from fedbeam.report.words import COSTS
from fedbeam_tools.reproduce.fedtune import words
from fedbeam_tools.reproduce.fedtune.curves import curves
from fedbeam_tools.reproduce.fedtune.paper import FIXED, TUNED_MODES, Mix, Task
from fedbeam_tools.reproduce.fedtune.results import Findings
from fedbeam_tools.reproduce.fedtune.words import Row

_INTRO = (
    "What does tuning K, E_c and E_b save on the way to an accuracy target?",
    "The experiments of Khan, An and Dressler, “Native Support for Federated Learning "
    "Hyper-Parameter Optimization in 6G Networks”: 100 UEs under 4 edges, starting from K = 60 and "
    "E_b = 8. FedTune runs at each edge (local), at the cloud while edges train until they meet "
    "the target (hybrid), or at the cloud alone (global). Priced is fedbeam's own tuner.",
    "A mix weighs computation time (CompT), transmission time (TransT), computation load (CompL) "
    "and transmission load (TransL). The gain is 100·Σ weight·(1 - cost ÷ the cost of the fixed "
    "run with the same seed). It exists only where both runs reached the target.",
)
_COST_HEADS = dict(zip(("CompT", "TransT", "CompL", "TransL"), COSTS, strict=True))
_HEADS = _COST_HEADS | {"K": "final_K", "E_c": "final_Ec", "E_b": "final_Eb"}
_FORMATS = dict.fromkeys(_HEADS, ",.0f") | {"TransT": ",.1f"}


def write_report(path: Path, entries: Sequence[tuple[Findings, Row]]) -> None:
    """Each data set comes with its entry of `summary.json`."""
    sections = [Section(entry["title"], _blocks(findings, entry)) for findings, entry in entries]
    write_page(path, "FedTune, reproduced", _INTRO, sections)


def _blocks(findings: Findings, entry: Row) -> list[Block]:
    task = findings.experiment.images.task
    overview = Table(
        stem=f"{task.name}-modes",
        title="Means over the mixes",
        rows=[{"mode": row["mode"]} | words.verdict(row) for row in entry["by_mode"]],
    )
    return [
        f"{words.size(task.title, entry['shrunk'])} {words.setting(entry)}",
        overview,
        *curves(findings),
        _gains(task, entry["by_mix"]),
        _whole_table(task, entry["by_mix"]),
    ]


def _gains(task: Task, table: Sequence[Row]) -> Figure:
    series = []
    for mode in TUNED_MODES:
        rows = [row for row in table if row["mode"] == mode]
        x = [_weighed(row["mix"]) for row in rows]
        ours = [row["gain"] if row["with_gain"] == row["runs"] else None for row in rows]
        series.append(Series(label=mode, x=x, y=ours))
        if any(published := [row["published_gain"] for row in rows]):
            label = f"{mode}, published"
            series.append(Series(label=label, x=x, y=published, style="dashed", colour=mode))
    return Figure(
        stem=f"{task.name}-gains",
        title=f"{task.title}: the gain of each mix",
        caption="Means over the seeds. A mix in which a run missed the target has no point.",
        x_label="the costs that count, with equal weights",
        y_label="gain, %",
        series=series,
    )


def _weighed(mix: Mix) -> str:
    heads = [head for head, weight in zip(_COST_HEADS, mix, strict=True) if weight]
    return "all four" if all(mix) else "+".join(heads)


def _whole_table(task: Task, table: Sequence[Row]) -> Table:
    published: Mapping[str, object] = dict(zip(_COST_HEADS, task.baseline, strict=True))
    rows = [
        {"mode": row["mode"], "mix": words.mix_name(row["mix"])}
        | {head: row.get(key) for head, key in _HEADS.items()}
        | words.verdict(row)
        for row in table
    ]
    return Table(
        stem=f"{task.name}-table",
        title="Each mode and mix",
        caption="Means over the seeds that reached the target. K, E_c and E_b are those of the "
        "last epoch; in local mode, K is that of one edge. The paper leaves out constants that "
        "TransT depends on, so only its ratios compare.",
        rows=[rows[0], {"mode": f"{FIXED}, published", **published}, *rows[1:]],
        formats=_FORMATS,
        strong_rows=(0,),
    )
