"""Which runs may be compared, and what sets them apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedbeam.report.runs.record import METRICS, Record
from fedbeam.report.spreadsheet import Row
from fedbeam.report.words import as_text
from fedbeam.run.resuming import FREE_ON_RESUME

_MAX_SETTINGS_IN_LABEL = 2


def problem(run: Record) -> str:
    """Name the data and the task. Scores on different problems say nothing of each other."""
    if not (spec := run.spec):
        return f"{run.source}, by {METRICS[run.metric]}"
    classes = "classes" if spec.kind == "image" else "beams"
    antennas = f"{spec.array} antennas, " if spec.array else ""
    return f"{run.source}: {antennas}{spec.num_classes} {classes}"


def differences(rows: Sequence[Mapping[str, Any]]) -> list[Row]:
    """Return the rows as text, with only the keys on which they disagree."""
    keys = dict.fromkeys(key for row in rows for key in row)
    differing = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
    return [{key: as_text(row.get(key, "unset")) for key in differing} for row in rows]


def labelled(runs: Sequence[Record]) -> dict[str, Record]:
    """A sweep's folders have names that tell nothing, so a few differences are added to them."""
    counts, by_label = Counter(run.name for run in runs), {}
    for run, row in zip(runs, differences([run.settings for run in runs]), strict=True):
        label = run.name if counts[run.name] == 1 else str(run.path)
        told = [f"{key} {Path(row[key]).name}" for key in row if key not in FREE_ON_RESUME]
        is_brief = 0 < len(told) <= _MAX_SETTINGS_IN_LABEL
        by_label[f"{label} ({', '.join(told)})" if is_brief else label] = run
    return by_label


def doubts(runs: Sequence[Record]) -> list[str]:
    """Say what, besides their models, may set the scores of runs on one problem apart."""
    summaries = [run.summary for run in runs if run.summary and run.test]
    test_sets = {summary.test_sha256 for summary in summaries}
    rules = {f"{run.settings.get('label')} {run.settings.get('codebook')}" for run in runs}
    possible = {
        "nothing shows that their test rows are the same": None in test_sets,
        "their test rows differ": len(test_sets - {None}) > 1,
        "their noise differs": len({summary.noise for summary in summaries}) > 1,
        "their labels or codebooks differ": len(rules) > 1,
    }
    return [doubt for doubt, holds in possible.items() if holds]
