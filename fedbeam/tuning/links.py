"""Each UE's modelled processor and uplink."""

import hashlib
import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedbeam import seeds
from fedbeam.settings.tuning import CostSettings

_NUM_FADING_QUANTILES = 200


class _PerUe:
    """Looks up a UE's value of a setting that lists "NAME=VALUE" entries and plain numbers.

    UEs that are not named take the plain numbers in turn, by the number in their name or its hash.
    """

    def __init__(self, entries: Sequence[float | str]) -> None:
        pairs = [entry.rsplit("=", 1) for entry in entries if isinstance(entry, str)]
        self.named = {name: float(value) for name, value in pairs}
        self._numbers = [entry for entry in entries if not isinstance(entry, str)]

    def __call__(self, name: str) -> float:
        if name in self.named:
            return self.named[name]
        if len(self._numbers) == 1:
            return self._numbers[0]
        in_name = re.findall(r"[0-9]{1,18}", name)
        turn = int(in_name[-1]) if in_name else zlib.crc32(name.encode())
        return self._numbers[turn % len(self._numbers)]


class UeLinks:
    """Models how long each UE takes to compute and to upload."""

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
