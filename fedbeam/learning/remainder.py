"""Error feedback: what a sparse update left out is added to the UE's next one."""

import logging
import urllib.parse
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedbeam.files import replacing
from fedbeam.learning.codecs import Codec
from fedbeam.ndarrays import FloatArray

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# By the round, not by the turn: a rarely chosen UE must not push towards a model long gone.
_FADING = 0.9
# The server's last two checkpoints, and one that it may not have lived to write.
_NUM_KEPT = 3


@dataclass(frozen=True)
class _State:
    round_key: tuple[int, ...]
    values: FloatArray


class Remainder:
    """Also keeps the states that belong to the server's checkpoints, in `folder` if there is one.

    When a resumed server repeats a round, the UE goes back to its last state from before it.
    `run` tells this run's file from one that another run has left.
    """

    def __init__(self, name: str, folder: Path | None, run: str) -> None:
        self._path = folder and folder / f"{urllib.parse.quote(name, safe='')}.remainder.npz"
        self._run = run
        self._kept = self._load(self._path) if self._path and self._path.exists() else []
        self._latest = self._kept[-1] if self._kept else None

    def encode(self, gradient: FloatArray, round_key: tuple[int, ...], codec: Codec) -> bytes:
        if self._latest and self._latest.round_key >= round_key:
            self._kept = [state for state in self._kept if state.round_key < round_key]
            self._latest = self._kept[-1] if self._kept else None
        if self._latest:
            age = max(1, round_key[0] - self._latest.round_key[0])
            gradient = gradient + _FADING**age * self._latest.values
        payload = codec.encode(gradient, None)
        left = gradient - codec.decode(payload)
        self._latest = _State(round_key, left) if np.isfinite(left).all() else None
        return payload

    def keep(self) -> None:
        """Remember the present state, for the checkpoint that the server is about to write."""
        if self._latest is None or (self._kept and self._kept[-1] is self._latest):
            return
        self._kept = [*self._kept, self._latest][-_NUM_KEPT:]
        if self._path:
            # Unsynced: a remainder lost to a power cut costs exactness, and nothing else.
            with replacing(self._path, sync=False) as file:
                np.savez(
                    file,
                    format_version=FORMAT_VERSION,
                    run=self._run,
                    round_keys=[" ".join(map(str, state.round_key)) for state in self._kept],
                    values=[state.values for state in self._kept],
                )

    def _load(self, path: Path) -> list[_State]:
        try:
            with np.load(path) as stored:
                if stored["run"] != self._run:
                    return []
                keys = [tuple(map(int, key.split())) for key in stored["round_keys"]]
                return list(map(_State, keys, stored["values"]))
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
            logger.warning("%s is damaged; going on with no remainder.", path)
            return []
