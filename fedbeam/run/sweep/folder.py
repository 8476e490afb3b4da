"""The folder of many runs, which remembers the settings that they were made from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from fedbeam.errors import InputError
from fedbeam.files import restrict_folder, write_whole
from fedbeam.run.folder import NOT_STORED, lock_folder
from fedbeam.settings.base import Settings
from fedbeam.settings.config import dump_settings, load_settings

S = TypeVar("S", bound=Settings)
_NOT_STORED = NOT_STORED | {"workers"}


def with_stored(settings: S, file: Path) -> S:
    """Take what is not given from `file`, if it exists."""
    if not file.is_file():
        return settings
    return settings.with_defaults(load_settings(type(settings), file, {"out": "."}).given())


def as_stored(settings: Settings) -> bytes:
    return dump_settings(settings, settings.model_fields_set - _NOT_STORED).encode()


@contextmanager
def claim(settings: Settings, file: Path) -> Iterator[None]:
    """Lock the folder of `file`, which is new, empty or has that file, and store the settings."""
    lock = lock_folder(file.parent)
    try:
        if not file.exists() and any(file.parent.iterdir()):
            raise InputError(f"{file.parent} is not empty. Choose another --out.")
        restrict_folder(file.parent)
        write_whole(file, as_stored(settings))
        yield
    finally:
        os.close(lock)
