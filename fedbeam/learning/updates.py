"""The updates of a round as a server sees them: their clipping, their weights and their sum."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fedbeam.learning.codecs import Codec
from fedbeam.ndarrays import BoolArray, FloatArray
from fedbeam.settings.commands import RunSettings

# Late in training one hard batch can give a norm far above that round's median, so the usual norm
# forgets the larger early ones only slowly.
_NORM_MEMORY = 0.999
# How fast the usual norm may grow on the word of a single UE.
_LONE_GROWTH = 1.1
# The first local step of the built-in models has a norm of 0.02 to 1.5.
_PLAUSIBLE_STEP = 0.15
_PLAUSIBLE_EDGE = 3.0
_TOO_MANY_ROWS = "It claims more rows than --max-rows-ratio allows."
_TOO_HEAVY = "Its rows would give one UE more of the weight than --max-share allows."
_TOO_LONG = "Its gradient was longer than --max-norm-ratio allows."


@dataclass(eq=False, kw_only=True)
class ClientUpdate:
    """One client's update: its model moved by −`step_length` × `gradient`.

    Attributes:
        num_rows: the training rows behind it, after clipping.
        step_length: the local rate times the number of local steps.
        loss: of the model that the client was sent, on its first batch.
        staleness: how many rounds old that model is; above 0 only in asynchronous rounds.
        scale: below 1 if clipping has shortened the gradient.
        places: if given, the gradient counts as 0 everywhere else.
    """

    name: str
    num_rows: float
    step_length: float
    loss: float
    payload: bytes
    codec: Codec
    staleness: int = 0
    is_edge: bool = False
    scale: float = 1.0
    places: BoolArray | None = None
    keeps_decoded: bool = True
    _decoded: FloatArray | None = field(default=None, init=False)

    @property
    def gradient(self) -> FloatArray:
        """The mean gradient of its local steps, float32 [num_parameters], after clipping."""
        return self.unclipped() * np.float32(self.scale)

    def unclipped(self) -> FloatArray:
        if self._decoded is not None:
            return self._decoded
        decoded = np.asarray(self.codec.decode(self.payload), dtype=np.float32)
        if self.places is not None:
            decoded = decoded * self.places
        self._decoded = decoded if self.keeps_decoded else None
        return decoded


class Claim(NamedTuple):
    """The training rows that a contributor has announced for its UEs."""

    num_rows: float
    num_ues: int
    is_edge: bool = False
    is_site: bool = False

    def has_several_contributors(self, team_size: int | None) -> bool:
        """Whether it is an edge with two teams or plain UEs, which it can compare by itself."""
        return self.is_edge and self.num_ues >= 2 * (team_size or 1)


@dataclass(frozen=True)
class Aggregate:
    """A round's updates in one.

    Attributes:
        change: what averaging would subtract from the model.
        step_length: the weighted mean of the updates' step lengths.
        loss: their median, which one faulty UE cannot move.
        clipped: which bound has cut each of the updates that were clipped, by name.
    """

    change: FloatArray
    step_length: float
    num_rows: int
    loss: float
    clipped: dict[str, str]


def averaging_weights(updates: Sequence[ClientUpdate]) -> FloatArray:
    """Return each update's share of the rows × its step length ÷ √(1 + staleness)."""
    rows = np.array([update.num_rows for update in updates], dtype=np.float64)
    lengths = [update.step_length * (1 + update.staleness) ** -0.5 for update in updates]
    return np.asarray(rows / rows.sum() * lengths)


def weighted_sum(
    updates: Sequence[ClientUpdate], weights: Sequence[float] | FloatArray
) -> FloatArray:
    """Return Σ weight × gradient, without holding all the gradients in memory."""
    total = np.zeros(updates[0].codec.num_values, dtype=np.float32)
    for update, weight in zip(updates, weights, strict=True):
        total += np.float32(weight * update.scale) * update.unclipped()
    return total


