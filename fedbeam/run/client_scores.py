"""Writes the scores of each client to `members.jsonl`. A run's other files hold only their sums."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedbeam.files import write_error, write_whole
from fedbeam.learning.metrics import Metrics
from fedbeam.run.folder import CLIENT_SCORES
from fedbeam.tasks.beams import BAND_MARK, POINT_MARK

# Each logged round is this many times the one before, so 100,000 rounds take about 100 lines.
_GROWTH = 1.1


class ClientScoreLog:
    """Logs each client's validation score. On resuming, it drops the lines after `num_rounds`."""

    def __init__(self, folder: Path, num_rounds: int, metric: str) -> None:
        self._path, self._metric, self._last_round = folder / CLIENT_SCORES, metric, 0
        kept = []
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            for text in self._path.read_bytes().splitlines():
                if "validation" in (line := json.loads(text)) and line["round"] <= num_rounds:
                    kept.append(text + b"\n")
                    self._last_round = line["round"]
        if self._path.exists():
            write_whole(self._path, b"".join(kept))

    def add_validation(self, number: int, clients: Mapping[str, Metrics], is_last: bool) -> None:
        if clients and (is_last or number >= _GROWTH * self._last_round):
            values = {name: clients[name].value(self._metric) for name in sorted(clients)}
            rounded = {name: round(value, 4) for name, value in values.items() if value is not None}
            _append(self._path, round=number, validation=rounded)
            self._last_round = number


def add_test_scores(folder: Path, clients: Mapping[str, Metrics], are_edges: bool) -> None:
    """Log each client's means by method, without SNRs and curves. The last such line counts."""
    test = {
        name: {m: scores.means(m) for m in scores.sums if not {BAND_MARK, POINT_MARK} & set(m)}
        for name, scores in clients.items()
        if scores.sums
    }
    _append(folder / CLIENT_SCORES, test=test, are_edges=are_edges)


def _append(path: Path, **line: Any) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": 1} | line) + "\n")
    except OSError as error:
        raise write_error(path, error) from None
