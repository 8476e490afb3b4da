"""The whole reproduction: find the data, carry out the runs, and write down the results."""

import logging
from typing import Any

from fedbeam.report.spreadsheet import Row, write_csv
from fedbeam_tools.reproduce.fedtune.plan import Experiment, effort, find_images
from fedbeam_tools.reproduce.fedtune.report import describe_size, write_report
from fedbeam_tools.reproduce.fedtune.results import Findings, Result, by_case, by_mix, by_mode
from fedbeam_tools.reproduce.settings import FedtuneSettings
from fedbeam_tools.reproduce.study import claim_study, run_study, write_results

logger = logging.getLogger(__name__)


def reproduce(given: FedtuneSettings) -> dict[str, Any]:
    """Carry out the runs that are not yet finished, and return what `summary.json` holds."""
    found = find_images(given.data)
    with claim_study(given, "fedtune") as settings:
        experiments = [Experiment.of(images, settings) for images in found]
        for each in experiments:
            logger.info("%s\n%s", each.images, describe_size(each.images.task.title, each.shrunk()))
        entries = [(findings, _entry(findings)) for findings in _measure(experiments, settings)]
        for name, rows_of in (("tables.csv", by_mix), ("runs.csv", by_case)):
            rows = [_flat(each, row) for each, _ in entries for row in rows_of(each)]
            write_csv(settings.out / name, rows)
        write_report(settings.out / "report.html", entries)
        return write_results(settings.out, {"paper": "fedtune", "tasks": [e for _, e in entries]})


def _measure(experiments: list[Experiment], settings: FedtuneSettings) -> list[Findings]:
    """Run the cases one data set after another, and within each, one seed after another."""
    cases = [[case for seed in each.seeds for case in each.cases(seed)] for each in experiments]
    runs = {
        (index, case): each.run_for(case)
        for index, each in enumerate(experiments)
        for case in cases[index]
    }
    outcomes = run_study(settings, runs, effort, keep_models=False)
    return [
        Findings(each, {case: Result.read(case, outcomes[index, case]) for case in cases[index]})
        for index, each in enumerate(experiments)
    ]


def _entry(findings: Findings) -> Row:
    experiment = findings.experiment
    images, settings = experiment.images, experiment.settings
    return {
        "task": images.task.name,
        "title": images.task.title,
        "data": str(images.folder),
        "rows": images.num_rows,
        "is_sample": images.is_sample,
        "shrunk": experiment.shrunk(),
        **settings.model_dump(include={"model", "rate", "seeds", "max_edge_rounds"}),
        "target": experiment.target,
        "curve_targets": experiment.targets,
        "most_frequent_class": images.most_frequent,
        "cut_short": findings.num_cut_short(),
        "by_mode": by_mode(findings),
        "by_mix": by_mix(findings),
    }


def _flat(findings: Findings, row: Row) -> Row:
    """Name the row's data set, and write its mix as `--prefer` takes it."""
    mix = ",".join(f"{weight:g}" for weight in row["mix"] or ())
    return {"task": findings.experiment.images.task.name} | row | {"mix": mix}
