"""What all tasks that choose a beam share: SNRs, scoring, and what a model says of itself."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, BoolArray, FloatArray, IntArray
from fedbeam.seeds import stream
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.metrics import MODEL, MetricSums, best_three, score_ranking
from fedbeam.tasks.searches import Effort, Meter
from fedbeam.tasks.task import Layers, Predict

CENTRAL, NEIGHBOURS, MOST_FREQUENT = "central_model", "nearest_neighbours", "most_frequent_beam"
BOUND = "best_beam"
"""The name of the choice that knows the true powers, which no method can beat."""


@dataclass(frozen=True)
class Trial:
    """One pass over some rows. `snr_db` holds where noise is simulated with no noise floor."""

    rows: Dataset
    layers: Layers
    rng: np.random.Generator
    snr_db: float

    def aside(self, purpose: str) -> "Trial":
        """Return the same pass with noise of its own, which leaves the model's as it is."""
        return replace(self, rng=stream(0, purpose, str(self.rng.bit_generator.state)))


def in_band(method: str, band: str) -> str:
    """Return the name of a method's scores at one SNR, or in one band of them."""
    return f"{method}@{band}"


class BeamTask(ABC):
    """A `Task` whose classes are beams.

    Attributes:
        noise: the noise model, in words.
    """

    tables: Mapping[str, Array]
    noise: str

    def __init__(self, settings: ExampleSettings) -> None:
        self.settings = settings

    @abstractmethod
    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]: ...

    @abstractmethod
    def true_power(self, rows: Dataset) -> FloatArray:
        """Return every beam's linear power with no noise, [num_rows, num_beams], at any scale."""

    @abstractmethod
    def observed_power(self, trial: Trial) -> FloatArray:
        """Return the linear powers that the model gets to see, [num_rows, any], at any scale."""

    @abstractmethod
    def rank(self, trial: Trial, predict: Predict, with_baselines: bool) -> dict[str, FloatArray]:
        """Return scores [num_rows, num_beams] by method; the higher, the better the beam."""

    @abstractmethod
    def meter(self, trial: Trial) -> Meter:
        """Return what measures single beams on the trial's rows, with its noise."""

    @abstractmethod
    def efforts(self) -> dict[str, Effort]:
        """Return what each method of `rank` spends, the model first."""

    def methods(self) -> dict[str, Effort]:
        """Return `efforts`, with those of the methods that need pooled rows."""
        efforts = self.efforts()
        own = efforts[MODEL]
        return {MODEL: own, CENTRAL: own, MOST_FREQUENT: Effort(0, 0), NEIGHBOURS: own} | efforts

    def labels(self, rows: Dataset, power: FloatArray) -> IntArray:
        return np.asarray(power.argmax(axis=1))

    def snr_bands(self) -> list[str]:
        """Return the names of the rows of the table by SNR; none if no noise is simulated."""
        return []

    def band_of(self, rows: Dataset) -> IntArray | None:
        """Return each row's place in `snr_bands`; or None if every row is scored at every SNR."""
        return None

    def score(
        self,
        rows: Dataset,
        predict: Predict,
        layers: Layers,
        rng: np.random.Generator,
        with_baselines: bool,
    ) -> dict[str, MetricSums]:
        """With the baselines come all methods' sums by SNR, named by `in_band`."""
        rank = functools.partial(self.rank, predict=predict, with_baselines=with_baselines)
        return self.score_methods(rows, rank, layers, rng, by_snr=with_baselines)

    def score_methods(
        self,
        rows: Dataset,
        rank: Callable[[Trial], Mapping[str, FloatArray]],
        layers: Layers,
        rng: np.random.Generator,
        by_snr: bool,
    ) -> dict[str, MetricSums]:
        """Score each method of `rank`. Its three best beams are then measured, with noise."""
        power = self.true_power(rows)
        labels = self.labels(rows, power)

        @functools.cache
        def choices(snr_db: float) -> dict[str, tuple[IntArray, IntArray]]:
            trial, chosen = Trial(rows, layers, rng, snr_db), {}
            meter = self.meter(trial.aside("of 3"))
            for method, scores in rank(trial).items():
                ranking = best_three(scores)
                heard = meter.codebook_db(ranking).argmax(axis=1) * (method != BOUND)
                chosen[method] = ranking, ranking[np.arange(len(rows)), heard]
            return chosen

        def sums_at(snr_db: float, kept: slice | BoolArray) -> dict[str, MetricSums]:
            return {
                method: score_ranking(ranking[kept], labels[kept], power[kept], checked[kept])
                for method, (ranking, checked) in choices(snr_db).items()
            }

        found = sums_at(self.settings.snr_db, slice(None))
        band_of = self.band_of(rows) if by_snr else None
        for index, band in enumerate(self.snr_bands() if by_snr else ()):
            if band_of is None:
                here = sums_at(self.settings.report_snr_db[index], slice(None))
            else:
                here = sums_at(self.settings.snr_db, band_of == index)
            found |= {
                in_band(method, band): each
                for method, each in here.items()
                if each.num_rows and method not in (BOUND, MOST_FREQUENT)
            }
        return found

    def metadata(self, layers: Layers) -> dict[str, str]:
        digest = hashlib.sha256(b"".join(layer.tobytes() for layer in layers.values()))
        return {
            "parameters_sha256": digest.hexdigest(),
            "trained_with": self.settings.model_dump_json(
                include=set(ExampleSettings.model_fields), exclude_none=True
            ),
        }

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        return {}
