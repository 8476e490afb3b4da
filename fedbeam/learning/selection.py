"""Client selection: who trains in a round."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np


class ClientInfo(NamedTuple):
    """What a strategy knows of a client: a UE, a team of UEs, or an edge.

    Attributes:
        num_ues: 1 for a UE.
        num_rows: its training rows.
        step_s: the measured seconds for one local step, transfers included; 0 until it has trained.
    """

    name: str
    num_ues: int = 1
    num_rows: int = 0
    is_edge: bool = False
    step_s: float = 0.0


_Turn = tuple[ClientInfo, int]
"""A client, and the number of its UEs that train together."""


def at_random(
    clients: Sequence[ClientInfo], rng: np.random.Generator, by_speed: bool = False
) -> list[ClientInfo]:
    """Rank the clients at random: with equal chances, or with chances in proportion to speed.

    Always taking the fastest would leave the slow UEs' areas unlearned. By speed, clients that
    have not been measured yet go first.
    """
    waits = rng.exponential(size=len(clients))
    if by_speed:
        waits *= [client.step_s for client in clients]
    return [clients[index] for index in np.argsort(waits, kind="stable")]


def in_turn(
    clients: Sequence[ClientInfo], num_turns: int, turns_so_far: int, team_size: int = 1
) -> list[ClientInfo]:
    """Rank the clients so that every UE, or every team, has one turn before any has another.

    An edge comes with as many UEs as are due, and goes round them by this same rule.
    """
    turns = list(_each_turn(clients, team_size))
    start = turns_so_far % len(turns)
    turns = turns[start:] + turns[:start]
    due = [client._replace(num_ues=share) for client, share in _shares(turns[:num_turns]).items()]
    return due + [client for client, _ in turns[num_turns:] if not client.is_edge]


def assign(
    ranking: Sequence[ClientInfo], count: int, spares: int = 0, team_size: int = 1
) -> dict[str, int]:
    """Return how many UEs each client should have train, by name: `count`, in whole teams.

    Edges get equal shares as far as they have UEs. `spares` more UEs are added, but no edges,
    since each edge asks its own spares.
    """
    shares = _shares(_first(_each_turn(ranking, team_size), count))
    others = ((each, each.num_ues) for each in ranking if not each.is_edge and each not in shares)
    return {client.name: share for client, share in [*shares.items(), *_first(others, spares)]}


def _each_turn(clients: Sequence[ClientInfo], team_size: int) -> Iterator[_Turn]:
    """Yield each UE or team, and each edge once for each of its own, in rotation."""
    counts = [
        min(each.num_ues, max(1, each.num_ues // team_size) if each.is_edge else 1)
        for each in clients
    ]
    for index in range(max(counts, default=0)):
        for client, count in zip(clients, counts, strict=True):
            if index < count:
                yield client, team_size if index + 1 < count else client.num_ues - index * team_size


def _first(turns: Iterable[_Turn], num_ues: int) -> Iterator[_Turn]:
    for turn in turns:
        if num_ues <= 0:
            return
        yield turn
        num_ues -= turn[1]


def _shares(turns: Iterable[_Turn]) -> Counter[ClientInfo]:
    shares = Counter[ClientInfo]()
    for client, num_ues in turns:
        shares[client] += num_ues
    return shares
