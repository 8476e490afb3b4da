"""The folder of a sweep: the settings that it remembers, and which subfolder holds which run."""

import functools
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import tomli_w

from fedbeam.data.reading.names import GIVEN_FOLDER
from fedbeam.errors import InputError, entries_of, require_path
from fedbeam.files import restrict_folder, write_whole
from fedbeam.locks import locked_folder
from fedbeam.run.folder import NOT_STORED
from fedbeam.settings.base import Settings
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import (
    AS_IN_VERSION_1,
    dump_settings,
    load_settings,
    predates_split_rule,
    read_toml,
    toml_values,
)

S = TypeVar("S", bound=Settings)
SWEEP_FILE = "sweep.toml"
_NOT_STORED = NOT_STORED | {"workers"}
_NOT_OF_THE_RESULT = {"out", "resume", "in_process", "cores", "report"}


def with_stored(settings: S, file: Path) -> S:
    """Return the settings, with those that were not given taken from `file`, if it exists."""
    if not file.is_file():
        return settings
    return settings.with_defaults(load_settings(type(settings), file, {"out": "."}).given())


def as_stored(settings: Settings) -> bytes:
    return dump_settings(settings, settings.model_fields_set - _NOT_STORED).encode()


@contextmanager
def claim(settings: Settings, file: Path) -> Iterator[None]:
    """Lock the folder of `file`, which is new, empty or has that file, and store the settings."""
    with locked_folder(file.parent):
        if not file.exists() and any(each.name != GIVEN_FOLDER for each in entries_of(file.parent)):
            raise InputError(f"{file.parent} is not empty. Choose another --out.")
        restrict_folder(file.parent)
        write_whole(file, as_stored(settings))
        yield


class PlacedRun(NamedTuple):
    """A run's folder, and the settings with which it begins or goes on there."""

    folder: Path
    settings: TrainSettings


def place_runs(runs: Sequence[TrainSettings], folder: Path) -> list[PlacedRun]:
    """Give each run a subfolder of `folder`: the one that holds it already, if any does.

    A subfolder is named by a hash of the run's settings and of its input files' content, so it
    stays the same when those files move.
    """
    names = _Names(runs, folder)
    stored = {}
    for file in folder.glob("*/run.toml"):
        with suppress(InputError):  # A damaged file fails its own run, and no other.
            stored[file.parent.name] = read_toml(file)
    # New runs are compared with the stored ones, so they must be tested on the same rows.
    is_of_version_1 = any(map(predates_split_rule, stored.values()))
    split = AS_IN_VERSION_1 if is_of_version_1 else {}

    @functools.cache
    def stored_paths(keys: tuple[str, ...]) -> list[dict[str, str]]:
        """Return each set of paths that some stored run has had for these settings."""
        found = {tuple(values.get(key, "") for key in keys) for values in stored.values()}
        return [dict(zip(keys, paths, strict=True)) for paths in found if all(paths)]

    placed = []
    for run in runs:
        name, keys = names.by_content(run), tuple(_inputs(run))
        if name not in stored:
            unsaid = {"plain_updates"} if run.plain_updates else set()  # All runs were plain then.
            of_version_1 = (names.by_path(run, paths, unsaid) for paths in stored_paths(keys))
            name = next((each for each in of_version_1 if each in stored), name)
        if name in stored:
            # A run refuses to resume with other settings, so tell it where its files are now.
            lacking = {} if predates_split_rule(stored[name]) else split
            values = lacking | stored[name] | toml_values(run, set(keys))
            if values != stored[name]:
                write_whole(folder / name / "run.toml", tomli_w.dumps(values).encode())
        run = TrainSettings.of(
            run.with_defaults(split), out=folder / name, resume=True, in_process=True, cores=1
        )
        placed.append(PlacedRun(folder / name, run))
    return placed


def _inputs(run: TrainSettings) -> dict[str, Path]:
    """Return the files and folders that a run reads, by the setting that names each."""
    given = run.given() | ({"model": run.own_model[0]} if run.own_model else {})
    keys = sorted(given.keys() - _NOT_OF_THE_RESULT)
    paths = {key: given[key].resolve() for key in keys if isinstance(given[key], Path)}
    # A setting such as `group_from` may name a column in place of a file.
    return {key: path for key, path in paths.items() if not key.endswith("_from") or path.is_file()}


class _Names:
    """Names the subfolders of a list of runs, reading each input file once."""

    def __init__(self, runs: Sequence[TrainSettings], folder: Path) -> None:
        paths = {path for run in runs for path in _inputs(run).values()}
        self._digests = {path: _digest(path, folder.resolve()) for path in paths}
        self._num_copies = Counter(self._digests.values())

    def by_content(self, run: TrainSettings) -> str:
        """Copies of one file keep their paths, since the files beside them may differ."""
        unique = [key for key, path in _inputs(run).items() if self._is_unique(path)]
        function = run.own_model[1] if run.own_model else ""
        return self.by_path(run, {key: function if key == "model" else "" for key in unique})

    def by_path(
        self, run: TrainSettings, paths: Mapping[str, str], unsaid: Set[str] = frozenset()
    ) -> str:
        """Hash the run with these paths in place of its own. Version 1 hashed the real ones."""
        values = toml_values(run, run.model_fields_set - _NOT_OF_THE_RESULT - unsaid) | dict(paths)
        contents = b"".join(self._digests[path] for path in _inputs(run).values())
        return hashlib.sha256(tomli_w.dumps(values).encode() + contents).hexdigest()[:16]

    def _is_unique(self, path: Path) -> bool:
        return self._num_copies[self._digests[path]] == 1


def _digest(path: Path, runs: Path) -> bytes:
    """Hash a file, or all the files in a folder but for the `runs` that are being written there."""
    digest, holds_runs = hashlib.sha256(), runs.is_relative_to(path)
    for file in sorted(path.rglob("*")) if require_path(path).is_dir() else [path]:
        if file.is_file() and not (holds_runs and file.resolve().is_relative_to(runs)):
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.digest()
