"""Writes files so that only their owner can read them, and no crash leaves half of one.

Most of what fedbeam stores holds rows, positions or keys, so private is the default.
"""

import os
import re
import stat
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fedbeam.errors import InputError, TransientError

# The files of a run folder that are read from outside `fedbeam.run` too.
SETTINGS_FILE = "run.toml"
BUNDLE_FILE = "model.bundle"
ROUNDS_FILE = "rounds.jsonl"
MODEL_FILE = "model.onnx"
SUMMARY_FILE = "summary.json"
SITES_FOLDER = "sites"

_REPLACE_WAIT_S = 5.0
_FORBIDDEN_ON_WINDOWS = re.compile(r'[\x00-\x1f<>:"/\\|?*]|[ .]\Z')
_WINDOWS_DEVICE = re.compile(r"(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|\Z)", re.I)


def portable_name(text: str) -> str:
    """Return a file name that every system allows, changed from `text` as little as that takes."""
    name = _FORBIDDEN_ON_WINDOWS.sub("_", text)
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name


def can_name_files(names: Collection[str]) -> bool:
    """Return whether this system can give each name a file of its own.

    Windows and macOS take names for the same if they differ only in case.
    """
    if sys.platform == "linux":
        return True
    are_allowed = sys.platform != "win32" or all(portable_name(name) == name for name in names)
    return are_allowed and len({name.casefold() for name in names}) == len(set(names))


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner can enter. One that exists keeps its mode."""
    if not path.parent.exists() and path.parent != path:
        make_private_folder(path.parent)
    path.mkdir(0o700, exist_ok=True)


def restrict_folder(path: Path) -> None:
    """Shut other users out of a folder that holds nothing but fedbeam's files, if it is ours."""
    if sys.platform == "win32":  # It has access lists in place of modes, and those are left alone.
        return
    with suppress(OSError):  # Some file systems have no modes.
        status = path.stat()
        # The sticky bit marks a folder that all users share, such as an empty /tmp.
        if status.st_uid == os.geteuid() and not status.st_mode & stat.S_ISVTX:
            path.chmod(stat.S_IMODE(status.st_mode) & ~0o077)


@contextmanager
def replacing(path: Path, sync: bool = True, private: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and, with `sync`, on disk.

    Without `private`, as for a file that is made to be passed on, the umask decides who reads it.
    """
    for name in path.relative_to(path.anchor).parts:
        if name != ".." and not can_name_files([name]):
            raise InputError(f"{path} cannot be written: Windows forbids the name '{name}'.")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    mode = 0o600 if private else 0o666
    try:
        if private:
            make_private_folder(path.parent)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        _replace(partial, path)
        if sync:
            _sync_folder(path.parent)
    except OSError as error:
        raise write_error(path, error) from None
    finally:
        if partial.exists():
            partial.unlink()


def write_error(path: Path, cause: OSError) -> TransientError:
    return TransientError(f"{path} cannot be written: {cause.strerror or cause}.")


def write_whole(path: Path, content: bytes, private: bool = True) -> None:
    with replacing(path, private=private) as file:
        file.write(content)


def pack_files(paths: Iterable[Path], folder: Path) -> dict[str, bytes]:
    """Return the content of files by their place in `folder`, for another machine."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()
    }


def unpack_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        write_whole(folder / name, content)


def _replace(source: Path, target: Path) -> None:
    """Windows replaces no file that is open, as it is while a reader or a virus scanner has it."""
    give_up_at = time.monotonic() + _REPLACE_WAIT_S
    while sys.platform == "win32" and time.monotonic() < give_up_at:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.02)
    source.replace(target)


def _sync_folder(folder: Path) -> None:
    if sys.platform == "win32":  # It cannot open a folder as a file.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
