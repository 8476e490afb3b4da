"""Versions of a model, and the encoded changes that lead from one to the next.

Server and members apply the same decoded change, so their copies stay equal to the bit, which a
checksum confirms. The root's changes form one line. An edge's changes branch off it for an epoch.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import xxhash

from fedbeam.learning.codecs import Codec
from fedbeam.ndarrays import FloatArray

# Past this many changes, the whole model is quicker to apply, even if it is larger.
_MAX_TRAIL = 64


class Held(NamedTuple):
    """The checksums of a member's model, and of the root's version that it branched from."""

    checksum: int = 0
    base: int = 0


@dataclass(frozen=True)
class Route:
    """How a member gets to the version with `checksum`.

    It starts from `whole` if that is given, or else from its base, or its present model.
    """

    checksum: int
    whole: FloatArray | None = None
    from_base: bool = False
    root_changes: Sequence[bytes] = ()
    edge_changes: Sequence[bytes] = ()


@dataclass(frozen=True, eq=False)
class Version:
    """`trail` has the latest changes, each with the checksum before it. An edge's has a `base`."""

    parameters: FloatArray
    checksum: int
    trail: tuple[tuple[int, bytes], ...] = ()
    base: "Version | None" = None

    @classmethod
    def whole(cls, parameters: FloatArray) -> Self:
        return cls(parameters, xxhash.xxh3_64_intdigest(parameters.data))

    def route_from(self, held: Held) -> tuple[Route | None, Held]:
        """Return the shortest way here, if any is needed, and what the member then holds."""
        if held.checksum == self.checksum:
            return None, held
        if self.base and (onward := self._changes_since(held.checksum)) is not None:
            return Route(self.checksum, edge_changes=onward), Held(self.checksum, held.base)
        base = self.base or self
        if (branch := self._changes_since(base.checksum)) is None:
            base, branch = self, ()
        line = None if base.base else base._changes_since(held.base)
        whole = base.parameters if line is None else None
        route = Route(self.checksum, whole, held.base != held.checksum, line or (), branch)
        return route, Held(self.checksum, base.checksum)

    def _changes_since(self, checksum: int) -> tuple[bytes, ...] | None:
        if checksum == self.checksum:
            return ()
        for start in reversed(range(len(self.trail))):
            if self.trail[start][0] == checksum:
                return tuple(change for _, change in self.trail[start:])
        return None


class Downlink:
    """Makes and follows changes. With no codec, every version is sent whole.

    With `from_zero`, a change holds the weights themselves, and takes the old ones' place.
    """

    def __init__(self, codec: Codec | None, from_zero: bool = False) -> None:
        self._codec, self._from_zero = codec, from_zero
        self._known: weakref.WeakValueDictionary[tuple[int, bool], Version]
        self._known = weakref.WeakValueDictionary()

    def towards(self, version: Version, goal: FloatArray, at_edge: bool) -> Version:
        """Return the version that one encoded change brings closest to `goal`."""
        if self._codec is None:
            return Version.whole(goal)
        change = self._codec.encode(goal - self._origin(version), None)
        return self._changed(version, change, at_edge)

    def follow(self, held: Version | None, route: Route) -> Version | None:
        """Return where the route leads, or None if that is not the version that it names."""
        key = route.checksum, bool(route.edge_changes)
        if known := self._known.get(key):  # Another UE of this process has done the work.
            return known
        version = held if route.whole is None else Version.whole(route.whole)
        if version and route.from_base:
            version = version.base or version
        for at_edge, changes in ((False, route.root_changes), (True, route.edge_changes)):
            for change in changes:
                version = version and self._changed(version, change, at_edge)
        if version is None or version.checksum != route.checksum:
            return None
        self._known[key] = version
        return version

    def _origin(self, version: Version) -> FloatArray | float:
        return 0.0 if self._from_zero else version.parameters

    def _changed(self, version: Version, change: bytes, at_edge: bool) -> Version:
        if self._codec is None:
            raise ValueError("this run sends whole models, not changes")
        self._codec.check(change)
        parameters = self._codec.decode(change) + self._origin(version)
        base = (version.base or version) if at_edge else None
        earlier = () if at_edge and version.base is None else version.trail
        longest = max(1, min(_MAX_TRAIL, parameters.nbytes // len(change)))
        trail = (*earlier, (version.checksum, change))[-longest:]
        return Version(parameters, Version.whole(parameters).checksum, trail, base)
