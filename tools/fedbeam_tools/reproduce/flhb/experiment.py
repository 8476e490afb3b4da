"""The whole reproduction: train every case, score it, and write the results."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.data.store import write_dataset
from fedbeam.run.processes import num_cores
from fedbeam.tasks.results import Results
from fedbeam_tools.reproduce.flhb.plan import (
    Case,
    Size,
    all_cases,
    channels_of,
    data_file,
    effort,
    run_of,
    size_of,
)
from fedbeam_tools.reproduce.flhb.report import HEADLINE_CAPTION, headline, write_report
from fedbeam_tools.reproduce.flhb.scores import Findings, choice_times_s, score_run
from fedbeam_tools.reproduce.settings import FlhbSettings
from fedbeam_tools.reproduce.study import claim_study, run_study, write_results

logger = logging.getLogger(__name__)

_TIMED = Case("federated"), Case("mlp"), Case("default")


def reproduce(given: FlhbSettings) -> Results:
    with claim_study(given, "flhb") as settings:
        size = size_of(settings)
        if size.shrunk():
            logger.info("Shrunk from the paper's size: %s.", "; ".join(size.shrunk()))
        findings = measure(settings, size)
        write_report(settings.out, findings)
        results = {
            "size": asdict(size),
            "shrunk": size.shrunk(),
            "methods": headline(findings),
            "methods_are": HEADLINE_CAPTION,
            "choice_times_s": findings.choice_times_s,
            "runs": [case._asdict() | scores for case, scores in findings.runs.items()],
        }
        return write_results(settings.out, results)


def measure(settings: FlhbSettings, size: Size) -> Findings:
    seed, folder = settings.seed, settings.out / "data"
    runs = {case: run_of(case, size, seed, folder) for case in all_cases(size)}
    channels = _write_channels(size, seed, folder)
    longest_first = dict(sorted(runs.items(), key=lambda item: -effort(item[1])))
    outcomes = run_study(settings, longest_first, effort)

    def score(case: Case) -> Results:
        scores = score_run(outcomes[case], channels[case], seed)
        return {"folder": f"runs/{outcomes[case].folder.name}"} | scores

    logger.info("Scoring the models.")
    scores, started = {}, time.monotonic()
    with ThreadPoolExecutor(settings.workers or num_cores()) as pool:
        for case, scored in zip(longest_first, pool.map(score, longest_first), strict=True):
            scores[case] = scored
            left_s = (time.monotonic() - started) * (len(runs) / len(scores) - 1)
            logger.info("Scored %d/%d, at most %.0f s left.", len(scores), len(runs), left_s)
    timed = {str(case.method): outcomes[case].folder for case in _TIMED if outcomes[case].summary}
    return Findings(size, scores, choice_times_s(timed, channels[_TIMED[0]]))


def _write_channels(size: Size, seed: int, folder: Path) -> dict[Case, Dataset]:
    """Draw and write each file once, and return every case's channels."""
    files = {case: data_file(case, size, folder) for case in all_cases(size)}
    drawn: dict[Path, Dataset] = {}
    for case, file in files.items():
        if file not in drawn:
            drawn[file] = channels_of(case, size, seed)
            write_dataset(drawn[file], file)
    return {case: drawn[file] for case, file in files.items()}
