"""Keeps `rounds.jsonl` and the checkpoints of a run in step."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Self

from fedbeam.errors import FedbeamError, TransientError
from fedbeam.learning.engine import Progress, Round
from fedbeam.run import checkpoints
from fedbeam.run.checkpoints import Checkpoint
from fedbeam.run.folder import RunFolder

_CHECKPOINT_EVERY_S = 1.0


class Journal:
    """On the way out it saves the last whole round, whatever has ended the run.

    But if UEs have state of their own, `keep` must have them save it before each checkpoint, and
    in the middle of a round it is too late for that: the last checkpoint then stands.
    """

    def __init__(
        self, folder: RunFolder, start: Checkpoint, keep: Callable[[], None] | None
    ) -> None:
        self._folder, self._keep = folder, keep
        self._saved = self._latest = start
        self._saved_at = -_CHECKPOINT_EVERY_S

    @property
    def progress(self) -> Progress:
        return self._latest.progress

    def __enter__(self) -> Self:
        self._log = self._folder.log.open("ab", buffering=0)
        self._trim()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A second failure, most likely of the same full disk, must not hide the first.
        with self._log, suppress(*([FedbeamError, OSError] if kind else [])):
            self._trim()  # A signal or a full disk may have cut into `add`.
            if not (kind and self._keep):
                self._save()

    def add(self, finished: Round) -> dict[str, Any]:
        """Log a round, and return its line."""
        line = _line(finished)
        encoded = json.dumps(line).encode() + b"\n"
        try:
            while encoded:
                encoded = encoded[self._log.write(encoded) :]
        except OSError as error:
            raise TransientError(
                f"{self._folder.log} cannot be written: {error.strerror}."
            ) from None
        self._latest = Checkpoint(finished.progress, self._log.tell(), self._latest.data_sha256)
        # Save now if waiting for one more such round would be too late.
        if time.monotonic() + finished.report.round_s >= self._saved_at + _CHECKPOINT_EVERY_S:
            self._save()
        return line

    def _trim(self) -> None:
        self._log.truncate(min(self._latest.log_bytes, self._log.tell()))
        self._log.seek(0, os.SEEK_END)

    def _save(self) -> None:
        if self._latest is not self._saved:
            if self._keep:
                self._keep()
            os.fsync(self._log.fileno())
            checkpoints.save(self._folder.checkpoints, self._latest)
            self._saved, self._saved_at = self._latest, time.monotonic()


def _line(finished: Round) -> dict[str, Any]:
    report = finished.report
    return {
        "round": finished.progress.history.num_rounds,
        "loss": finished.loss,
        "seconds": report.round_s,
        **vars(report.hyperparameters),
        "costs": asdict(report.costs),
        "uplink_bytes": report.uplink_bytes,
        "downlink_bytes": report.downlink_bytes,
        "connected": report.num_connected,
        "late": report.num_late,
        "rejected": report.num_rejected,
        "validation": finished.scores.means() if finished.scores else None,
    }
