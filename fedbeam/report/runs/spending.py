"""What a run has cost: bytes, the four costs, and how a tuner steered them."""

from collections.abc import Iterator

from fedbeam.report.blocks import Block, Table
from fedbeam.report.figures import Bar, Bars, Figure, Series
from fedbeam.report.runs.curves import HYPERPARAMETERS
from fedbeam.report.runs.record import Record
from fedbeam.report.runs.stored import Summary
from fedbeam.report.words import COSTS, as_text, in_bytes

_UNITS = {
    "modelled": ("time units", "time units", "work units", "float32 uploads"),
    "measured": ("s", "s", "samples", "bytes"),
}


def cost_units(run: Record) -> dict[str, str]:
    kind = "measured" if run.settings.get("costs") == "measured" else "modelled"
    return dict(zip(COSTS, _UNITS[kind], strict=True))


def spending_blocks(run: Record) -> Iterator[Block]:
    yield _traffic(run)
    totals, units = run.curves.points[-1], cost_units(run)
    yield Table(
        stem="costs",
        title=f"The four costs, {run.settings.get('costs', 'modelled')}",
        caption="Times follow the slowest participant of each round; loads add up all of them.",
        rows=[{"cost": COSTS[key], "total": totals[key], "unit": units[key]} for key in COSTS],
        is_narrow=True,
    )


def _traffic(run: Record) -> Bars:
    """An unfinished run's log lacks what went outside the rounds, and the size of the data."""
    spent = vars(run.summary) if run.summary else run.curves.points[-1]
    sizes = {
        "sent by all UEs": spent["uplink_bytes"],
        "received by all UEs": spent["downlink_bytes"],
    }
    bars = [Bar(label, size, in_bytes(size)) for label, size in sizes.items()]
    if run.summary:
        size = run.summary.data_bytes
        bars.append(Bar("uploading the training rows instead", size, in_bytes(size), True))
    return Bars(
        stem="bytes",
        title="Bytes against uploading the data" if run.summary else "Bytes so far",
        caption=_verdict(run.summary) if run.summary else "",
        bars=bars,
    )


def _verdict(summary: Summary) -> str:
    words = "Every encoded message counts, the model's first download too."
    if not (summary.uplink_bytes and summary.data_bytes):
        return words
    ratio = summary.uplink_bytes / summary.data_bytes
    share = f"{ratio:.1%} of" if ratio < 1 else f"{ratio:,.1f} times"
    return f"The UEs sent {share} what their rows take. {words}"


def tuning_blocks(run: Record) -> Iterator[Block]:
    """With no tuner, every round costs about the same, and the totals say it all."""
    if not run.settings.keys() & {"tuner", "prefer", "optimizer"}:
        return
    curves, rounds = run.curves, run.curves.column("round")
    weights = as_text(run.settings.get("prefer", "equal"))
    hyperparameters = [
        key for key in HYPERPARAMETERS if key != "edge_rounds" or run.settings.get("edges")
    ]
    yield Figure(
        stem="tuning",
        title="The tuner's path",
        caption=f"What the rounds really ran with. The four costs' weights: {weights}.",
        x_label="round",
        y_label="number",
        y_limits=(0, None),
        series=[
            Series(label=HYPERPARAMETERS[key], x=rounds, y=curves.column(key))
            for key in hyperparameters
        ],
    )
    shares = {
        key: [value / (curves.points[-1][key] or 1) for value in curves.column(key)]
        for key in COSTS
    }
    yield Figure(
        stem="costs_by_round",
        title="When the costs were spent",
        x_label="round",
        y_label="share of the total",
        caption="Each cost so far, over its total. A line bends where the tuner changes its pace.",
        series=[Series(label=COSTS[key], x=rounds, y=shares[key]) for key in COSTS],
    )
