"""Scores, as sums that can be added across UEs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedbeam.ndarrays import FloatArray, IntArray

MODEL = "model"
"""The name of the learned model's scores, among those of the baselines."""

# A beam in an exact null, or one not heard, would make the mean loss infinite.
MAX_LOSS_DB = 60.0


@dataclass(frozen=True)
class MetricSums:
    """Sums over rows. `gain` is the chosen beam's share of the best beam's power.

    The `top3_` sums hold for a handset that goes on to measure the three best-ranked beams, and
    keeps the one that it hears strongest.
    """

    num_rows: int = 0
    top1: float = 0.0
    top3: float = 0.0
    gain: float = 0.0
    loss_db: float = 0.0
    top3_gain: float = 0.0
    top3_loss_db: float = 0.0

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(mine + theirs for mine, theirs in pairs))

    def means(self) -> dict[str, float | None]:
        """Return each score's mean, and the number of `rows`. Images have no gain or loss."""
        has_beams = self.gain > 0 or self.loss_db > 0
        return {
            name: total / self.num_rows if has_beams or name in ("top1", "top3") else None
            for name, total in vars(self).items()
            if name != "num_rows"
        } | {"rows": self.num_rows}


def add_sums(many: Iterable[Mapping[str, MetricSums]]) -> dict[str, MetricSums]:
    """Add up sums by method."""
    total: dict[str, MetricSums] = {}
    for sums in many:
        for method, each in sums.items():
            total[method] = total.get(method, MetricSums()) + each
    return total


def best_three(scores: FloatArray) -> IntArray:
    return best_of(scores, 3)


def best_of(scores: FloatArray, count: int) -> IntArray:
    """Return [num_rows, count]: the best-scored classes, best first, ties going to the lowest."""
    remaining, ranked = scores.copy(), []
    for _ in range(count):
        ranked.append(remaining.argmax(axis=1))
        remaining[np.arange(len(scores)), ranked[-1]] = -np.inf
    return np.stack(ranked, axis=1)


def score_ranking(
    ranking: IntArray,
    labels: IntArray,
    power: FloatArray | None = None,
    checked: IntArray | None = None,
) -> MetricSums:
    """Score a method.

    Args:
        ranking: [num_rows, 1 to 3], its choices, best first.
        labels: [num_rows], the right class.
        power: [num_rows, num_beams], the true linear power of every beam; None for images.
        checked: [num_rows], the beam that it keeps after measuring its choices; None for images.
    """
    hits = ranking == labels[:, None]
    counts = len(labels), float(hits[:, 0].sum()), float(hits.any(axis=1).sum())
    if power is None or checked is None:
        return MetricSums(*counts)
    share = chosen_share(power, np.column_stack([ranking[:, 0], checked]))
    return MetricSums(*counts, *_gain_and_loss(share[:, 0]), *_gain_and_loss(share[:, 1]))


def chosen_share(power: FloatArray, ranking: IntArray) -> FloatArray:
    """Return each chosen beam's share of the power of its row's best beam."""
    best = np.maximum(power.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return np.asarray(np.take_along_axis(power, ranking, axis=1).astype(np.float64) / best)


def loss_in_db(share: FloatArray) -> FloatArray:
    return np.asarray(10 * np.log10(1 / np.maximum(share, 10 ** (-MAX_LOSS_DB / 10))))


def _gain_and_loss(share: FloatArray) -> tuple[float, float]:
    return float(share.sum()), float(loss_in_db(share).sum())
