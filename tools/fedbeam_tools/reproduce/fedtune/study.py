"""The whole reproduction: find the data, carry out the runs, and write down the results."""

from collections.abc import Callable
from typing import Any

from fedbeam.report.spreadsheet import Row, write_csv
from fedbeam_tools.reproduce.fedtune import tables, words
from fedbeam_tools.reproduce.fedtune.images import find_images
from fedbeam_tools.reproduce.fedtune.page import write_report
from fedbeam_tools.reproduce.fedtune.plan import Experiment, effort
from fedbeam_tools.reproduce.fedtune.results import Findings, Result
from fedbeam_tools.reproduce.fedtune.settings import FedtuneSettings
from fedbeam_tools.reproduce.study import claim_study, run_study, write_results


def reproduce_fedtune(given: FedtuneSettings, say: Callable[[str], None]) -> dict[str, Any]:
    """Return what `summary.json` holds. Before the runs start, `say` is told what they will be."""
    found = find_images(given.data)
    with claim_study(given, "fedtune") as settings:
        experiments = [Experiment.of(images, settings) for images in found]
        for each in experiments:
            say(f"{each.images}\n{words.size(each.images.task.title, each.shrunk())}")
        entries = [(findings, _entry(findings)) for findings in _measure(experiments, settings)]
        for name, rows_of in (("tables.csv", tables.by_mix), ("runs.csv", tables.by_case)):
            rows = [_flat(each, row) for each, _ in entries for row in rows_of(each)]
            write_csv(settings.out / name, rows)
        write_report(settings.out / "report.html", entries)
        return write_results(settings.out, {"paper": "fedtune", "tasks": [e for _, e in entries]})


def _measure(experiments: list[Experiment], settings: FedtuneSettings) -> list[Findings]:
    """A data set is finished before the next begins, and within it, a seed."""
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
        "by_mode": tables.by_mode(findings),
        "by_mix": tables.by_mix(findings),
    }


def _flat(findings: Findings, row: Row) -> Row:
    """Name the row's data set, and write its mix as `--prefer` takes it."""
    mix = ",".join(f"{weight:g}" for weight in row["mix"] or ())
    return {"task": findings.experiment.images.task.name} | row | {"mix": mix}
