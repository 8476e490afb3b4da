"""The report of one run."""

from pathlib import Path

from fedbeam.plurals import counted
from fedbeam.report.blocks import Section, Table
from fedbeam.report.page import write_page
from fedbeam.report.runs.learning import learning_blocks, member_blocks
from fedbeam.report.runs.radio import loss_maps, probe_patterns, sum_rates
from fedbeam.report.runs.record import Record
from fedbeam.report.runs.results import conditions, headline, result_blocks
from fedbeam.report.runs.spending import spending_blocks, tuning_blocks
from fedbeam.report.words import as_text


def write_run_page(run: Record, path: Path) -> None:
    settings = [{"setting": key, "value": as_text(value)} for key, value in run.settings.items()]
    sections = [
        Section("Result", [*result_blocks(run)]),
        Section(
            "Across the cell" if run.metric == "gain" else "Across the UEs",
            [*loss_maps(run), *probe_patterns(run), *sum_rates(run), *member_blocks(run)],
        ),
        Section("Learning", [*learning_blocks(run)]),
        Section("Cost", [*spending_blocks(run), *tuning_blocks(run)]),
        Section(
            "Settings", [Table(stem="settings", title="run.toml", rows=settings, is_folded=True)]
        ),
    ]
    scored = [conditions(run.summary, run.test)] if run.summary and run.test else []
    write_page(path, run.name, [headline(run), *scored, _describe(run)], sections)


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
