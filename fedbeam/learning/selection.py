"""Client selection: who trains in a round."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class ClientInfo(NamedTuple):
    """What a strategy knows of a client: a UE, or an edge that stands for several.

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


def in_turn(clients: Sequence[ClientInfo], count: int, turns_so_far: int) -> list[ClientInfo]:
    """Rank the clients so that every UE trains once before any trains again.

    An edge comes with as many UEs as are due, and goes round them by this same rule.
    """
    ues = list(_each_ue(clients))
    start = turns_so_far % len(ues)
    ues = ues[start:] + ues[:start]
    due = [client._replace(num_ues=share) for client, share in Counter(ues[:count]).items()]
    return due + [client for client in ues[count:] if not client.is_edge]


def assign(ranking: Sequence[ClientInfo], count: int, spares: int = 0) -> dict[str, int]:
    """Return how many UEs each client should have train, `count` in all, by the client's name.

    Edges get equal shares as far as they have UEs. Up to `spares` more UEs are added, but no
    edges, since each edge asks its own spares.
    """
    shares = Counter(client.name for client in itertools.islice(_each_ue(ranking), count))
    others = (client.name for client in ranking if not client.is_edge and client.name not in shares)
    return dict(shares) | dict.fromkeys(itertools.islice(others, spares), 1)


def _each_ue(clients: Sequence[ClientInfo]) -> Iterator[ClientInfo]:
    """Yield each client once for each of its UEs, taking the clients in rotation."""
    for index in range(max((client.num_ues for client in clients), default=0)):
        yield from (client for client in clients if client.num_ues > index)
