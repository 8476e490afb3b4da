"""Puts a caller's arrays into the run folder, so that the run can be resumed and repeated."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fedbeam.data.store import write_given
from fedbeam.settings.data import ReadSettings


@contextmanager
def as_files(
    arrays: Mapping[str, object], folder: Path, settings: ReadSettings
) -> Iterator[dict[str, Path]]:
    """Yield a file for each setting. Those that no run has come to refer to are removed after."""
    paths: dict[str, Path] = {}
    try:
        for key, value in arrays.items():
            paths[key] = write_given(key, value, folder, settings)
        yield paths
    finally:
        stored = {}
        with suppress(FileNotFoundError):
            stored = tomllib.loads((folder / "run.toml").read_text(encoding="utf-8"))
        referred_to = {Path(str(value)).name for value in stored.values()}
        for path in paths.values():
            with suppress(OSError):
                if path.name not in referred_to:
                    path.unlink()
                    path.parent.rmdir()
