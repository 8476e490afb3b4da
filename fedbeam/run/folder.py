"""The run folder: its files, and the rules for claiming and resuming it."""

import itertools
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.reading.names import GIVEN_FOLDER
from fedbeam.data.seen_rows import INHERITED_FILE
from fedbeam.errors import InputError, NotInstalledError, entries_of
from fedbeam.files import (
    BUNDLE_FILE,
    MODEL_FILE,
    ROUNDS_FILE,
    SETTINGS_FILE,
    SUMMARY_FILE,
    make_private_folder,
    replacing,
    restrict_folder,
    write_whole,
)
from fedbeam.locks import locked_folder
from fedbeam.ndarrays import Array
from fedbeam.settings.base import flag
from fedbeam.settings.commands import RunSettings, ServerSettings, TrainSettings
from fedbeam.settings.config import dump_settings, load_settings, stored_keys

logger = logging.getLogger(__name__)

Summary = dict[str, Any]
S = TypeVar("S", bound=RunSettings)

REPORT = "report.html"
LOSS_MAP = "loss_map.npz"
CLIENT_SCORES = "members.jsonl"
CHECKPOINTS = "checkpoints"
SNAPSHOTS = "snapshots"
NOT_STORED = {"out", "resume", "ray", "cores"}
# Only these may change when a run resumes. They say where it is served, and how long it waits.
FREE_ON_RESUME = NOT_STORED | {
    *("in_process", "listen", "metrics", "certs", "name", "optimizer", "optimizer_timeout_s"),
    *("quorum", "min_deadline_s", "patience_s", "report", "plugins", "admins"),
}
_COMMANDS: dict[str, type[RunSettings]] = {"train": TrainSettings, "server": ServerSettings}


@dataclass(frozen=True)
class RunFolder:
    """The files of one run. A child that inherits the descriptor `lock` shares its lock."""

    path: Path
    lock: int | None = None

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def checkpoints(self) -> Path:
        return self.path / CHECKPOINTS

    @property
    def ue_states(self) -> Path:
        """Where the UEs that `train` starts keep their state, such as their error feedback."""
        return self.path / "ues"

    @property
    def bundle(self) -> Path:
        return self.path / BUNDLE_FILE

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def log(self) -> Path:
        return self.path / ROUNDS_FILE

    def snapshot(self, num_rounds: int) -> Path:
        return self.path / SNAPSHOTS / f"{num_rounds}.onnx"

    @property
    def is_laid_out(self) -> bool:
        return self.bundle.exists()

    def lay_out(self, settings: RunSettings, bundle: Bundle) -> None:
        """Store all the settings, defaults included, and then the bundle that the run trains."""
        self.write_settings(settings)
        write_whole(self.bundle, bundle.to_bytes())

    def write_settings(self, settings: RunSettings, only_given: bool = False) -> None:
        keys = settings.model_fields_set if only_given else set(type(settings).model_fields)
        write_whole(self.path / SETTINGS_FILE, dump_settings(settings, keys - NOT_STORED).encode())

    def write_arrays(self, arrays: Mapping[str, Array]) -> None:
        for stem, array in arrays.items():
            with replacing(self.path / f"{stem}.npy") as file:
                np.save(file, array)

    def write_summary(self, summary: Summary) -> None:
        text = json.dumps(summary, indent=2, allow_nan=False) + "\n"
        (self.path / REPORT).unlink(missing_ok=True)  # An older report says "unfinished".
        write_whole(self.path / SUMMARY_FILE, text.encode())

    def finished_summary(self) -> Summary | None:
        """Return the summary, which is written last of all, if the run is over."""
        if summary := read_summary(self.path):
            logger.info("The run in %s is already finished.", self.path)
        return summary


def read_summary(path: Path) -> Summary | None:
    with suppress(FileNotFoundError, ValueError):
        summary: Summary = json.loads((path / SUMMARY_FILE).read_bytes())
        return summary
    return None


def read_rounds(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, (path / ROUNDS_FILE).read_bytes().splitlines()))


