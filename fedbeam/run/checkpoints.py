"""Checkpoints: `round-N.npz` files, each written whole, of which the last two are kept."""

import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from fedbeam.errors import FedbeamError
from fedbeam.files import replacing
from fedbeam.learning.engine import History, Progress
from fedbeam.learning.versions import Version

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """`log_bytes` is how much of `rounds.jsonl` belongs to it."""

    progress: Progress
    log_bytes: int
    data_sha256: str


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    format_version: Literal[1] = 1
    history: History
    log_bytes: int
    data_sha256: str


def save(folder: Path, checkpoint: Checkpoint) -> None:
    progress = checkpoint.progress
    record = _Record(
        history=progress.history, log_bytes=checkpoint.log_bytes, data_sha256=checkpoint.data_sha256
    )
    arrays: dict[str, Any] = {f"slot_{name}": slot for name, slot in progress.slots.items()}
    arrays["record"] = np.frombuffer(record.model_dump_json().encode(), dtype=np.uint8)
    path = folder / f"round-{progress.history.num_rounds:010d}.npz"
    with replacing(path) as file:
        np.savez(file, parameters=progress.version.parameters, goal=progress.goal, **arrays)
    kept = [other for other in stored(folder) if other <= path][:2]
    for other in set(folder.iterdir()) - set(kept):
        if "round-" in other.name:  # Also what a crash left half written.
            other.unlink()


def load_latest(folder: Path) -> Checkpoint | None:
    """Return the newest checkpoint that is whole, or None if there never was one."""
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


def _load(path: Path) -> Checkpoint:
    with zipfile.ZipFile(path) as archive:
        if member := archive.testzip():
            raise ValueError(f"{member} fails its checksum")
    with np.load(path) as arrays:
        record = _Record.model_validate_json(arrays["record"].tobytes())
        slots = {name[5:]: arrays[name] for name in arrays if name.startswith("slot_")}
        progress = Progress(
            Version.whole(arrays["parameters"]), arrays["goal"], slots, record.history
        )
    return Checkpoint(progress, record.log_bytes, record.data_sha256)
