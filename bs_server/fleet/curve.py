"""Reads a run's curve from its `rounds.jsonl`, in a time that does not grow with the run."""

import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fedbeam.wire.v1.fleet_pb2 import CurvePoint

_NUM_PLACES = 200
# At each place, so many rounds are searched for one with a validation score.
_ROUNDS_SEARCHED = 50
_TAIL_BYTES = 1 << 13


def read_curve(log: Path, metric: str) -> list[CurvePoint]:
    """Return the rounds at evenly spread places of the log, and the last few."""
    lines: set[bytes] = set()
    with suppress(OSError), log.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        for offset in range(0, size, size // _NUM_PLACES + 1):
            lines.update(_lines_at(file, offset))
        file.seek(max(0, size - _TAIL_BYTES))
        lines.update(file.read(_TAIL_BYTES).splitlines())
    points = {}
    for line in lines:
        with suppress(ValueError, KeyError, TypeError):  # The first and the last may be cut.
            logged = json.loads(line)
            loss, score = logged["loss"], (logged["validation"] or {}).get(metric)
            loss = loss if loss is not None and math.isfinite(loss) else None
            points[logged["round"]] = CurvePoint(round=logged["round"], loss=loss, score=score)
    return [points[number] for number in sorted(points)]


def _lines_at(file: BinaryIO, offset: int) -> list[bytes]:
    """Return the first whole line after an offset, and the first with a validation score."""
    if file.seek(offset):
        file.readline()
    lines = [file.readline() for _ in range(_ROUNDS_SEARCHED)]
    return lines[:1] + [line for line in lines if b'"validation": {' in line][:1]
