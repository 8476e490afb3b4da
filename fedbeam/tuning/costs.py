"""The four costs of federated training, after Khan, An and Dressler.

For the participants j of each round r of each edge l, one global epoch costs

    comp_time  = max_l Σ_r max_j t_comp_j
    trans_time = max_l Σ_r max_j t_up_j + Σ_l z_l / backhaul + t_download
    comp_load  = Σ_l Σ_r Σ_j α₀ · samples_j
    trans_load = Σ_l Σ_r Σ_j C · payload_j / (4 bytes · parameters)

so an upload of float32 values has the load C, and one of 8-bit values a quarter of it. Measured
costs are in seconds, seconds, samples and bytes. Sums are exact, so no order changes a result.
"""

import hashlib
import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedbeam import seeds
from fedbeam.errors import InputError
from fedbeam.settings.costs import CostSettings

MAX_COST = 1e200
"""Far over any real cost, and low enough that a tuner's sums and ratios stay finite."""
_NUM_FADING_QUANTILES = 200


@dataclass(frozen=True)
class Costs:
    """The time and the load of computing and of transmitting."""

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
    """The work of one UE in one round. `num_samples` is local steps × the rows of a batch."""

    name: str
    num_samples: int
    payload_bytes: int
    compute_s: float = 0.0
    transfer_s: float = 0.0


@dataclass(frozen=True)
class EdgeWork:
    """The work of one edge in one epoch: its rounds' total costs, and its upload to the cloud."""

    name: str
    costs: Costs
    payload_bytes: int
    transfer_s: float = 0.0


class _PerUe:
    """A setting that has a value for each UE.

    An entry NAME=VALUE is for that UE. The others are given out in turn, by the last number in a
    UE's name, or else by a hash of the name.
    """

    def __init__(self, entries: Sequence[float | str]) -> None:
        pairs = [entry.rsplit("=", 1) for entry in entries if isinstance(entry, str)]
        self.named = {name: float(value) for name, value in pairs}
        self._in_turn = [entry for entry in entries if not isinstance(entry, str)]

    def __call__(self, name: str) -> float:
        if name in self.named:
            return self.named[name]
        if len(self._in_turn) == 1:
            return self._in_turn[0]
        numbers = re.findall(r"[0-9]{1,18}", name)
        turn = int(numbers[-1]) if numbers else zlib.crc32(name.encode())
        return self._in_turn[turn % len(self._in_turn)]


class UeLinks:
    """Models each UE's processor and uplink."""

    def __init__(self, settings: CostSettings, seed: int) -> None:
        self._settings = settings
        self._seed = seed
        self._speed = _PerUe(settings.ue_speed)
        self._distance_m = _PerUe(settings.ue_distance_m)
        self._power_w = _PerUe(settings.ue_power_w)

    def compute_time(self, name: str, num_samples: int) -> float:
        """Return α₀ · samples / f, in time units."""
        return self._settings.work_per_sample * num_samples / self._speed(name)

    def upload_s(self, name: str, payload_bytes: int, num_sharing: int, fading: float) -> float:
        """Return z / (b · log₂(1 + p·h / (b·N₀))), where b is the UE's share of the band."""
        return self._upload_s(self._received_w(name) * fading, payload_bytes, num_sharing)

    def fading(self, round_key: tuple[int, ...], names: Sequence[str]) -> list[float]:
        """Return each UE's power gain in one round: exponential with mean 1, with a floor."""
        # A keyed hash for each UE is twenty times cheaper than a generator for each.
        key = seeds.stream(self._seed, "fading", *map(int, round_key)).bytes(16)
        digests = (hashlib.blake2b(name.encode(), key=key, digest_size=6) for name in names)
        return [self._fading_quantile(int.from_bytes(d.digest()) / 2**48) for d in digests]

    def expected_compute_time(self, num_ues: int, num_drawn: int, num_samples: int) -> float:
        """Return the mean time of the slowest of `num_drawn` UEs."""
        times = Counter(self.compute_time(name, num_samples) for name in self._names(num_ues))
        return _expected_maximum(times, num_drawn)

    def expected_upload_s(
        self, num_ues: int, num_drawn: int, num_sharing: int, payload_bytes: int
    ) -> float:
        """Return the mean time of the slowest of `num_drawn` uploads, over UEs and fading."""
        levels = (np.arange(_NUM_FADING_QUANTILES) + 0.5) / _NUM_FADING_QUANTILES
        gains = [self._fading_quantile(level) for level in levels]
        times: Counter[float] = Counter()
        for received_w, count in Counter(map(self._received_w, self._names(num_ues))).items():
            for gain in gains:
                times[self._upload_s(received_w * gain, payload_bytes, num_sharing)] += count
        return _expected_maximum(times, num_drawn)

    def _names(self, num_ues: int) -> list[str]:
        """Return stand-ins for a run's UEs: those that the settings name, then numbered ones."""
        named = sorted(self._speed.named | self._distance_m.named | self._power_w.named)
        return [*named, *map(str, range(num_ues - len(named)))]

    def _fading_quantile(self, level: float) -> float:
        return max(-math.log1p(-level), self._settings.min_fading)

    def _received_w(self, name: str) -> float:
        gain_at_1m = math.pow(10, self._settings.gain_at_1m_db / 10)
        path_loss = math.pow(self._distance_m(name), self._settings.path_loss_exponent)
        return self._power_w(name) * gain_at_1m / path_loss

    def _upload_s(self, received_w: float, payload_bytes: int, num_sharing: int) -> float:
        band_hz = self._settings.uplink_bandwidth_hz / num_sharing
        snr = received_w / (band_hz * self._settings.noise_w_per_hz)
        return 8 * payload_bytes / (band_hz * math.log1p(snr) / math.log(2))


def _expected_maximum(counts: Counter[float], num_draws: int) -> float:
    """Return the mean of the largest of independent draws, whose distribution function is Fⁿ."""
    values = sorted(counts)
    at_most = np.cumsum([counts[value] for value in values]) / counts.total()
    return math.fsum(np.diff(at_most**num_draws, prepend=0) * values)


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
