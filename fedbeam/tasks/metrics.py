"""Scores, as sums that can be added across UEs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fedbeam.ndarrays import Array, BoolArray, FloatArray, IntArray

MODEL = "model"
"""The name of the learned model's scores, among those of the baselines."""

# A beam in an exact null, or one not heard, would make the mean loss infinite.
MAX_LOSS_DB = 60.0
NUM_CHECKED = 3
"""How many of a method's best-ranked beams the scores "of 3" go on to measure."""
WITHIN_DB = {f"within_{limit:g}db": limit for limit in (0.5, 1, 2, 3, 6, 10, 20)}
"""The distribution of the loss: each score is the share of rows that lose at most so many dB."""
_TOP_K = {"top2": 2, "top4": 4, "top5": 5}
_BINS = [(f"probability_{number}", f"hits_{number}") for number in range(10)]

_BASIC = {
    "top1": 1.0,
    "top3": 1.0,
    "gain": 1.0,
    "loss_db": MAX_LOSS_DB,
    "top3_gain": 1.0,
    "top3_loss_db": MAX_LOSS_DB,
}
_IF_KNOWN = {
    "measurements": 2.0**14,
    "stages": 2.0**8,
    "expected_loss_db": MAX_LOSS_DB,
    "rsrp_error_db": MAX_LOSS_DB,
}
_DETAILS = _IF_KNOWN | dict.fromkeys([*_TOP_K, *WITHIN_DB, *(n for pair in _BINS for n in pair)], 1)
BOUNDS = _BASIC | _DETAILS
"""Every sum in the order in which it is sent, with the most that one row can add to it."""


@dataclass(frozen=True)
class MetricSums:
    """One method's sums over rows. `gain` is the chosen beam's share of the best beam's power.

    The `top3_` sums hold for a handset that goes on to measure the three best-ranked beams, and
    keeps the one that it hears strongest. `details` holds all the other sums of `BOUNDS`, or none.
    """

    num_rows: int = 0
    top1: float = 0.0
    top3: float = 0.0
    gain: float = 0.0
    loss_db: float = 0.0
    top3_gain: float = 0.0
    top3_loss_db: float = 0.0
    details: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, num_rows: int, totals: Sequence[float]) -> Self:
        """Undo `totals`. Sums that a later release may add at the end are dropped."""
        named = dict(zip(BOUNDS, totals, strict=False))
        details = {name: named.pop(name, 0.0) for name in _DETAILS if len(totals) > len(_BASIC)}
        return cls(num_rows, **named, details=details)

    def totals(self) -> list[float]:
        """Return the six basic sums and then any details, in the order of `BOUNDS`."""
        details = [self.details.get(name, 0.0) for name in _DETAILS if self.details]
        return [getattr(self, name) for name in _BASIC] + details

    def __add__(self, other: Self) -> Self:
        """Details are kept only if they cover all rows."""
        if not (self.num_rows and other.num_rows):
            return self if self.num_rows else other
        totals = [a + b for a, b in zip(self.totals(), other.totals(), strict=False)]
        return self.of(self.num_rows + other.num_rows, totals)

    def means(self) -> dict[str, float | None]:
        """Return each score's mean, and the number of `rows`. Images have no gain or loss."""
        has_beams = self.gain > 0 or self.loss_db > 0
        sums = {n: getattr(self, n) if has_beams or n in ("top1", "top3") else None for n in _BASIC}
        if details := self.details:
            sums |= {name: details[name] for name in (*_TOP_K, *WITHIN_DB)}
            sums |= {name: details[name] for name in _IF_KNOWN if details[name]}
            if confidence := sum(details[probability] for probability, _ in _BINS):
                gaps = (abs(details[probability] - details[hits]) for probability, hits in _BINS)
                sums |= {"confidence": confidence, "calibration_error": sum(gaps)}
        means = {name: total and total / self.num_rows for name, total in sums.items()}
        return means | {"rows": self.num_rows}


