"""`rounds.jsonl` of any length, as a few hundred points."""

import itertools
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from fedbeam.report.runs.stored import RoundLine, Scores, read_lines
from fedbeam.report.words import COSTS

HYPERPARAMETERS = {
    "participants": "participants",
    "local_steps": "local steps",
    "edge_rounds": "edge rounds",
}
_MAX_POINTS = 500


@dataclass(frozen=True)
class Curves:
    """Each point stands for `stride` rounds.

    Attributes:
        points: the `round`, the mean `loss`, the last hyperparameters, and costs and bytes so far.
        validated: the last validation among those rounds, with its own round and sums.
    """

    points: list[dict[str, float]]
    validated: list[tuple[dict[str, float], Scores]]
    stride: int

    def column(self, key: str) -> list[float]:
        return [point[key] for point in self.points]

    def validation(self, key: str, metric: str) -> tuple[list[float], list[float | None]]:
        return [at[key] for at, _ in self.validated], [s.get(metric) for _, s in self.validated]


def read_curves(path: Path) -> Curves:
    with path.open("rb") as file:
        stride = max(1, math.ceil(sum(1 for _ in file) / _MAX_POINTS))
    curves, lines = Curves([], [], stride), read_lines(path, RoundLine)
    sums = dict.fromkeys((*COSTS, "uplink_bytes", "downlink_bytes"), 0.0)
    while block := list(itertools.islice(lines, stride)):
        validated = []
        for line in block:
            spent = vars(line.costs) | vars(line)
            sums = {key: total + spent[key] for key, total in sums.items()}
            if line.validation:
                validated = [(sums | {"round": line.round}, line.validation)]
        last = {key: getattr(line, key) for key in ("round", *HYPERPARAMETERS)}
        curves.points.append(sums | last | {"loss": statistics.fmean(each.loss for each in block)})
        curves.validated.extend(validated)
    return curves
