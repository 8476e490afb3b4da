"""Puts a caller's arrays into the run folder, so that the run can be resumed and repeated."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fedbeam.data.store import write_given
from fedbeam.settings.config import read_toml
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
        stored = read_toml(folder / "run.toml") if (folder / "run.toml").is_file() else {}
        referred_to = {Path(str(value)).name for value in stored.values()}
        for path in paths.values():
            with suppress(OSError):
                if path.name not in referred_to:
                    path.unlink()
                    path.parent.rmdir()
