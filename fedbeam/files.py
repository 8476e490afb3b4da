"""Writes files so that a crash or a full disk never leaves half of one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fedbeam.errors import FedbeamError


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and, with `sync`, on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
        if sync:
            _sync_folder(path.parent)
    except OSError as error:
        raise FedbeamError(f"{path} cannot be written: {error.strerror or error}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def pack_files(paths: Iterable[Path], folder: Path) -> dict[str, bytes]:
    """Return the content of files by their place in `folder`, for another machine."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


def unpack_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        write_whole(folder / name, content)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
