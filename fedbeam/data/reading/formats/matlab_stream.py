"""The bytes of one variable of a MATLAB level 5 file, read forward and inflated on the way."""

import io
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fedbeam.data.reading.variable import (
    ALWAYS_ALLOWED_BYTES,
    MAX_EXPANSION,
    read_exactly,
)
from fedbeam.errors import InputError

_MAX_LABEL_BYTES = 1 << 20
_COMPRESSED = 15


class _Inflater(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._zlib = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        plain = b""
        while not plain and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._file.read(1 << 16)
            plain = self._zlib.decompress(packed, len(buffer))
            if not packed:
                break
        buffer[: len(plain)] = plain
        return len(plain)


@dataclass
class Element:
    """Reads forward through the top-level variable at `start`, compressed or not."""

    path: Path
    start: int
    stream: IO[bytes]
    offset: int = 0
    num_peeks: int = 0

    def __post_init__(self) -> None:
        self.stream.seek(self.start)
        kind, length = struct.unpack("<II", read_exactly(self.stream, 8))
        self._max_offset = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * length)
        if kind == _COMPRESSED:
            self.stream = io.BufferedReader(_Inflater(self.stream))
        else:
            self.stream.seek(self.start)

    def read(self, num_bytes: int) -> bytes:
        self.offset += num_bytes
        return read_exactly(self.stream, num_bytes)

    def skip_to(self, offset: int) -> None:
        if offset > self._max_offset:
            raise InputError(f"{self.path} expands past {MAX_EXPANSION} times its size, the limit.")
        while self.offset < offset:
            self.read(min(offset - self.offset, 1 << 20))

    def tag(self) -> tuple[int, int]:
        """Return the next item's type and length. Up to 4 bytes share 8 with a short tag."""
        self.skip_to(self.offset + -self.offset % 8)
        kind, length = struct.unpack("<HH", self.read(4))
        return kind, length or struct.unpack("<I", self.read(4))[0]

    def label(self) -> bytes:
        if (length := self.tag()[1]) > _MAX_LABEL_BYTES:
            raise ValueError(f"a variable's header declares {length:,} bytes")
        return self.read(length)
