"""Waits for the members without which a server cannot begin."""

import time
from dataclasses import replace

from fedbeam.data.dataset import DataShape
from fedbeam.learning.cohort import census
from fedbeam.learning.exchange import POLL_S
from fedbeam.learning.waiting import Vigil
from fedbeam.wire.cohort import WireCohort
from fedbeam.wire.limits import REJOIN_S


def await_hellos(cohort: WireCohort, count: int, patience_s: float | None) -> DataShape:
    """Wait until so many have said hello, and return what their data is like."""
    roster = cohort.roster
    vigil = Vigil(patience_s, lambda: f"UEs: {len(roster.by_name)} joined so far")
    cohort.poll(0)
    while roster.shape is None or len(roster.by_name) < count:
        vigil.keep()
        cohort.poll(POLL_S)
    has_direction = all(peer.shape.has_direction for peer in roster.by_name.values())
    return replace(roster.shape, has_direction=has_direction)


def await_ready(
    cohort: WireCohort,
    num_ues: int,
    num_edges: int,
    patience_s: float | None,
    or_at_least: int | None = None,
) -> None:
    """Wait until so many UEs, here or at edges, have loaded the bundle.

    With `or_at_least`, that many will do once the others have had time to dial again.
    """
    settle_at = time.monotonic() + REJOIN_S

    def is_enough() -> bool:
        present, edges = census(cohort).num_ues, sum(m.is_edge for m in cohort.members())
        may_settle = or_at_least is not None and present >= or_at_least
        return (present >= num_ues and edges >= num_edges) or (
            may_settle and time.monotonic() > settle_at
        )

    vigil = Vigil(patience_s, lambda: f"UEs: {census(cohort).num_ues} of {num_ues} are ready")
    cohort.poll(0)
    while not is_enough():
        vigil.keep()
        cohort.poll(POLL_S)
