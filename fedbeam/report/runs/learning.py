"""How a run learned, and how each of its UEs fares."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from fedbeam.report.blocks import Block, Table
from fedbeam.report.figures import Figure, Series
from fedbeam.report.runs.record import METRICS, Record
from fedbeam.report.runs.results import FORMATS, score_cells
from fedbeam.report.runs.stored import Scores
from fedbeam.report.words import method_title
from fedbeam.tasks.tally import MODEL

T = TypeVar("T")
_MAX_FAINT_LINES = 24
_MAX_NAMED_MEMBERS = 24
_MAX_RANKED_MEMBERS = 200


def learning_blocks(run: Record) -> Iterator[Block]:
    if run.curves.validated:
        yield _validation(run)
    curves = run.curves
    pooled = f" Each point is the mean of {curves.stride:,} rounds." * (curves.stride > 1)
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
    crowd, caption = _crowd(run)
    if run.summary and run.summary.untrained:
        caption += f" Untrained, the model scored {run.summary.untrained.get(metric) or 0:.3f}."
    return Figure(
        stem="validation",
        title=f"Validation {METRICS[metric]}",
        caption=f"On rows that no gradient came from.{caption}",
        x_label="round",
        y_label=METRICS[metric],
        series=[*series, *crowd],
    )


def _crowd(run: Record) -> tuple[list[Series], str]:
    """Return a line for each member, or for some from the worst to the best, and say which."""
    lines = [line for line in run.members if line.validation]
    last = lines[-1].validation if lines else {}
    names = _spread(sorted(last, key=last.__getitem__), _MAX_FAINT_LINES)
    x, noun = [line.round for line in lines], "edges" if run.settings.get("edges") else "UEs"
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
    return series, f" Faint lines are {which} {noun}." * bool(names)


def member_blocks(run: Record) -> Iterator[Block]:
    line = next((line for line in reversed(run.members) if line.test), None)
    if not (run.summary and line):
        return
    noun, baseline = "edge" if line.are_edges else "UE", run.baseline or ""
    scored = {name: methods for name, methods in line.test.items() if MODEL in methods}
    ranked = dict(sorted(scored.items(), key=lambda pair: pair[1][MODEL].get(run.metric) or 0))
    yield _ranking(ranked, noun, run.metric, baseline)
    yield Table(
        stem="members",
        title=f"The scores of each {noun}, worst first",
        rows=[
            {noun: name}
            | score_cells(methods[MODEL])
            | _beside(methods.get(baseline, {}), method_title(baseline), run.metric)
            for name, methods in ranked.items()
        ],
        formats=FORMATS | {f"{method_title(baseline)}: {METRICS[run.metric]}": ".3f"},
        is_folded=True,
    )


def _beside(scores: Scores, title: str, metric: str) -> dict[str, float | None]:
    return {f"{title}: {column}": value for column, value in score_cells(scores, metric).items()}


def _ranking(ranked: dict[str, dict[str, Scores]], noun: str, metric: str, baseline: str) -> Figure:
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
    caption += " The root sees only an edge's sum over its UEs." * (noun == "edge")
    caption += f" {len(ranks)} evenly spaced ranks are drawn." * (len(ranks) < len(names))
    return Figure(
        stem="each_member",
        title=f"Each {noun}, worst first",
        caption=caption,
        x_label=noun if is_named else f"{noun}s by rank",
        y_label=f"test {METRICS[metric]}",
        series=series,
    )


def _spread(items: Sequence[T], most: int) -> list[T]:
    """Return evenly spaced items, the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[round(n * (len(items) - 1) / (most - 1))] for n in range(most)]
