"""The four costs of federated training, after Khan, An and Dressler.

For the participants j of each round r of each edge l, one global epoch costs

    comp_time  = max_l Σ_r max_j t_comp_j
    trans_time = max_l Σ_r max_j t_up_j + Σ_l z_l / backhaul + t_download
    comp_load  = Σ_l Σ_r Σ_j α₀ · samples_j
    trans_load = Σ_l Σ_r Σ_j C · payload_j / (4 bytes · parameters)

so an upload of float32 values has the load C, and one of 8-bit values a quarter of it. Measured
costs are in seconds, seconds, samples and bytes. Sums are exact, so no order changes a result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedbeam.errors import InputError
from fedbeam.settings.tuning import CostSettings
from fedbeam.tuning.links import UeLinks

MAX_COST = 1e200
"""Far over any real cost, and low enough that a tuner's sums and ratios stay finite."""


@dataclass(frozen=True)
class Costs:
    """The times and loads of computation and of transmission, as defined above."""

    comp_time: float = 0.0
    trans_time: float = 0.0
    comp_load: float = 0.0
    trans_load: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= float(value) <= MAX_COST:
                raise InputError(f"{name} must be finite and not negative, got {value}")
            # A NumPy float32 would round a local tuner's sums, but not a remote one's.
            object.__setattr__(self, name, float(value))

    def __add__(self, other: "Costs") -> "Costs":
        return Costs(*(a + b for a, b in zip(self.as_tuple(), other.as_tuple(), strict=True)))

    def as_tuple(self) -> tuple[float, float, float, float]:
        return self.comp_time, self.trans_time, self.comp_load, self.trans_load


@dataclass(frozen=True)
class UeWork:
    """One participant's round. `num_samples` is local steps × the rows of a batch."""

    name: str
    num_samples: int
    payload_bytes: int
    compute_s: float = 0.0
    transfer_s: float = 0.0


@dataclass(frozen=True)
class EdgeWork:
    """One edge's epoch: the sum of its rounds' costs, and its upload to the cloud."""

    name: str
    costs: Costs
    payload_bytes: int
    transfer_s: float = 0.0


class CostModel:
    """Turns records of work into costs. No method has side effects."""

    def __init__(self, settings: CostSettings, seed: int, num_parameters: int) -> None:
        self.settings = settings
        self.links = UeLinks(settings, seed)
        self.float32_bytes = 4 * num_parameters
        self.is_measured = settings.costs == "measured"

    def edge_round(self, round_key: tuple[int, ...], work: Sequence[UeWork]) -> Costs:
        """Return the costs of one round between a server and its UEs.

        `round_key`, such as (epoch, edge round), picks the fading.
        """
        if not work:
            return Costs()
        num_samples = sum(ue.num_samples for ue in work)
        payload_bytes = sum(ue.payload_bytes for ue in work)
        if self.is_measured:
            compute_s = max(ue.compute_s for ue in work)
            transfer_s = max(ue.transfer_s for ue in work)
            return Costs(compute_s, transfer_s, num_samples, payload_bytes)
        fading = self.links.fading(round_key, [ue.name for ue in work])
        return Costs(
            comp_time=max(self.links.compute_time(ue.name, ue.num_samples) for ue in work),
            trans_time=max(
                self.links.upload_s(ue.name, ue.payload_bytes, len(work), gain)
                for ue, gain in zip(work, fading, strict=True)
            ),
            comp_load=self.settings.work_per_sample * num_samples,
            trans_load=self.settings.load_per_upload * payload_bytes / self.float32_bytes,
        )

    def flat_round(self, round_key: tuple[int, ...], work: Sequence[UeWork]) -> Costs:
        """Return the costs of a whole round of a run without edges: no backhaul, one download."""
        if not work or self.is_measured:
            return self.edge_round(round_key, work)
        return self.edge_round(round_key, work) + Costs(trans_time=self.settings.download_s)

    def epoch(self, edges: Sequence[EdgeWork]) -> Costs:
        """Return the costs of a global epoch, given the edges that took part."""
        if not edges:
            return Costs()
        if self.is_measured:
            trans_time = max(edge.costs.trans_time + edge.transfer_s for edge in edges)
        else:
            radio_s = max(edge.costs.trans_time for edge in edges)
            backhaul_s = self.backhaul_s(sum(edge.payload_bytes for edge in edges))
            trans_time = radio_s + backhaul_s + self.settings.download_s
        return Costs(
            comp_time=max(edge.costs.comp_time for edge in edges),
            trans_time=trans_time,
            comp_load=math.fsum(edge.costs.comp_load for edge in edges),
            trans_load=math.fsum(edge.costs.trans_load for edge in edges),
        )

    def backhaul_s(self, payload_bytes: int) -> float:
        return 8 * payload_bytes / self.settings.backhaul_bps
