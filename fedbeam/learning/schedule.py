"""Chooses who takes part in a round."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fedbeam.learning.cohort import Member
from fedbeam.seeds import stream


def line_up(
    schedule: str,
    members: Sequence[Member],
    wanted: int,
    seed: int,
    draw_key: tuple[int, ...],
    pace_s: Mapping[str, float],
) -> list[Member]:
    """Return the members in the order in which they get places.

    Args:
        draw_key: equal keys give equal draws.
        pace_s: measured seconds for one local step, by name.
    """
    if wanted >= sum(member.census.num_ues for member in members):
        return list(members)
    if schedule == "turns":
        start = (sum(draw_key) - 1) * wanted % len(members)
        return [*members[start:], *members[:start]]
    waits = stream(seed, "participants", members[0].name, *draw_key).exponential(size=len(members))
    if schedule == "speed":
        # A draw in proportion to speed. Always taking the fastest would leave the slow UEs' places
        # unlearned. Those not yet measured go first.
        waits *= [pace_s.get(member.name, 0.0) for member in members]
    return [members[index] for index in np.argsort(waits, kind="stable")]


def share_out(line: Sequence[Member], wanted: int) -> dict[str, int]:
    """Deal places one at a time, so that edges get equal shares as far as they have UEs."""
    most = max((member.census.num_ues for member in line), default=0)
    places = (
        member.name for turn in range(most) for member in line if member.census.num_ues > turn
    )
    return dict(Counter(itertools.islice(places, max(0, wanted))))
