"""A run's result: in words, and beside its baselines."""

from collections.abc import Iterator

from fedbeam.plurals import counted
from fedbeam.report.blocks import Block, Table
from fedbeam.report.figures import Bar, Bars, Figure, Series
from fedbeam.report.runs.record import METRICS, Record
from fedbeam.report.runs.stored import Scores, Summary
from fedbeam.report.words import method_title
from fedbeam.tasks.beams import NEIGHBOURS
from fedbeam.tasks.tally import MODEL

_COLUMNS = {
    "gain": "gain",
    "loss_db": "dB lost",
    "measurements": "measures",
    "top1": "top-1",
    "top3": "top-3",
    "top3_gain": "gain of 3",
    "top3_loss_db": "dB lost of 3",
    "rows": "rows",
}
FORMATS = dict.fromkeys(METRICS.values(), ".3f") | {"dB lost": ".2f", "dB lost of 3": ".2f"}
_TERMS = (
    "Gain is the chosen beam's share of the best beam's power. Measures are the measurements made "
    "to choose one beam; 'of 3' also measures the three best-ranked beams and keeps the strongest."
)
_POOLED = (
    " Nearest neighbours needs all UEs' rows in one place, and sees what the model sees, through "
    "any probes that it has learned."
)


def score_cells(scores: Scores, *keys: str) -> dict[str, float | None]:
    return {_COLUMNS[key]: scores[key] for key in keys or _COLUMNS if scores.get(key) is not None}


def headline(run: Record) -> str:
    if not run.summary:
        return _unfinished(run)
    if not run.test:
        return "The run is finished, but no UE had test rows, so the model has no test score."
    if run.metric == "top1":
        words = f"The model classifies {run.test['top1']:.1%} of the test rows correctly"
        chance = run.summary.baselines.get("chance")
        return words + (f", against {chance['top1']:.1%} by chance." if chance else ".")
    effort = counted(run.test.get("measurements") or 0, "measurement")
    reached = _gain(run.test, " of the best beam's power")
    words = f"From {effort}, the model reaches {reached}."
    if name := run.baseline:
        words += (
            " The best method with no learning and no more measurements, the "
            f"{method_title(name)}, reaches {_gain(run.summary.baselines[name])}."
        )
    return words


def _gain(scores: Scores, of_what: str = "") -> str:
    return f"{scores.get('gain') or 0:.1%}{of_what} ({scores.get('loss_db') or 0:.2f} dB lost)"


def _unfinished(run: Record) -> str:
    words = (
        f"This run is not finished: its log ends at round {run.num_rounds:,}. It is still going, "
        "was stopped or has diverged, and has no test score."
    )
    for _, scores in run.curves.validated[-1:]:
        words += (
            f" Its last validation {METRICS[run.metric]} was {scores.get(run.metric) or 0:.3f}."
        )
    return words


def conditions(summary: Summary, test: Scores) -> str:
    words = f"On {counted(test['rows'] or 0, 'test row')}: {summary.split}."
    return words + (f" Noise: {summary.noise}." if summary.noise else "")


def result_blocks(run: Record) -> Iterator[Block]:
    if not (run.summary and run.test):
        return
    methods = run.summary.methods
    rows = [{"method": method_title(name)} | score_cells(methods[name]) for name in methods]
    yield Table(
        stem="results",
        title="The model beside its baselines",
        caption=_TERMS * (run.metric == "gain") + _POOLED * (NEIGHBOURS in methods),
        rows=rows,
        formats=FORMATS,
        strong_rows=[0],
    )
    if run.metric == "gain":
        yield _gains(methods)
    if run.summary.by_snr:
        yield _by_snr(run.summary, run.baseline)


def _gains(methods: dict[str, Scores]) -> Bars:
    def bar(name: str, scores: Scores) -> Bar:
        count, gain = scores.get("measurements"), scores.get("gain") or 0.0
        effort = "" if count is None else f", {counted(count, 'measurement')}"
        return Bar(method_title(name) + effort, gain, f"{gain:.1%}", name != MODEL)

    return Bars(
        stem="baselines",
        title="Share of the best beam's power",
        caption="The gains of the table, best first.",
        bars=sorted(map(bar, methods, methods.values()), key=lambda each: -each.value),
    )


def _by_snr(summary: Summary, baseline: str | None) -> Figure:
    """The baseline comes second, and so has the colour that it has elsewhere."""
    bands = [tables.methods for tables in summary.by_snr.values()]
    names = dict.fromkeys(name for band in bands for name in band)
    series = [
        Series(
            label=method_title(name),
            x=list(summary.by_snr),
            y=[band.get(name, {}).get("gain") for band in bands],
            style="solid" if name == MODEL else "dashed",
        )
        for name in sorted(names, key=lambda name: (name != MODEL, name != baseline))
    ]
    counts = [f"{band.get(MODEL, {}).get('rows') or 0:,}" for band in bands]
    told = counts[0] if len(set(counts)) == 1 else "; ".join(counts)
    return Figure(
        stem="by_snr",
        title="By SNR",
        caption=f"Test rows at each point: {told}.",
        x_label="SNR (dB)",
        y_label="gain",
        series=series,
    )
