"""The page of one run, with its parts on how the run learned, whom it serves and what it cost."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fedbeam.plurals import counted
from fedbeam.report.cell import MAP_STEMS, loss_maps, probe_patterns, sum_rates
from fedbeam.report.figures import Bar, Bars, Block, Figure, Section, Series, Table
from fedbeam.report.page import FIGURES, write_page
from fedbeam.report.record import HYPERPARAMETERS, Record, Scores, Summary
from fedbeam.report.results import FORMATS, conditions, headline, result_blocks, score_cells
from fedbeam.report.site_table import scored_columns, site_score, site_table
from fedbeam.report.words import COSTS, SCORES, as_text, in_bytes, left_out, method_title, privacy
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.results import best_unlearned

T = TypeVar("T")
_MAX_FAINT_LINES = 24
_MAX_NAMED_MEMBERS = 24
_MAX_RANKED_MEMBERS = 200
_UNITS = {
    "modelled": ("time units", "s", "work units", "float32 uploads"),
    "measured": ("s", "s", "samples", "bytes"),
}


def run_sections(run: Record) -> list[Section]:
    settings = [{"setting": key, "value": as_text(value)} for key, value in run.settings.items()]
    return [
        Section("Result", [*result_blocks(run.summary)]),
        Section("Sites", [*site_blocks(run)]),
        Section(
            "Across the cell" if run.metric == "gain" else "Across the UEs",
            [*loss_maps(run), *probe_patterns(run), *sum_rates(run), *member_blocks(run)],
        ),
        Section("Learning", [*learning_blocks(run)]),
        Section("Cost", [*cost_blocks(run), *tuning_blocks(run)]),
        Section(
            "Settings", [Table(stem="settings", title="run.toml", rows=settings, is_folded=True)]
        ),
    ]


def write_run_page(run: Record, path: Path) -> None:
    scored = [conditions(run.summary, run.test)] if run.summary and run.test else []
    caveats = left_out(vars(run.summary)) if run.summary else []
    for stem, suffix in itertools.product(MAP_STEMS, (".svg", ".csv")):
        # An earlier page's maps may show single rows, and need not be overwritten by this one's.
        (path.parent / FIGURES / f"{stem}{suffix}").unlink(missing_ok=True)
    lead = " ".join([*caveats, headline(run)])
    protection = privacy(vars(run.summary)) if run.summary else []
    write_page(path, run.name, [lead, *scored, *protection, _describe(run)], run_sections(run))


def _describe(run: Record) -> str:
    words = f"The {run.settings.get('model', 'unknown')} model, trained on {run.source}"
    if not (summary := run.summary):
        return f"{words}."
    words += (
        f": {counted(summary.parameters, 'parameter')}, {counted(summary.ues, 'UE')}, "
        f"{counted(run.num_rounds, 'round')} in {summary.train_seconds:,.1f} s."
    )
    if run.goal:
        ending = "reached" if summary.reached_target else "not reached"
        words += f" The target, {run.settings['target']}, was {ending}."
    if summary.late or summary.rejected:
        words += f" Answers that came late: {summary.late:,}; refused: {summary.rejected:,}."
    return words


def learning_blocks(run: Record) -> Iterator[Block]:
    if run.curves.validated:
        yield _validation(run)
    curves = run.curves
    if not any(curves.column("loss")):  # UEs under differential privacy withhold it.
        return
    pooled = f" Each point is the mean of {curves.stride:,} rounds." if curves.stride > 1 else ""
    yield Figure(
        stem="training_loss",
        title="Training loss",
        caption=f"On the first batch of each round's participants.{pooled}",
        x_label="round",
        y_label="loss",
        log_y=min(curves.column("loss")) > 0,
        series=[Series(label="loss", x=curves.column("round"), y=curves.column("loss"))],
    )


def _validation(run: Record) -> Figure:
    metric = run.goal.metric if run.goal else run.metric
    x, y = run.curves.validation("round", metric)
    series, ends = [Series(label=MODEL, x=x, y=y)], [0, run.num_rounds]
    if run.summary and (name := run.baseline):
        label, level = f"{method_title(name)} (test)", run.summary.baselines[name].get(metric)
        series.append(Series(label=label, x=ends, y=[level] * 2, style="level"))
    if run.goal:
        series.append(Series(label="target", x=ends, y=[run.goal.value] * 2, style="level"))
    members, caption = _member_curves(run)
    if run.summary and run.summary.untrained:
        caption += f" Untrained, the model scored {run.summary.untrained.get(metric) or 0:.3f}."
    return Figure(
        stem="validation",
        title=f"Validation {SCORES[metric]}",
        caption=f"On rows that no gradient came from.{caption}",
        x_label="round",
        y_label=SCORES[metric],
        series=[*series, *members],
    )


def _member_curves(run: Record) -> tuple[list[Series], str]:
    """Return a line for each member, or for some from the worst to the best, and say which."""
    lines = [line for line in run.members if line.validation]
    last = lines[-1].validation if lines else {}
    names = _spread(sorted(last, key=last.__getitem__), _MAX_FAINT_LINES)
    x, noun = [line.round for line in lines], _noun(last, bool(run.settings.get("edges")))
    noun = "site" if run.summary and run.summary.sites else noun
    series = [
        Series(
            label=name,
            x=x,
            y=[line.validation.get(name) for line in lines],
            style="faint",
            colour=MODEL,
        )
        for name in names
    ]
    which = "single" if len(names) == len(last) else f"{len(names)} of the {len(last):,}"
    return series, f" Faint lines are {which} {noun}s." if names else ""


def _noun(names: Iterable[str], are_edges: bool) -> str:
    """Return what the root's contributors are. Only a team's name can hold an ampersand."""
    return "edge" if are_edges else "team" if any("&" in name for name in names) else "UE"


def site_blocks(run: Record) -> Iterator[Block]:
    if not (run.summary and run.summary.sites):
        return
    sites = {name: vars(site) for name, site in run.summary.sites.items()}
    table = site_table(sites)
    methods = scored_columns(table.rows)
    drawn = _spread(table.rows, _MAX_NAMED_MEMBERS)
    yield Figure(
        stem="each_site",
        title=table.title,
        x_label="site",
        y_label=SCORES[site_score(sites)],
        y_limits=(0, None),
        series=[
            Series(
                label=method,
                x=[str(row["site"]) for row in drawn],
                y=[value if isinstance(value := row[method], float) else None for row in drawn],
                style="points" if method == methods[0] else "rings",
            )
            for method in methods
        ],
    )
    caption = (
        "Each site fits the shared model to its own UEs, and keeps the result only if that gains "
        "on its validation rows. `fedbeam report` on a site's own folder shows that site in full."
    )
    yield replace(table, caption=caption)


def member_blocks(run: Record) -> Iterator[Block]:
    line = next((line for line in reversed(run.members) if line.test), None)
    if not (run.summary and line) or run.summary.sites:
        return
    noun = _noun(line.test, line.are_edges)
    scored = {name: methods for name, methods in line.test.items() if MODEL in methods}
    ranked = dict(sorted(scored.items(), key=lambda pair: pair[1][MODEL].get(run.metric) or 0))
    # Some baselines are scored only on the pooled rows, so the members' best may be another one.
    theirs = {
        n: s for n, s in run.summary.baselines.items() if any(n in m for m in scored.values())
    }
    baseline = best_unlearned([{"test": run.test, "baselines": theirs}]) or ""
    yield _ranking(ranked, noun, run.metric, baseline, baseline in run.summary.searches)
    column = f"{method_title(baseline)}: {SCORES[run.metric]}"
    yield Table(
        stem="members",
        title=f"The scores of each {noun}, worst first",
        rows=[
            {noun: name}
            | score_cells(methods[MODEL])
            | ({column: methods[baseline].get(run.metric)} if baseline in methods else {})
            for name, methods in ranked.items()
        ],
        formats=FORMATS | {column: ".3f"},
        is_folded=True,
    )


def _ranking(
    ranked: dict[str, dict[str, Scores]], noun: str, metric: str, baseline: str, is_tunable: bool
) -> Figure:
    names, is_named = list(ranked), len(ranked) <= _MAX_NAMED_MEMBERS
    ranks = _spread(range(1, len(names) + 1), _MAX_RANKED_MEMBERS)
    series = [
        Series(
            label=method_title(method),
            x=names if is_named else ranks,
            y=[ranked[names[rank - 1]].get(method, {}).get(metric) for rank in ranks],
            style="points" if method == MODEL else "rings",
        )
        for method in filter(None, (MODEL, baseline))
    ]
    rows = sorted(int(methods[MODEL]["rows"] or 0) for methods in ranked.values()) or [0]
    span = " to ".join(f"{count:,}" for count in sorted({rows[0], rows[-1]}))
    caption = f"Each on its own test rows, of which it has {span}."
    if is_tunable:
        caption += " Here the baseline has its default setting."
    if noun != "UE":
        caption += f" The root sees only each {noun}'s sum over its UEs."
    if len(ranks) < len(names):
        caption += f" {len(ranks)} evenly spaced ranks are drawn."
    return Figure(
        stem="each_member",
        title=f"Each {noun}, worst first",
        caption=caption,
        x_label=noun if is_named else f"{noun}s by rank",
        y_label=f"test {SCORES[metric]}",
        series=series,
    )


def _spread(items: Sequence[T], most: int) -> list[T]:
    """Return evenly spaced items, the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[round(n * (len(items) - 1) / (most - 1))] for n in range(most)]


def cost_units(run: Record) -> dict[str, str]:
    kind = "measured" if run.settings.get("costs") == "measured" else "modelled"
    return dict(zip(COSTS, _UNITS[kind], strict=True))


def cost_blocks(run: Record) -> Iterator[Block]:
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
    """Draw the bytes sent and received. An unfinished run has only those of its rounds."""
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
        caption=_traffic_caption(run.summary) if run.summary else "",
        bars=bars,
    )


def _traffic_caption(summary: Summary) -> str:
    words = "Every encoded message counts, the model's first download too."
    if not (summary.uplink_bytes and summary.data_bytes):
        return words
    ratio = summary.uplink_bytes / summary.data_bytes
    share = f"{ratio:.1%} of" if ratio < 1 else f"{ratio:,.1f} times"
    return f"The UEs sent {share} what their rows take. {words}"


def tuning_blocks(run: Record) -> Iterator[Block]:
    """Draw how a tuner steered the run. With none, every round costs about the same."""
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
