"""A transport to simulated UEs that are spread over the actors of a Ray cluster."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import ray
from ray.exceptions import RayError, RayTaskError
from threadpoolctl import threadpool_limits

from fedbeam import plugins
from fedbeam.data.dataset import Dataset
from fedbeam.errors import FedbeamError
from fedbeam.files import pack_files, unpack_files
from fedbeam.simulation.groups import simulated_ues
from fedbeam.simulation.local import (
    Answer,
    LocalTransport,
    Messages,
    exchange_in_shares,
)
from fedbeam.simulation.ray_cluster import worker_slots
from fedbeam.wire.transport import Event, UesLostError

# Once one actor is up, the others get this long; the cluster may be busy with other work.
_START_S = 30.0


class Shard:
    """A Ray actor that holds some UEs of each server. They save their state on its node."""

    def __init__(self, device: str | None, own_plugins: Sequence[type[plugins.Plugin]]) -> None:
        threadpool_limits(1)
        for plugin in own_plugins:
            plugins.register(plugin)
        self._device, self._folder = device, tempfile.TemporaryDirectory(prefix="fedbeam-")
        self._state = Path(self._folder.name)
        self._servers: dict[int, LocalTransport] = {}

    def restore(self, files: Mapping[str, bytes]) -> None:
        unpack_files(files, self._state)

    def open(self, server: int, ues: Mapping[str, Dataset]) -> list[Event]:
        self._servers[server] = simulated_ues(ues, self._state, self._device)
        return self._servers[server].receive(0)

    def deliver(self, server: int, messages: Messages) -> tuple[list[Answer], dict[str, bytes]]:
        """Return the answers, and the files that the UEs have written for a checkpoint."""
        before = {path: path.stat().st_ino for path in self._state.iterdir()}
        answers = self._servers[server].exchange(messages)
        written = [p for p in self._state.iterdir() if p.stat().st_ino != before.get(p)]
        return answers, pack_files(written, self._state)

    def close(self) -> None:
        self._folder.cleanup()


class Shards:
    """Starts a `Shard` for each core or GPU, and keeps their UEs' state in the folder `state`."""

    def __init__(self, num_ues: int, state: Path, device: str | None) -> None:
        count, resources = worker_slots(device)
        actor: Any = ray.remote(Shard)
        actor = actor.options(scheduling_strategy="SPREAD", **resources)
        self._actors = [
            actor.remote(device, plugins.registered()) for _ in range(min(count, num_ues))
        ]
        self._state, self._num_servers = state, 0

    def __enter__(self) -> Self:
        kept = ray.put(pack_files(self._state.glob("*"), self._state))
        starting = {actor.restore.remote(kept): actor for actor in self._actors}
        ray.wait(list(starting))
        ready, late = ray.wait(list(starting), num_returns=len(starting), timeout=_START_S)
        for call in late:
            ray.kill(starting[call])
        self._actors = [starting[call] for call in ready]
        _results(ready)
        return self

    def __exit__(self, *_: object) -> None:
        closing = [actor.close.remote() for actor in self._actors]
        ray.wait(closing, num_returns=len(closing), timeout=2)
        for actor in self._actors:
            ray.kill(actor)

    def create_ues(self, ues: Mapping[str, Dataset]) -> "RayTransport":
        self._num_servers += 1
        return RayTransport(self._actors[: len(ues)], self._num_servers, ues, self._state)


class RayTransport(LocalTransport):
    """A transport to the UEs of one server on n actors. Link i is link i // n of actor i % n.

    An exchange waits for every actor, so no UE is ever late.
    """

    def __init__(
        self, actors: Sequence[Any], server: int, ues: Mapping[str, Dataset], state: Path
    ) -> None:
        super().__init__([])
        self._actors, self._server, self._state = actors, server, state
        shares = [dict([*ues.items()][at :: len(actors)]) for at in range(len(actors))]
        calls = [a.open.remote(server, share) for a, share in zip(actors, shares, strict=True)]
        hellos, count = _results(calls), len(actors)
        self._events = [replace(hellos[n % count][n // count], link=n) for n in range(len(ues))]
        self._share_of = [link % count for link in range(len(ues))]

    def exchange(self, messages: Messages) -> list[Answer]:
        return exchange_in_shares(messages, self._share_of, self._exchange_at_once)

    def _exchange_at_once(self, shares: list[Messages]) -> list[list[Answer]]:
        calls = [
            actor.deliver.remote(self._server, [(link // len(shares), m) for link, m in share])
            for actor, share in zip(self._actors, shares, strict=True)
        ]
        results = _results(calls)
        for _, files in results:
            unpack_files(files, self._state)
        return [answers for answers, _ in results]


def _results(calls: list[Any]) -> list[Any]:
    try:
        return list(ray.get(calls))
    except RayTaskError as error:
        cause = error.cause
        raise cause if isinstance(cause, FedbeamError) else error from None
    except RayError as error:
        raise UesLostError(f"Ray has lost some of the UEs ({type(error).__name__}).") from None
