"""Puts a caller's arrays into the run folder, so that the run can be resumed and repeated."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.errors import InputError
from fedbeam.files import write_whole
from fedbeam.run.folder import ARRAYS


@contextmanager
def as_files(arrays: Mapping[str, object], folder: Path) -> Iterator[dict[str, Path]]:
    """Yield a file for each setting. Those that no run has come to refer to are removed after.

    A file is named after its content, so resuming with other arrays is refused like any change.
    """
    paths: dict[str, Path] = {}
    try:
        for key, value in arrays.items():
            content, suffix = _encoded(key, value)
            name = f"{key}-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
            write_whole(paths.setdefault(key, folder / ARRAYS / name), content)
        yield paths
    except InputError as error:  # The caller has never seen these files.
        message = str(error)
        for key, path in paths.items():
            message = message.replace(str(path), f"the given {key}")
        error.args = (message,)
        raise
    finally:
        stored = folder / "run.toml"
        referred_to = stored.read_text(encoding="utf-8") if stored.is_file() else ""
        for path in paths.values():
            with suppress(OSError):
                if path.name not in referred_to:
                    path.unlink()
                    path.parent.rmdir()


def _encoded(key: str, value: Any) -> tuple[bytes, str]:
    file = io.BytesIO()
    try:
        if isinstance(value, Mapping):
            named: dict[str, Any] = {name: _plain(array) for name, array in value.items()}
            np.savez(file, **named)
        else:
            np.save(file, _plain(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{key} should be a path, an array or arrays by name: {error}") from None
    return file.getvalue(), ".npz" if isinstance(value, Mapping) else ".npy"


def _plain(value: Any) -> Any:
    if (array := np.asarray(value)).dtype.hasobject:
        raise TypeError(f"this {type(value).__name__} holds neither numbers nor text")
    return array
