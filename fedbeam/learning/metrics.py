"""A model's scores on some UEs' rows."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import AliasChoices, Field

from fedbeam.tasks.metrics import MODEL, MetricSums, add_sums


@dataclass(frozen=True)
class Metrics:
    """The sums of each method's scores, over the `num_ues` that hold rows of the part.

    Attributes:
        loss: with test scores, the loss on a training batch, which no round measures for the last
            model. Over several UEs it is their median.
        ue_names: with test scores, the UEs that have replied, with or without test rows.
    """

    # Checkpoints of version 1 call them tallies, as the protocol does.
    sums: Annotated[
        Mapping[str, MetricSums], Field(validation_alias=AliasChoices("sums", "tallies"))
    ]
    num_ues: int
    loss: float | None = None
    ue_names: tuple[str, ...] = ()

    def value(self, metric: str) -> float | None:
        """Return the model's mean score, or None if no row was scored."""
        means = self.means()
        return min(1.0, means[metric] or 0.0) if means else None

    def means(self, method: str = MODEL) -> dict[str, float | None] | None:
        """Return a method's mean scores, with the `rows` and `ues` that they cover."""
        if method not in self.sums:
            return None
        return self.sums[method].means() | {"ues": self.num_ues}


def total_metrics(many: Iterable[Metrics]) -> Metrics:
    parts = list(many)
    losses = [math.inf if math.isnan(p.loss) else p.loss for p in parts if p.loss is not None]
    return Metrics(
        add_sums(part.sums for part in parts),
        sum(part.num_ues for part in parts),
        statistics.median_low(losses) if losses else None,
        tuple(name for part in parts for name in part.ue_names),
    )
