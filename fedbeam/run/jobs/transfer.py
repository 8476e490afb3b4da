"""Moves a finished run's folder from the server to its owner."""

import itertools
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedbeam.errors import FedbeamError, require_empty
from fedbeam.files import replacing
from fedbeam.run.folder import Summary, read_summary
from fedbeam.wire.v1 import jobs_pb2 as pb

_PIECE_BYTES = 1 << 20
# No part starts with a dot or a slash, so none leads out of the folder.
_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def pieces_of(run: Path) -> Iterator[pb.FetchJobResponse]:
    names = [path.relative_to(run).as_posix() for path in run.rglob("*") if path.is_file()]
    for name in sorted(filter(_PATH.fullmatch, names), key=lambda n: (n == "summary.json", n)):
        with (run / name).open("rb") as file:
            yield pb.FetchJobResponse(path=name, content=file.read(_PIECE_BYTES))
            while content := file.read(_PIECE_BYTES):
                yield pb.FetchJobResponse(path=name, content=content)


def receive_run(pieces: Iterable[pb.FetchJobResponse], out: Path) -> Summary:
    """Write the files into `out`, which holds nothing, and nothing again if that fails."""
    require_empty(out)
    try:
        for name, parts in itertools.groupby(pieces, key=lambda piece: piece.path):
            if not _PATH.fullmatch(name):
                raise FedbeamError(f"The server sent a file with the invalid name {name!r:.80}.")
            with replacing(out / name) as file:
                file.writelines(part.content for part in parts)
        if not (summary := read_summary(out)):
            raise FedbeamError("The server sent a run with no summary.json.")
    except BaseException:
        for entry in out.glob("*"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        raise
    return summary | {"out": str(out)}
