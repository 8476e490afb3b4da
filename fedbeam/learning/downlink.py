"""Versions of the model, and the encoded changes that lead from one version to the next.

A server and its clients apply the same decoded change, so their copies stay equal to the bit,
which a checksum confirms. The root's changes form one line of versions. For the length of an
epoch, an edge's changes branch off from one of these, which is called their base.
"""

import functools
import hashlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import xxhash

from fedbeam.learning.codecs import Codec
from fedbeam.ndarrays import FloatArray

# Past this many changes, the whole model is quicker to apply, even if it is larger.
_MAX_CHANGES = 64


class HeldVersion(NamedTuple):
    """The checksums of the model that a client holds, and of its base."""

    checksum: int = 0
    base: int = 0


@dataclass(frozen=True)
class Delta:
    """What brings a client's model to the version with `checksum`.

    The client starts from `whole` if that is given, or else from its base or its present model,
    and then applies the changes in order.
    """

    checksum: int
    whole: FloatArray | None = None
    from_base: bool = False
    root_changes: Sequence[bytes] = ()
    edge_changes: Sequence[bytes] = ()


@dataclass(frozen=True, eq=False)
class ModelVersion:
    """The model's parameters at one moment.

    Attributes:
        recent_changes: the latest changes that led here, each with the checksum before it.
        base: the root's version that this one branched from, if it is an edge's.
    """

    parameters: FloatArray
    checksum: int
    recent_changes: tuple[tuple[int, bytes], ...] = ()
    base: "ModelVersion | None" = None

    @classmethod
    def whole(cls, parameters: FloatArray) -> Self:
        return cls(parameters, xxhash.xxh3_64_intdigest(parameters.data))

    @functools.cached_property
    def sha256(self) -> bytes:
        """Unlike the checksum, this tells the model from one that was crafted to pass for it."""
        return hashlib.sha256(self.parameters.data).digest()

    def delta_from(self, held: HeldVersion) -> tuple[Delta | None, HeldVersion]:
        """Return the smallest delta to this version, if one is needed, and what is then held."""
        if held.checksum == self.checksum:
            return None, held
        if self.base and (onward := self._changes_since(held.checksum)) is not None:
            return Delta(self.checksum, edge_changes=onward), HeldVersion(self.checksum, held.base)
        base = self.base or self
        if (branch := self._changes_since(base.checksum)) is None:
            base, branch = self, ()
        line = None if base.base else base._changes_since(held.base)
        whole = base.parameters if line is None else None
        delta = Delta(self.checksum, whole, held.base != held.checksum, line or (), branch)
        return delta, HeldVersion(self.checksum, base.checksum)

    def _changes_since(self, checksum: int) -> tuple[bytes, ...] | None:
        if checksum == self.checksum:
            return ()
        for start in reversed(range(len(self.recent_changes))):
            if self.recent_changes[start][0] == checksum:
                return tuple(change for _, change in self.recent_changes[start:])
        return None


class Downlink:
    """Encodes the model's changes at a server, and applies them at a client.

    With no codec, every version is sent whole. With `sends_weights`, a change holds the weights
    themselves, and takes the place of the old ones.
    """

    def __init__(self, codec: Codec | None, sends_weights: bool = False) -> None:
        self._codec, self._sends_weights = codec, sends_weights
        self._known: weakref.WeakValueDictionary[tuple[int, bool], ModelVersion]
        self._known = weakref.WeakValueDictionary()

    def towards(self, version: ModelVersion, weights: FloatArray, at_edge: bool) -> ModelVersion:
        """Return the version that one encoded change brings closest to `weights`."""
        if self._codec is None:
            return ModelVersion.whole(weights)
        change = self._codec.encode(weights - self._origin(version), None)
        return self._changed(version, change, at_edge)

    def apply(self, held: ModelVersion | None, delta: Delta) -> ModelVersion | None:
        """Return the version that a delta leads to, or None if it has the wrong checksum."""
        key = delta.checksum, bool(delta.edge_changes)
        if known := self._known.get(key):  # Another UE of this process has done the work.
            return known
        version = held if delta.whole is None else ModelVersion.whole(delta.whole)
        if version and delta.from_base:
            version = version.base or version
        for at_edge, changes in ((False, delta.root_changes), (True, delta.edge_changes)):
            for change in changes:
                version = version and self._changed(version, change, at_edge)
        if version is None or version.checksum != delta.checksum:
            return None
        self._known[key] = version
        return version

    def _origin(self, version: ModelVersion) -> FloatArray | float:
        return 0.0 if self._sends_weights else version.parameters

    def _changed(self, version: ModelVersion, change: bytes, at_edge: bool) -> ModelVersion:
        if self._codec is None:
            raise ValueError("this run sends whole models, not changes")
        self._codec.check(change)
        parameters = self._codec.decode(change) + self._origin(version)
        base = (version.base or version) if at_edge else None
        earlier = () if at_edge and version.base is None else version.recent_changes
        longest = max(1, min(_MAX_CHANGES, parameters.nbytes // len(change)))
        recent = (*earlier, (version.checksum, change))[-longest:]
        return ModelVersion(parameters, ModelVersion.whole(parameters).checksum, recent, base)
