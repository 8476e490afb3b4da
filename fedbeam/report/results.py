"""The parts of a run's page that say how good its model is."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from fedbeam.plurals import counted
from fedbeam.report.figures import Bar, Bars, Block, Figure, Series, Table
from fedbeam.report.record import Record, Scores, Scoring, Summary
from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import (
    DETAILS,
    SCORES,
    measurements,
    method_title,
    score_columns,
    score_format,
    verdict,
)
from fedbeam.tasks.beams import CENTRAL, NEIGHBOURS, SHARED, SIMULATED, SITE_ALONE, UE_ALONE
from fedbeam.tasks.metrics import MODEL, WITHIN_DB
from fedbeam.tasks.results import best_unlearned
from fedbeam.tasks.searches import BUDGET_TREE, LARGER_BUDGET_TREE, RANDOM_PROBES

_TITLES = SCORES | DETAILS | {"rows": "rows"}
FORMATS = {title: score_format(key) for key, title in _TITLES.items()}
_TERMS = {
    "gain": "Gain is the chosen beam's share of the best beam's power. Measures are the mean "
    "measurements made to choose one beam, and stages the reports that they take. 'Of 3' goes on "
    "to measure the three best-ranked beams, with the same noise, and keeps the strongest.",
    "cell_probes": "A cell sends a first stage once if it is the same for all UEs, and every other "
    "probe for each UE.",
    NEIGHBOURS: "Nearest neighbours needs all UEs' rows in one place, and sees what the model "
    "sees, through any probes that it has learned.",
    SIMULATED: "Simulation alone is the model before any UE has trained it.",
    SHARED: "The shared model is the cloud's, before any site has fitted it.",
    SITE_ALONE: "Site alone is trained on one site's rows, and UE alone on one UE's. Both are "
    "scored on the whole site's test rows.",
    "pointing": "Pointing needs all UEs' positions and powers in one place.",
    "within_1db": "'Within' is the share of rows that lose at most so many dB.",
    "rsrp_error_db": "The RSRP error is how far off the chosen beam's predicted power is.",
    "confidence": "Confidence is the mean probability given to the chosen beam, which should equal "
    "top-1. The calibration error is their mean distance in ten bins of that probability.",
}
# These are points of the tuned curves, where there are such.
_ON_CURVES = (BUDGET_TREE, LARGER_BUDGET_TREE, RANDOM_PROBES)
_MAX_LINES = 8


def score_cells(scores: Scores, *keys: str) -> dict[str, float | None]:
    return {
        _TITLES[key]: scores[key]
        for key in keys or (*SCORES, "rows")
        if scores.get(key) is not None
    }


def headline(run: Record) -> str:
    if not run.summary:
        return _unfinished(run)
    if not run.test:
        return "The run is finished, but no UE had test rows, so the model has no test score."
    if run.metric == "top1":
        words = f"The model classifies {run.test['top1']:.1%} of the test rows correctly"
        chance = run.summary.baselines.get("chance")
        return words + (f", against {chance['top1']:.1%} by chance." if chance else ".")
    return verdict(vars(run.summary))


def _unfinished(run: Record) -> str:
    words = (
        f"This run is not finished: its log ends at round {run.num_rounds:,}. It is still going, "
        "was stopped or has diverged, and has no test score."
    )
    for _, scores in run.curves.validated[-1:]:
        words += f" Its last validation {SCORES[run.metric]} was {scores.get(run.metric) or 0:.3f}."
    return words


def conditions(summary: Summary, test: Scores) -> str:
    words = f"On {counted(test['rows'] or 0, 'test row')}: {summary.split}."
    return words + (f" Noise: {summary.noise}." if summary.noise else "")


def result_blocks(summary: Scoring | None) -> Iterator[Block]:
    if not (summary and summary.test):
        return
    methods, baseline = summary.methods, best_unlearned([vars(summary)])
    # With a whole channel, all methods but the blind one take the same measurements.
    has_trade = len({scores.get("measurements") for scores in methods.values()} - {0, None}) > 1
    if has_trade:
        yield _curves(summary)
    if has_details := "within_1db" in summary.test:
        yield _distribution(methods, baseline)
    yield _table("results", "The model beside its baselines", methods, SCORES)
    if has_details:
        detailed = {name: scores for name, scores in methods.items() if "within_1db" in scores}
        yield _table("details", "Top-K, losses and calibration", detailed, DETAILS)
    if summary.searches:
        yield _settings(summary)
    if summary.test.get("gain") is not None and not has_trade:
        yield _gains(methods)
    if summary.by_snr:
        yield _by_snr(summary, baseline)


def _table(stem: str, title: str, methods: dict[str, Scores], titles: Mapping[str, str]) -> Table:
    columns = score_columns(methods, titles)
    rows = [
        {"method": method_title(name)}
        | {_TITLES[key]: scores.get(key) for key in (*columns, "rows")}
        for name, scores in methods.items()
    ]
    shown = columns.keys() | (methods.keys() if stem == "results" else set())
    caption = " ".join(words for term, words in _TERMS.items() if term in shown)
    return Table(
        stem=stem, title=title, caption=caption, rows=rows, formats=FORMATS, strong_rows=[0]
    )


def _curves(summary: Scoring) -> Figure:
    """Draw a line for each method that has a curve, and a mark for each that has one setting."""
    tuned_too = "tuned_tree" in summary.curves
    learned, tuned, marks = list[Series](), list[Series](), list[Series]()
    for name in summary.methods:
        x, y = summary.curve(name)
        line = Series(label=method_title(name), x=x, y=y)
        if name in (MODEL, SIMULATED, CENTRAL, SHARED, SITE_ALONE, UE_ALONE):
            learned.append(line if len(x) > 1 else replace(line, style="points"))
        elif len(x) > 1:
            tuned.append(replace(line, style="dashed"))
        elif not (tuned_too and name in _ON_CURVES):
            marks.append(replace(line, style="mark"))
    caption = "Each point of a dashed curve is tuned for its measurements." if tuned else ""
    if MODEL in summary.curves and (own := summary.test):
        x, y = [own.get("measurements") or 0], [own.get("loss_db") or 0]
        learned.append(Series(label="", x=x, y=y, style="rings", colour=MODEL))
        caption += " Along the model's, only the accepted loss changes; the run's own is ringed."
    elif len(summary.curve(MODEL)[0]) > 1:
        caption += " The model's second point also measures its three best beams."
    return trade_figure("curves", [*learned, *tuned, *marks], caption)


def trade_figure(stem: str, series: list[Series], caption: str) -> Figure:
    return Figure(
        stem=stem,
        title="dB lost against measurements",
        caption=f"Lower and further left is better. Away from 0, axes are logarithmic. {caption}",
        x_label="mean measurements",
        y_label="mean dB lost",
        linear_below=(2, 0.05),
        series=series,
    )


def _settings(summary: Scoring) -> Table:
    rows: list[Row] = []
    for name, scores in summary.methods.items():
        points = [vars(point) for point in summary.curves.get(name, ())]
        if not points and name in summary.searches:
            points = [scores | {"setting": summary.searches[name]}]
        rows += [
            {"method": method_title(name)}
            | score_cells(point, "measurements", "stages", "gain", "loss_db")
            | {"setting": point["setting"] or f"--accept-db {point['accept_db'] or 0:g}"}
            for point in points
        ]
    title = "The setting of each point"
    return Table(stem="points", title=title, rows=rows, formats=FORMATS, is_folded=True)


def _distribution(methods: dict[str, Scores], baseline: str | None) -> Figure:
    shown = dict.fromkeys((MODEL, SIMULATED, baseline or MODEL, "two_stage_sweep"))
    series = [
        Series(
            label=f"{method_title(name)}, {measurements(scores)}",
            x=[f"{limit:g}" for limit in WITHIN_DB.values()],
            y=[scores.get(key) for key in WITHIN_DB],
            style="solid" if name in (MODEL, SIMULATED) else "dashed",
        )
        for name in shown
        if "within_1db" in (scores := methods.get(name, {}))
    ]
    return Figure(
        stem="loss_distribution",
        title="Distribution of the loss",
        caption="A line that stays below 1 on the right has rare, deep misses.",
        x_label="dB lost",
        y_label="share of rows within",
        series=series,
    )


def _gains(methods: dict[str, Scores]) -> Bars:
    def bar(name: str, scores: Scores) -> Bar:
        gain = scores.get("gain") or 0.0
        effort = "" if scores.get("measurements") is None else f", {measurements(scores)}"
        return Bar(method_title(name) + effort, gain, f"{gain:.1%}", name != MODEL)

    return Bars(
        stem="baselines",
        title="Share of the best beam's power",
        caption="The gains of the table, best first.",
        bars=sorted(map(bar, methods, methods.values()), key=lambda each: -each.value),
    )


def _by_snr(summary: Scoring, baseline: str | None) -> Figure:
    """Draw the model, its baseline, and the others of highest gain, as far as colours last."""
    bands = [tables.methods for tables in summary.by_snr.values()]
    gains = {name: scores.get("gain") or 0 for name, scores in summary.methods.items()}
    names = dict.fromkeys(name for band in bands for name in band)
    ranked = sorted(names, key=lambda name: (name != MODEL, name != baseline, -gains.get(name, 0)))
    series = [
        Series(
            label=method_title(name),
            x=list(summary.by_snr),
            y=[band.get(name, {}).get("gain") for band in bands],
            style="solid" if name == MODEL else "dashed",
        )
        for name in ranked[:_MAX_LINES]
    ]
    counts = [f"{band.get(MODEL, {}).get('rows') or 0:,}" for band in bands]
    told = counts[0] if len(set(counts)) == 1 else "; ".join(counts)
    caption = f"Test rows at each point: {told}."
    spent = [f"{band.get(MODEL, {}).get('measurements') or 0:.1f}" for band in bands]
    if len(set(spent)) > 1:
        caption += f" The model's measurements: {'; '.join(spent)}."
    return Figure(
        stem="by_snr",
        title="By SNR",
        caption=caption,
        x_label="SNR (dB)",
        y_label="gain",
        series=series,
    )
