"""Saves and loads a run's checkpoints, and keeps `rounds.jsonl` in step with them.

A checkpoint is a `round-N.npz` file that is written atomically. The last two are kept.
"""

import json
import logging
import os
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fedbeam.errors import FedbeamError
from fedbeam.federation.clients import Clock
from fedbeam.federation.round import FinishedRound, History, Progress
from fedbeam.files import replacing, write_error
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.state import pack_state, unpack_state
from fedbeam.run.folder import RunFolder

logger = logging.getLogger(__name__)

_CHECKPOINT_EVERY_S = 1.0


@dataclass(frozen=True)
class Checkpoint:
    """A run's progress, how much of `rounds.jsonl` belongs to it, and a hash of its data."""

    progress: Progress
    log_bytes: int
    data_sha256: str


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    format_version: Literal[1, 2] = 2
    history: History
    log_bytes: int
    data_sha256: str


def save(folder: Path, checkpoint: Checkpoint, previous: Checkpoint) -> None:
    """Write a checkpoint, and delete all others but `previous`, which is known to be intact."""
    progress = checkpoint.progress
    record = _Record(
        history=progress.history, log_bytes=checkpoint.log_bytes, data_sha256=checkpoint.data_sha256
    )
    with replacing(_path(folder, checkpoint)) as file:
        np.savez(
            file,
            parameters=progress.version.parameters,
            goal=progress.master_weights,
            state=np.frombuffer(pack_state(progress.server_state), dtype=np.uint8),
            record=np.frombuffer(record.model_dump_json().encode(), dtype=np.uint8),
        )
    for other in set(folder.iterdir()) - {_path(folder, checkpoint), _path(folder, previous)}:
        if "round-" in other.name:  # This includes files that a crash has left half written.
            with suppress(PermissionError):  # On Windows, one that is open goes the next time.
                other.unlink()


def load_latest(folder: Path) -> Checkpoint | None:
    """Return the newest checkpoint that is intact, or None if there never was one."""
    paths = stored(folder)
    for path in paths:
        try:
            return _load(path)
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError) as error:
            logger.warning("%s is damaged (%s).", path, str(error).partition("\n")[0])
    if paths:
        raise FedbeamError(f"Every checkpoint in {folder} is damaged, so the run cannot go on.")
    return None


def stored(folder: Path) -> list[Path]:
    """Return the checkpoints' paths, newest first."""
    return sorted(folder.glob("round-*.npz"), reverse=True)


def _path(folder: Path, checkpoint: Checkpoint) -> Path:
    return folder / f"round-{checkpoint.progress.history.num_rounds:010d}.npz"


def _load(path: Path) -> Checkpoint:
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")
    with np.load(path) as arrays:
        record = _Record.model_validate_json(arrays["record"].tobytes())
        if record.format_version == 1:  # Its only state is that of the server's optimizer.
            slots = {name[5:]: arrays[name] for name in arrays if name.startswith("slot_")}
            state = {"strategy": {"slots": slots}}
        else:
            state = unpack_state(arrays["state"].tobytes())
        version = ModelVersion.whole(arrays["parameters"])
        progress = Progress(version, arrays["goal"], state, record.history)
    return Checkpoint(progress, record.log_bytes, record.data_sha256)


class RoundLog:
    """Appends each round to `rounds.jsonl`, and writes a checkpoint about once a second.

    Leaving the `with` block saves the last finished round, even after an error. UEs that keep state
    are asked by `save_clients` to save it before each checkpoint. An error may have interrupted
    them in the middle of a round, so such a run keeps its previous checkpoint instead.
    """

    def __init__(
        self,
        folder: RunFolder,
        start: Checkpoint,
        save_clients: Callable[[], None] | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        self._folder, self._save_clients, self._clock = folder, save_clients, clock
        self._saved = self._latest = start
        self._save_at = clock()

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
            self._trim()  # A signal or a full disk may have interrupted `add`.
            if not (kind and self._save_clients):
                self._save()

    def add(self, finished: FinishedRound) -> dict[str, Any]:
        """Log a round, and return its line."""
        line = _line(finished)
        encoded = json.dumps(line).encode() + b"\n"
        try:
            while encoded:
                encoded = encoded[self._log.write(encoded) :]
        except OSError as error:
            raise write_error(self._folder.log, error) from None
        self._latest = replace(self._latest, progress=finished.progress, log_bytes=self._log.tell())
        # Save now if another round of this length would end after the next save is due.
        if self._clock() + finished.report.round_s >= self._save_at:
            self._save()
        return line

    def _trim(self) -> None:
        self._log.truncate(min(self._latest.log_bytes, self._log.tell()))
        self._log.seek(0, os.SEEK_END)

    def _save(self) -> None:
        if self._latest is not self._saved:
            if self._save_clients:
                self._save_clients()
            os.fsync(self._log.fileno())
            save(self._folder.checkpoints, self._latest, previous=self._saved)
            self._saved, self._save_at = self._latest, self._clock() + _CHECKPOINT_EVERY_S


def _line(finished: FinishedRound) -> dict[str, Any]:
    report = finished.report
    return {
        "round": finished.progress.history.num_rounds,
        "loss": finished.loss,
        "seconds": report.round_s,
        **report.hyperparameters.given(),
        "costs": asdict(report.costs),
        "uplink_bytes": report.uplink_bytes,
        "downlink_bytes": report.downlink_bytes,
        "connected": report.num_connected,
        "late": report.num_late,
        "rejected": report.num_rejected,
        "validation": finished.validation.means() if finished.validation else None,
    }
