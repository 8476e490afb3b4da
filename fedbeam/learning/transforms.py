"""The UE's side of a federated algorithm: what it does to its gradients before it sends them."""

import copy
import functools
import logging
import urllib.parse
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from fedbeam.files import replacing
from fedbeam.learning.state import State, pack_state, unpack_state
from fedbeam.ndarrays import FloatArray
from fedbeam.plugins import Plugin

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 2
# The server's last two checkpoints, and one that it may not have lived to write.
_NUM_SAVED = 3


@dataclass(frozen=True)
class Turn:
    """One UE's part in one round.

    Attributes:
        round_key: (round,), or (round, edge round) under an edge, with rounds counted from 1.
        parameters: the model that the server has sent, float32 [num_parameters].
        broadcast: the vector of the strategy's `broadcast`, if it has one.
        rng: depends only on the run's seed, the UE and the round, so the server can predict it.
    """

    round_key: tuple[int, ...]
    local_steps: int
    parameters: FloatArray
    broadcast: FloatArray | None
    rng: np.random.Generator

    @functools.cached_property
    def private_rng(self) -> np.random.Generator:
        """A generator that the operating system seeds. A run that uses it does not repeat."""
        return np.random.default_rng()


class UpdateTransform(Plugin):
    """Changes a UE's gradients. A subclass overrides any of its methods.

    Each UE makes its own, with no arguments. Whatever it assigns to `self` is saved with the
    server's checkpoints, and is rolled back when the server has not used an update.
    """

    kind = "transform"
    built_in: ClassVar[dict[str, type]] = {}

    def correct(self, gradient: FloatArray, parameters: FloatArray, turn: Turn) -> FloatArray:
        """Return the direction of one local step, given the gradient at the local model."""
        return gradient

    def transform(self, update: FloatArray, turn: Turn) -> FloatArray:
        """Return what to encode, given the mean direction of the local steps."""
        return update

    def sent(self, decoded: FloatArray, turn: Turn) -> None:
        """Take note of the update as the server will decode it."""


class Proximal(UpdateTransform):
    """FedProx's pull towards the server's model: the gradient of μ/2·‖θ − θ[t]‖²."""

    options: ClassVar = {"mu": 0.01}

    def correct(self, gradient: FloatArray, parameters: FloatArray, turn: Turn) -> FloatArray:
        return gradient + self.options["mu"] * (parameters - turn.parameters)


class ControlVariates(UpdateTransform):
    """SCAFFOLD's correction g − cᵢ + c, with this UE's variate cᵢ and the server's c."""

    variate: FloatArray | float = 0.0

    def correct(self, gradient: FloatArray, parameters: FloatArray, turn: Turn) -> FloatArray:
        return gradient - self.variate + (0 if turn.broadcast is None else turn.broadcast)

    def sent(self, decoded: FloatArray, turn: Turn) -> None:
        self.variate = self.variate + decoded - (0 if turn.broadcast is None else turn.broadcast)


class ErrorFeedback(UpdateTransform):
    """Adds what the codec left out of the last update to the next one.

    That remainder fades with each round, not with each turn: a UE that is rarely selected must
    not push towards a model that is long gone.
    """

    fading = 0.9
    remainder: FloatArray | None = None
    round_number = 0

    def transform(self, update: FloatArray, turn: Turn) -> FloatArray:
        if self.remainder is not None:
            age = max(1, turn.round_key[0] - self.round_number)
            update = update + self.fading**age * self.remainder
        self.remainder, self.round_number = update, turn.round_key[0]
        return update

    def sent(self, decoded: FloatArray, turn: Turn) -> None:
        left = self.remainder - decoded  # type: ignore[operator]
        self.remainder = left if np.isfinite(left).all() else None


UpdateTransform.built_in.update(proximal=Proximal, control_variates=ControlVariates)


class _Snapshot(NamedTuple):
    """The state of each of a UE's transforms after one round; at the start, the key is empty."""

    round_key: tuple[int, ...]
    states: list[State]


class TransformHistory:
    """Earlier states of a UE's transforms, so that the UE can follow its server back in time.

    A resumed server repeats the rounds since its checkpoint, and a server drops a late update.
    The states that belong to checkpoints are also kept in `folder`, if there is one. `run` tells
    this run's file from one that another run has left.
    """

    def __init__(
        self, transforms: Sequence[UpdateTransform], name: str, folder: Path | None, run: str
    ) -> None:
        self._transforms, self._run = transforms, run
        self._path = folder and folder / f"{urllib.parse.quote(name, safe='')}.remainder.npz"
        self._latest_key: tuple[int, ...] = ()
        self._first = self._previous = self._snapshot()
        # Each is the state before the UE's latest update at a checkpoint, and the state after it.
        self._saved = self._load(self._path) if self._path and self._path.exists() else []
        if self._saved:
            self._restore(*self._saved[-1])

    def begin(self, round_key: tuple[int, ...], unused_since: tuple[int, ...] = ()) -> None:
        """Go back to before this round, and to before any updates that the server did not use."""
        if self._previous.round_key >= round_key:
            self._saved = [pair for pair in self._saved if pair[1].round_key < round_key]
            self._restore(*(self._saved[-1] if self._saved else (self._first, self._first)))
        undone = [key for key in (round_key, unused_since) if key > self._previous.round_key]
        if undone and min(undone) <= self._latest_key:
            self._saved = [pair for pair in self._saved if pair[1].round_key < min(undone)]
            self._restore(self._previous, self._previous)
        self._previous, self._latest_key = self._snapshot(), round_key

    def save(self) -> None:
        """Remember the present state, for the checkpoint that the server is about to write."""
        if self._latest_key == (self._saved[-1][1].round_key if self._saved else ()):
            return
        self._saved = [*self._saved, (self._previous, self._snapshot())][-_NUM_SAVED:]
        if self._path:
            packed = pack_state([[tuple(each) for each in pair] for pair in self._saved])
            # Unsynced: a state that is lost to a power cut only makes the run differ a little.
            with replacing(self._path, sync=False) as file:
                saved = np.frombuffer(packed, dtype=np.uint8)
                np.savez(file, format_version=_FORMAT_VERSION, run=self._run, saved=saved)

    def _snapshot(self) -> _Snapshot:
        return _Snapshot(self._latest_key, copy.deepcopy([vars(each) for each in self._transforms]))

    def _restore(self, previous: _Snapshot, latest: _Snapshot) -> None:
        self._previous, self._latest_key = previous, latest.round_key
        for transform, state in zip(self._transforms, latest.states, strict=True):
            transform.__dict__ = copy.deepcopy(state)

    def _load(self, path: Path) -> list[tuple[_Snapshot, _Snapshot]]:
        try:
            with np.load(path) as stored:
                if stored["run"] != self._run:
                    return []
                if stored["format_version"] == _FORMAT_VERSION:
                    pairs = unpack_state(stored["saved"].tobytes())
                    return [(_Snapshot(*before), _Snapshot(*after)) for before, after in pairs]
                # Version 1 holds the remainders of error feedback, the only transform it knew.
                keys = [tuple(map(int, key.split())) for key in stored["round_keys"]]
                snapshots = [
                    _Snapshot(key, [{"remainder": values, "round_number": key[0]}])
                    for key, values in zip(keys, stored["values"], strict=True)
                ]
                return [(each, each) for each in snapshots]
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
            logger.warning("%s is damaged; going on without this UE's earlier state.", path)
            return []
