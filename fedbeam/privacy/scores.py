"""The test scores that a UE under differential privacy gives: once, and with noise."""

import math
from collections.abc import Sequence

import numpy as np

from fedbeam.privacy.accounting import Budget
from fedbeam.privacy.noise import with_noise
from fedbeam.tasks.metrics import BOUNDS, MetricSums

SCORES_SHARE = 0.1
"""Of a run's budget."""
_RANGES = np.array([*BOUNDS.values()][: len(MetricSums().totals())])
# A row adds 1 to the count, and each of its basic scores, stretched to lie from −1 to 1.
_NORM = math.sqrt(1 + len(_RANGES))


def noised_sums(by_row: Sequence[MetricSums], noise: float, num_sums: int) -> MetricSums:
    """Add up single rows' basic scores, with noise. Any further of the `num_sums` are zeros.

    The sums may lie outside their ranges: cutting them off here would bias the total of many UEs.
    """
    total = np.zeros(1 + len(_RANGES))
    for sums in by_row:
        shares = np.nan_to_num(sums.totals()[: len(_RANGES)] / _RANGES).clip(0, 1)
        total += [1, *(2 * shares - 1)]
    count, *stretched = with_noise(total, noise * _NORM)
    num_rows = max(1, round(count))
    totals = (np.array(stretched) + num_rows) / 2 * _RANGES
    return MetricSums.of(num_rows, [*totals.tolist(), *[0.0] * (num_sums - len(totals))])


def within_ranges(sums: MetricSums) -> MetricSums:
    """Return the basic sums of a total that has noise in it, cut off at what is possible."""
    totals = np.clip(sums.totals()[: len(_RANGES)], 0, sums.num_rows * _RANGES)
    return MetricSums.of(sums.num_rows, totals.tolist())


def standard_error(epsilon: float, num_ues: int, num_rows: int) -> float:
    """Return about how far the noise of so many UEs moves a mean score, as a share of its range."""
    noise = Budget(epsilon).noise_for(SCORES_SHARE) * _NORM
    return noise * math.sqrt(num_ues / 2) / num_rows
