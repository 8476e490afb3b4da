"""The requests that a search can make, which one follows which, and their probes before training.

A stage has one request for each of five levels of doubt: narrow probes where the belief is on one
or two beams, wide ones where it is spread out. The sweep is a request too. Late stages ask for one
probe each, which finds a second path sooner than pairs do.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.ndarrays import FloatArray
from fedbeam.radio.directions import DirectionGrid
from fedbeam.radio.probes import sector_centres

# For each level of doubt, as a power of the number of antennas: over how many beams the belief is
# spread at most, and how many a probe covers at first.
_SPREADS = (0.17, 0.33, 0.55, 0.8)
_WIDTHS = (0.08, 0.26, 0.43, 0.6, 0.75)
NUM_LEVELS = len(_WIDTHS)
# Later stages take turns with the probes of the last two of these.
_NUM_OWN_STAGES = 5
# The share of the accepted dB at which the first stage stops. A stage helps more early on than
# late, so the share rises from stage to stage, to 1.
_FIRST_SHARE, _SHARE_PER_STAGE = 0.25, 0.1
# A sweep costs as much as many stages, so it takes this many times the accepted dB to ask for one.
_SWEEP_FACTOR = 6.0


class Request(NamedTuple):
    """One thing that a search can ask for.

    Attributes:
        stage: from 1. It is 0 before the first stage and after the last.
        kind: requests of one kind and level share their probes.
    """

    stage: int
    kind: int
    level: int
    num_probes: int


class Schedule:
    """Numbers the requests, and holds a row of each table for each. Request 0 is the start.

    Attributes:
        is_steered: whether position turns and shapes the first stage. If not, all UEs share it.
        following: [num_requests, NUM_LEVELS + 1], the next request at each level of doubt, and last
            that for a first stage in which nothing was heard.
        selection: [num_requests, most_probes, num_probes], one-hot: the probes of each request.
        first_phases: [num_probes, num_antennas], of all probes before training.
        most_spread: [NUM_LEVELS − 1], the entropy of the belief up to which each level holds.
    """

    def __init__(self, spec: ModelSpec, grid: DirectionGrid) -> None:
        has_stages = bool(spec.search and spec.search.stages == "many")
        self.is_steered = bool(has_stages and spec.search and "position" in spec.search.use)
        stages = self._stages(spec, grid) if has_stages else [[Request(1, 1, 4, *spec.input_shape)]]
        asking = [request for stage in stages for request in stage]
        start, sweep = Request(0, 0, 0, 0), Request(0, 0, 1, spec.num_classes * has_stages)
        self.requests = [start, *asking, sweep, Request(0, 0, 2, 0)]
        self.sweep, self.most_probes = len(asking) + 1, spec.most_probes
        self.following = torch.tensor([self._after(each, stages) for each in self.requests])
        self.num_probes = torch.tensor([each.num_probes for each in self.requests])
        self.stop_shares = torch.tensor([_stop_share(each, len(stages)) for each in self.requests])
        self.selection, self.first_phases = self._probes(grid)
        directions_per_beam = grid.num_directions / grid.num_anchors
        self.most_spread = (directions_per_beam * grid.num_anchors ** torch.tensor(_SPREADS)).log()

    def one_hot(self, *fields: str) -> Tensor:
        """Return [num_requests, any]: a column for each value that these fields take together."""
        keys = [tuple(getattr(each, field) for field in fields) for each in self.requests]
        return torch.tensor([[float(key == other) for other in sorted(set(keys))] for key in keys])

    def _stages(self, spec: ModelSpec, grid: DirectionGrid) -> list[list[Request]]:
        """A search measures no more probes than a sweep would, unless it then falls back to one."""
        num_wide = spec.num_wide_probes
        num_single = round(math.log2(grid.num_anchors))
        counts = [num_wide - 1] if self.is_steered and num_wide > 2 else [num_wide]
        counts += [1] * (num_single + 2) if self.is_steered else [2] + [1] * num_single
        counts += [2] * (num_single // 2)
        stages = []
        for stage, count in enumerate(counts, start=1):
            if sum(counts[:stage]) > spec.num_classes:
                break
            kind = min(stage, _NUM_OWN_STAGES - (stage - _NUM_OWN_STAGES) % 2)
            kind += 2 * (stage > _NUM_OWN_STAGES and count > 1)
            # A position that the first stage has contradicted leaves the search to start afresh.
            at_flat = num_wide if stage <= 1 + self.is_steered else count
            by_level = enumerate([count] * (NUM_LEVELS - 1) + [at_flat])
            stages.append([Request(stage, kind, level, number) for level, number in by_level])
        return stages if self.is_steered else [stages[0][-1:], *stages[1:]]

    def _after(self, request: Request, stages: list[list[Request]]) -> list[int]:
        if request.stage == 0 and request.level:
            return [self.sweep + 1] * (NUM_LEVELS + 1)
        choices = stages[request.stage] if request.stage < len(stages) else []
        numbers = [self.requests.index(each) for each in choices] or [self.sweep]
        return [*(numbers * NUM_LEVELS)[:NUM_LEVELS], self.sweep]

    def _probes(self, grid: DirectionGrid) -> tuple[Tensor, Tensor]:
        phases, rows = list[FloatArray](), dict[tuple[int, int], int]()
        places = np.full((len(self.requests), self.most_probes), -1)
        for number, request in enumerate(self.requests):
            if request.stage:
                if (request.kind, request.level) not in rows:
                    rows[request.kind, request.level] = len(phases)
                    phases.extend(_first_phases(request, grid))
                first = rows[request.kind, request.level]
                places[number, : request.num_probes] = first + np.arange(request.num_probes)
        selection = places[..., None] == np.arange(len(phases))
        return torch.tensor(selection).float(), torch.tensor(np.array(phases)).float()


def _stop_share(request: Request, num_stages: int) -> float:
    """The start has a negative share, so that a search always measures."""
    if request.stage == num_stages:
        return _SWEEP_FACTOR
    return min(1.0, _FIRST_SHARE + _SHARE_PER_STAGE * (request.stage - 1)) if request.stage else -1


def _first_phases(request: Request, grid: DirectionGrid) -> list[FloatArray]:
    """Tile all directions; or flank the anchor, with any third probe as a wide reference."""
    sizes, count = np.array(grid.shape), request.num_probes
    if request.level == NUM_LEVELS - 1 and (request.stage == 1 or count > 2):
        centres, widths = sector_centres(grid.shape, count)
        return [_wide_probe(grid, centre, 1.5 * widths) for centre in centres]
    widths = sizes ** _WIDTHS[request.level]
    aside = np.eye(len(sizes))[request.kind // 2 % len(sizes)] * widths / 3 * (-1) ** request.kind
    flanking = [_wide_probe(grid, side * aside, widths) for side in (1, -1)]
    return [*flanking, _wide_probe(grid, sizes / 2, sizes.astype(float))][:count]


def _wide_probe(grid: DirectionGrid, centre: FloatArray, widths: FloatArray) -> FloatArray:
    """Return the phases of a bell-shaped beam, whose centre and widths are in beam widths.

    Each element points a little further along than the last, by the quantiles of a normal
    distribution. Unlike a linear chirp, that leaves the pattern almost free of ripple.
    """
    phases = np.zeros(grid.num_anchors)
    for axis, size in enumerate(grid.shape):
        quantiles = torch.special.ndtri((torch.arange(size) + 0.5) / size).clamp(-2, 2).numpy()
        pointing = centre[axis] + quantiles * widths[axis] / 3 * (widths[axis] > 1.5)
        phases += 2 * np.pi / size * (pointing.cumsum() - pointing / 2)[grid.anchors[:, axis]]
    return phases
