"""When and where reports are written. The drawing libraries load only when one is."""

import importlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fedbeam.errors import require_empty, require_extra
from fedbeam.run.folder import REPORT, RunFolder, fresh_path
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.results import ReportSettings

logger = logging.getLogger(__name__)


def preload() -> None:
    """Load the libraries now, to save the time later. `add_report` meets any failure again."""
    importlib.import_module("fedbeam.report.run_page")
    importlib.import_module("fedbeam.report.page").template()


def add_report(folder: RunFolder, settings: RunSettings) -> None:
    """Give a finished run its report, if it has none. Whatever goes wrong, the run stands."""
    try:
        if settings.report and not (folder.path / REPORT).exists():
            make_report(ReportSettings.parse({"runs": [folder.path]}))
    except Exception as error:
        logger.warning(
            "The run is finished, but has no report: %s\nTo try again: fedbeam report %s",
            str(error) or type(error).__name__,
            folder.path,
        )


@contextmanager
def report_if_stopped(folder: RunFolder, settings: RunSettings) -> Iterator[None]:
    """Give a run that is stopped, fails or diverges in here a page of its log so far."""
    try:
        yield
    except BaseException:
        if settings.report:
            with suppress(Exception):  # The run's own failure is the one to tell.
                make_report(ReportSettings.parse({"runs": [folder.path]}))
        raise


def make_report(settings: ReportSettings) -> dict[str, Any]:
    """Remake one run's report, or compare several runs."""
    require_extra("service", "A report")
    from fedbeam.report.comparison import write_comparison
    from fedbeam.report.record import read_record
    from fedbeam.report.run_page import write_run_page

    runs = list(map(read_record, {path.resolve(): path for path in settings.runs}.values()))
    out = settings.out or (runs[0].path if len(runs) == 1 else fresh_path("comparisons"))
    if len(runs) > 1:
        write_comparison(runs, require_empty(out) / REPORT)
    else:
        is_own = out.resolve() == runs[0].path.resolve()
        write_run_page(runs[0], (out if is_own else require_empty(out)) / REPORT)
    return {
        "report": str(out / REPORT),
        "runs": [
            {"folder": str(run.path), "finished": bool(run.summary), "rounds": run.num_rounds}
            for run in runs
        ],
    }
