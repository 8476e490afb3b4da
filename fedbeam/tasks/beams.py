"""What all tasks that choose a beam share: SNRs, scoring, and what a model says of itself."""

import functools
import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, FloatArray, IntArray
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks.tally import MODEL, Tally, best_three, tally_ranking
from fedbeam.tasks.task import Layers, Predict

CENTRAL, NEIGHBOURS, MOST_FREQUENT = "central_model", "nearest_neighbours", "most_frequent_beam"


@dataclass(frozen=True)
class Trial:
    """One pass over some rows. `snr_db` holds where noise is simulated with no noise floor."""

    rows: Dataset
    layers: Layers
    rng: np.random.Generator
    snr_db: float


def in_band(method: str, band: str) -> str:
    """Return the name of a method's tally at one SNR, or in one band of them."""
    return f"{method}@{band}"


class BeamTask(ABC):
    """A `Task` whose classes are beams.

    Attributes:
        num_measurements: what each method measures to choose a beam; None for a bound.
        noise: the noise model, in words.
    """

    tables: Mapping[str, Array]
    num_measurements: Mapping[str, int | None]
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

    def methods(self) -> dict[str, int | None]:
        """Return `num_measurements`, with those of the methods that need pooled rows."""
        own = self.num_measurements[MODEL]
        return {
            MODEL: own,
            CENTRAL: own,
            MOST_FREQUENT: 0,
            NEIGHBOURS: own,
            **self.num_measurements,
        }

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
    ) -> dict[str, Tally]:
        """With the baselines come all methods' tallies by SNR, named by `in_band`."""
        rank = functools.partial(self.rank, predict=predict, with_baselines=with_baselines)
        return self.tally(rows, rank, layers, rng, by_snr=with_baselines)

    def tally(
        self,
        rows: Dataset,
        rank: Callable[[Trial], Mapping[str, FloatArray]],
        layers: Layers,
        rng: np.random.Generator,
        by_snr: bool,
    ) -> dict[str, Tally]:
        power = self.true_power(rows)
        labels = self.labels(rows, power)

        @functools.cache
        def rankings(snr_db: float) -> dict[str, IntArray]:
            scores = rank(Trial(rows, layers, rng, snr_db))
            return {method: best_three(scores[method]) for method in scores}

        ranked = rankings(self.settings.snr_db)
        tallies = {method: tally_ranking(ranked[method], labels, power) for method in ranked}
        if not by_snr:
            return tallies
        band_of = self.band_of(rows)
        for index, band in enumerate(self.snr_bands()):
            chosen = slice(None) if band_of is None else band_of == index
            here = rankings(self.settings.report_snr_db[index]) if band_of is None else ranked
            tallies |= {
                in_band(method, band): tally_ranking(ranking[chosen], labels[chosen], power[chosen])
                for method, ranking in here.items()
                if len(labels[chosen]) and self.methods()[method]
            }
        return tallies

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


def bands_between(edges_db: tuple[float, ...]) -> list[str]:
    if not edges_db:
        return []
    inner = [f"{low:g} to {high:g}" for low, high in itertools.pairwise(edges_db)]
    return [f"below {edges_db[0]:g}", *inner, f"from {edges_db[-1]:g}"]