class Ranked(NamedTuple):
    """A method's scores [num_rows, num_beams], and what else it knows of each row, [num_rows].

    Attributes:
        probability: that its first-ranked beam is the best one, as it believes.
        expected_loss_db: what it expects that beam to lose.
        power_error_db: the power that it predicts for that beam, less the true one.
    """

    scores: FloatArray
    measurements: Array | None = None
    stages: Array | None = None
    probability: FloatArray | None = None
    expected_loss_db: FloatArray | None = None
    power_error_db: FloatArray | None = None


def add_sums(many: Iterable[Mapping[str, MetricSums]]) -> dict[str, MetricSums]:
    """Add up sums by method."""
    total: dict[str, MetricSums] = {}
    for sums in many:
        for method, each in sums.items():
            total[method] = total.get(method, MetricSums()) + each
    return total


def best_of(scores: FloatArray, count: int) -> IntArray:
    """Return [num_rows, count]: the best-scored classes, best first, ties going to the lowest."""
    remaining, ranked = scores.copy(), []
    for _ in range(count):
        ranked.append(remaining.argmax(axis=1))
        remaining[np.arange(len(scores)), ranked[-1]] = -np.inf
    return np.stack(ranked, axis=1)


def sum_rows(by_row: Mapping[str, Array], kept: slice | BoolArray = slice(None)) -> MetricSums:
    """Add up the scores of the `kept` rows."""
    totals = {name: float(scores[kept].sum()) for name, scores in by_row.items()}
    names = _BASIC if totals.keys() <= _BASIC.keys() else BOUNDS
    return MetricSums.of(len(by_row["top1"][kept]), [totals.get(name, 0.0) for name in names])


def class_scores(ranking: IntArray, labels: IntArray) -> dict[str, Array]:
    """Return each row's top-1 and top-3, given its three best-ranked classes."""
    hits = ranking == labels[:, None]
    return {"top1": hits[:, 0], "top3": hits.any(axis=1)}


def beam_scores(
    ranking: IntArray, checked: IntArray, labels: IntArray, power: FloatArray
) -> dict[str, Array]:
    """Return each row's six basic scores.

    Args:
        ranking: [num_rows, 3], a method's choices, best first.
        checked: [num_rows], the beam that it keeps after measuring those.
        labels: [num_rows], the right beam.
        power: [num_rows, num_beams], the true linear power of every beam.
    """
    first, kept = chosen_share(power, np.column_stack([ranking[:, 0], checked])).T
    scores = {"gain": first, "loss_db": loss_in_db(first)}
    scores |= {"top3_gain": kept, "top3_loss_db": loss_in_db(kept)}
    return class_scores(ranking, labels) | scores


def detailed_scores(ranked: Ranked, labels: IntArray, loss_db: FloatArray) -> dict[str, Array]:
    """Return each row's details. For calibration, rows fall into ten bins by their probability."""
    hits = best_of(ranked.scores, max(_TOP_K.values())) == labels[:, None]
    scores: dict[str, Array] = {name: hits[:, :k].any(axis=1) for name, k in _TOP_K.items()}
    # Measured powers come in steps, so a loss may be the limit itself but for rounding.
    scores |= {name: loss_db <= limit + 1e-4 for name, limit in WITHIN_DB.items()}
    known = ranked.measurements, ranked.stages, ranked.expected_loss_db, ranked.power_error_db
    for (name, most), values in zip(_IF_KNOWN.items(), known, strict=True):
        if values is not None:
            scores[name] = np.fmin(np.abs(values, dtype=np.float64), most)  # NaN becomes `most`.
    if ranked.probability is not None:
        probability = np.nan_to_num(ranked.probability.astype(np.float64)).clip(0, 1)
        bins = np.minimum(probability * len(_BINS), len(_BINS) - 1).astype(np.int64)
        for number, (believed, right) in enumerate(_BINS):
            is_in = bins == number
            scores |= {believed: probability * is_in, right: hits[:, 0] & is_in}
    return scores


def chosen_share(power: FloatArray, ranking: IntArray) -> FloatArray:
    """Return each chosen beam's share of the power of its row's best beam."""
    best = np.maximum(power.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return np.asarray(np.take_along_axis(power, ranking, axis=1).astype(np.float64) / best)


def loss_in_db(share: FloatArray) -> FloatArray:
    return np.asarray(10 * np.log10(1 / np.maximum(share, 10 ** (-MAX_LOSS_DB / 10))))