@contextmanager
def claim_folder(settings: RunSettings) -> Iterator[RunFolder]:
    """Lock a folder that is new, empty or, with `resume`, an earlier run's."""
    with given_or_fresh(settings.out) as path, locked_folder(path) as lock:
        folder = RunFolder(path, lock)
        is_new = _check_usable(path, settings.resume)
        restrict_folder(path)
        if is_new:
            folder.write_settings(settings, only_given=True)
        try:
            yield folder
        except (InputError, NotInstalledError):
            # If no round is finished, let the corrected command use the folder.
            if is_new and not (folder.log.exists() and folder.log.stat().st_size):
                for file in (
                    folder.log,
                    folder.bundle,
                    path / INHERITED_FILE,
                    path / SETTINGS_FILE,
                ):
                    file.unlink(missing_ok=True)
            raise


@contextmanager
def given_or_fresh(out: Path | None) -> Iterator[Path]:
    """Yield `out`, or else a new folder under runs/. Remove a new folder if it stays empty."""
    is_new, path = not (out and os.path.lexists(out)), out or fresh_path()
    try:
        yield path
    finally:
        if is_new:
            with suppress(OSError):
                path.rmdir()


def _check_usable(path: Path, resume: bool) -> bool:
    """Refuse a folder that holds anything but a run to resume. Return whether it is empty."""
    if (path / SETTINGS_FILE).exists():
        if not resume:
            raise InputError(f"{path} already holds a run. Choose another --out, or add --resume.")
        return False
    if any(entry.suffix != ".partial" and entry.name != GIVEN_FOLDER for entry in entries_of(path)):
        raise InputError(f"{path} is not empty. Choose another --out.")
    if resume:
        logger.info("%s holds no run yet; starting one.", path)
    return True


def fresh_path(parent: str = "runs") -> Path:
    stem = time.strftime("%Y%m%d-%H%M%S")
    make_private_folder(Path(parent))
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (path := Path(parent, stem if number == 1 else f"{stem}-{number}")).mkdir(0o700)
            break
    return path


def with_stored_settings(settings: S) -> S:
    """With `resume`, fill in the stored settings, and refuse a given one that would change them."""
    if not (settings.resume and settings.out and (settings.out / SETTINGS_FILE).is_file()):
        return settings
    _check_command(settings, settings.out)
    stored = load_settings(type(settings), settings.out / SETTINGS_FILE, {})
    # `--axes` may have become necessary. It can do no harm: checkpoints hold a hash of the rows.
    free = FREE_ON_RESUME | ({"axes"} if isinstance(settings, TrainSettings) else set())
    for key, value in sorted(settings.given().items()):
        was = getattr(stored, key)
        is_same = was == (value.resolve() if isinstance(value, Path) else value)
        if not is_same and key not in free:
            raise InputError(
                f"Cannot resume: {settings.out} was run with {_typed(key, was)}, "
                f"not {_typed(key, value)}. To train on from a finished run's model, give that "
                "folder as the --init of a new run."
            )
    kept = [file for file in stored.plugins if file.exists()]
    for file in kept:
        if file.stat().st_mtime > (settings.out / SETTINGS_FILE).stat().st_mtime:
            logger.warning("%s has changed since this run began.", file)
    files = list(dict.fromkeys([*kept, *settings.plugins]))
    return settings.of(settings.with_defaults(stored.given()), plugins=files)


def _check_command(settings: RunSettings, out: Path) -> None:
    foreign = stored_keys(out / SETTINGS_FILE) - type(settings).model_fields.keys()
    for command, kind in _COMMANDS.items():
        if foreign & kind.model_fields.keys():
            advice = f"use `fedbeam {command} --resume`"
            raise InputError(f"{out} holds another command's run: {advice}.")


def _typed(key: str, value: object) -> str:
    """Return a setting as it would be typed."""
    if value is None or value is False or value == ():
        return f"no {flag(key)}"
    if value is True:
        return flag(key)
    return f"{flag(key)} {','.join(map(str, value)) if isinstance(value, tuple) else value}"