class Aggregator:
    """Clips the UEs' updates, so that no single faulty UE can wreck the model, and combines them.

    Edges have clipped their own UEs. Running statistics, at the places `statistics`, change on a
    scale of their own. So they are clipped apart from the rest, and are always averaged.

    Attributes:
        usual_norms: of the gradients and of the statistics: the largest typical norm of past
            rounds, fading slowly. They are 0 at the start.
    """

    def __init__(
        self,
        settings: RunSettings,
        statistics: BoolArray | None = None,
        usual_norms: list[float] | None = None,
    ) -> None:
        self._settings, self._statistics = settings, statistics
        self.usual_norms = usual_norms or [0.0, 0.0]

    @np.errstate(all="ignore")  # A run that diverges overflows here, and is reported later.
    def aggregate(
        self,
        updates: Sequence[ClientUpdate],
        claims: Mapping[str, Claim],
        combine: Callable[[Sequence[ClientUpdate]], FloatArray],
    ) -> Aggregate:
        """`claims` are those of all connected contributors. `combine` is the strategy's."""
        clipped = self._clip_rows(updates, claims)
        weights = averaging_weights(updates)
        if self._statistics is None:
            clipped |= self._clip_norms(updates, 0)
            change = combine(updates)
        else:
            trained = [replace(update, places=~self._statistics) for update in updates]
            running = [replace(update, places=self._statistics) for update in updates]
            clipped |= self._clip_norms(trained, 0) | self._clip_norms(running, 1)
            change = np.where(self._statistics, weighted_sum(running, weights), combine(trained))
        num_rows = int(sum(update.num_rows for update in updates))
        loss = statistics.median_low(update.loss for update in updates)
        return Aggregate(change, float(weights.sum()), num_rows, loss, clipped)

    def _clip_rows(
        self, updates: Sequence[ClientUpdate], claims: Mapping[str, Claim]
    ) -> dict[str, str]:
        """A UE that claims no rows says nothing about how many the others may have."""
        clipped, claims = {}, {name: each for name, each in claims.items() if each.num_rows > 0}
        rows = [each.num_rows for each in claims.values() if not each.is_edge]
        most = self._settings.max_rows_ratio * statistics.median_low(rows or [math.inf])
        believed = {
            n: c.num_rows if c.is_edge else min(c.num_rows, most) for n, c in claims.items()
        }
        all_rows, all_ues = sum(believed.values()), sum(each.num_ues for each in claims.values())
        for update in updates:
            if update.num_rows > most and not update.is_edge:
                update.num_rows, clipped[update.name] = most, _TOO_MANY_ROWS
            own = claims.get(update.name, Claim(0, 0))
            if own.has_several_contributors(self._settings.team_size):
                continue  # It has weighed them against each other.
            others = Claim(all_rows - believed.get(update.name, 0), all_ues - own.num_ues)
            own = Claim(update.num_rows, own.num_ues or 1, own.is_edge, own.is_site)
            if (fair := _fair_rows(own, others, self._settings.max_share)) < update.num_rows:
                update.num_rows, clipped[update.name] = fair, _TOO_HEAVY
        return clipped

    def _clip_norms(self, updates: Sequence[ClientUpdate], part: int) -> dict[str, str]:
        norms = {update: _norm(update.unclipped()) for update in updates if not update.is_edge}
        typical = self._typical_norm(sorted(norms.values()), self.usual_norms[part])
        if math.isfinite(typical):
            self.usual_norms[part] = max(typical, _NORM_MEMORY * self.usual_norms[part])
        most = self._settings.max_norm_ratio * self.usual_norms[part] or math.inf
        too_long = [update for update, norm in norms.items() if norm > most]
        for update in too_long:
            # Not just to the bound: ten times an honest gradient would still outweigh the rest.
            update.scale = typical / norms[update]
        return {update.name: _TOO_LONG for update in too_long}

    def _typical_norm(self, norms: list[float], usual: float) -> float:
        """Return the norm of an honest gradient of this round, if at most one UE is faulty.

        That is the lower median. But one UE cannot be outvoted, and neither can one of two that
        are far apart. Then the usual norm decides or, in the first round, a plausible one.
        """
        ratio = self._settings.max_norm_ratio
        expected = usual or _PLAUSIBLE_STEP / self._settings.local_rate
        match norms:
            case [shorter, longer] if longer > ratio * shorter and shorter * longer < expected**2:
                trusted = longer  # It is the nearer of the two to what is expected.
            case [only]:
                trusted = only
            case _:
                return statistics.median_low(norms or [0.0])
        return min(trusted, _LONE_GROWTH * usual) if usual else max(trusted, expected)


def _fair_rows(own: Claim, others: Claim, max_share: float) -> float:
    """Return what a claim may count for, if no UE is to have over `max_share` of all the weight.

    Of a team only the sum is known, so all its rows beyond the usual ones are taken to be one
    member's. A team may always count as so many average UEs, and a single UE as two.

    A faulty UE with even that share would wreck the model. So the further a claim is over the
    bound, the less it is believed, down to where that UE counts as an average one. Edges differ
    in size by nature, so they are just held to the bound, unless one that is no site is far over.
    """
    if others.num_ues < 1:
        return own.num_rows
    usual = others.num_rows / others.num_ues
    largest_part = 1 - (own.num_ues - 1) * usual / own.num_rows
    if largest_part <= max_share:
        return own.num_rows
    bound = others.num_rows * max_share / (largest_part - max_share)
    bound = max(bound, max(2, own.num_ues) * usual)
    if own.is_site or own.num_rows <= bound * (_PLAUSIBLE_EDGE if own.is_edge else 1):
        return min(own.num_rows, bound)
    return max(bound**2 / own.num_rows, usual / largest_part)


def _norm(gradient: FloatArray) -> float:
    return math.sqrt(gradient @ gradient)
