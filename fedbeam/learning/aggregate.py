"""Averages updates so that no single faulty UE can wreck the model."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedbeam.learning.cohort import Member, Request
from fedbeam.learning.model import Model
from fedbeam.learning.work import Update
from fedbeam.ndarrays import BoolArray, FloatArray
from fedbeam.settings.rounds import RoundSettings
from fedbeam.tuning.costs import EdgeWork, UeWork

# Late in training one hard batch can give a norm far above that round's median, so the usual norm
# forgets the larger early ones only slowly.
_NORM_MEMORY = 0.999
_LONE_GROWTH = 1.1


@dataclass(frozen=True)
class Contribution:
    """An accepted update. `discount` is below 1 for one that was computed on an older model."""

    name: str
    update: Update
    took_s: float
    discount: float = 1.0

    @classmethod
    def of(cls, request: Request, discount: float = 1.0) -> Self:
        if not isinstance(request.answer, Update):
            raise TypeError(f"{request.name} answered with {request.answer!r}, not an update")
        return cls(request.name, request.answer, request.took_s, discount)

    @property
    def work(self) -> UeWork | EdgeWork:
        """What the cost model needs. Whatever time was not spent computing counts as transfer."""
        update = self.update
        transfer_s = max(0.0, self.took_s - update.compute_s)
        if update.edge:
            return EdgeWork(self.name, update.edge.costs, len(update.payload), transfer_s)
        return UeWork(
            self.name, update.num_samples, len(update.payload), update.compute_s, transfer_s
        )


@dataclass(frozen=True)
class Average:
    """`change` is the row-weighted mean of step length × gradient: what averaging subtracts."""

    change: FloatArray
    step_length: float
    num_rows: int
    num_bounded: int
    contributions: Sequence[Contribution]

    @property
    def loss(self) -> float:
        """The median, which one faulty UE cannot move."""
        return statistics.median_low(c.update.loss for c in self.contributions)

    def ue_work(self) -> list[UeWork]:
        return [work for c in self.contributions if isinstance(work := c.work, UeWork)]

    def edge_work(self) -> list[EdgeWork]:
        return [work for c in self.contributions if isinstance(work := c.work, EdgeWork)]


class Averager:
    """Bounds each UE's norm and rows by the median UE's. Edges have bounded their own UEs."""

    def __init__(self, model: Model, settings: RoundSettings) -> None:
        self._model, self._settings = model, settings
        # Running statistics change on a scale of their own, so they have a bound of their own.
        mask = model.statistics
        self._parts: list[slice | BoolArray] = [slice(None)] if mask is None else [~mask, mask]
        self._usual_norms = [0.0] * len(self._parts)

    @np.errstate(all="ignore")  # A diverging run overflows here, and is reported by the engine.
    def average(self, contributions: Sequence[Contribution], members: Sequence[Member]) -> Average:
        """Sum in the order of names, so that the order of arrival changes no bit."""
        ordered = sorted(contributions, key=lambda contribution: contribution.name)
        from_ue = np.array([c.update.edge is None for c in ordered])
        claimed_rows = np.array([c.update.num_rows for c in ordered], dtype=np.float64)
        rows = np.where(from_ue, np.minimum(claimed_rows, self._max_rows(members)), claimed_rows)
        weights = rows / rows.sum() * [c.update.step_length * c.discount for c in ordered]
        change = np.empty(self._model.codec.num_values, dtype=np.float32)
        was_clipped = np.zeros_like(from_ue)
        for index, part in enumerate(self._parts):
            change[part], norms = self._weighted_sum(ordered, weights, part)
            median, max_norm = self._usual(norms[from_ue].tolist(), index)
            too_long = from_ue & (norms > max_norm)
            if too_long.any():
                # Not just to the bound: ten times an honest gradient would still outweigh the rest.
                factors = np.divide(median, norms, where=too_long, out=np.ones_like(norms))
                change[part], _ = self._weighted_sum(ordered, weights * factors, part)
            was_clipped |= too_long
        num_bounded = int((was_clipped | (rows < claimed_rows)).sum())
        return Average(change, float(weights.sum()), int(rows.sum()), num_bounded, ordered)

    def _weighted_sum(
        self, ordered: Sequence[Contribution], weights: FloatArray, part: slice | BoolArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the sum and each gradient's norm, holding one decoded gradient at a time."""
        total, norms = np.zeros(self._model.codec.num_values, dtype=np.float32)[part], []
        for contribution, weight in zip(ordered, weights.astype(np.float32), strict=True):
            update = contribution.update
            codec = self._model.edge_codec if update.edge else self._model.codec
            gradient = codec.decode(update.payload)[part]
            norms.append(math.sqrt(gradient @ gradient))
            total += weight * gradient
        return total, np.array(norms)

    def _max_rows(self, members: Sequence[Member]) -> float:
        rows = [member.census.num_rows for member in members if not member.is_edge]
        return self._settings.max_rows_ratio * statistics.median_low(rows) if rows else math.inf

    def _usual(self, norms: list[float], index: int) -> tuple[float, float]:
        """Return this round's median norm, and the most that an honest norm could be.

        One faulty UE cannot raise the lower median of two or more. A lone UE goes by the past.
        """
        median = statistics.median_low(norms or [0.0])
        if len(norms) == 1 and self._usual_norms[index] > 0:
            median = min(median, _LONE_GROWTH * self._usual_norms[index])
        if math.isfinite(median):
            self._usual_norms[index] = max(median, _NORM_MEMORY * self._usual_norms[index])
        return median, self._settings.max_norm_ratio * self._usual_norms[index] or math.inf
