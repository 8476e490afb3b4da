"""What all tasks that choose a beam share: SNRs, scoring, and what a model says of itself."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.ndarrays import Array, FloatArray, IntArray
from fedbeam.seeds import stream
from fedbeam.settings.task import ExampleSettings
from fedbeam.tasks import metrics
from fedbeam.tasks.metrics import MODEL, MetricSums, Ranked, sum_rows
from fedbeam.tasks.searches import Effort, Meter
from fedbeam.tasks.task import Layers, Predict, Task

SHARED, SITE_ALONE, UE_ALONE = "shared_model", "site_alone", "ue_alone"
CENTRAL, NEIGHBOURS, MOST_FREQUENT = "central_model", "nearest_neighbours", "most_frequent_beam"
SIMULATED = "simulated_model"
"""The name of the model as it was before the UEs trained it, on simulated paths alone."""
BOUND = "best_beam"
"""The name of the choice that knows the true powers, which no method can beat."""
BAND_MARK, POINT_MARK = "@", "#"
Rankings = Mapping[str, FloatArray | Ranked]
"""By method, its scores [num_rows, num_beams]; the higher, the better the beam."""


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
    return f"{method}{BAND_MARK}{band}"


def on_curve(method: str, knob: float) -> str:
    """Return the name of one point of a method's curve of dB lost against measurements."""
    return f"{method}{POINT_MARK}{knob:g}"


class BeamTask(Task, ABC):
    """A `Task` whose classes are beams.

    Attributes:
        noise: the noise model, in words.
        is_detailed: whether sums carry their details, which servers of release 0.1 cannot read.
    """

    tables: Mapping[str, Array]
    noise: str
    is_detailed = False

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
    def rank(self, trial: Trial, predict: Predict, with_baselines: bool) -> Rankings:
        """Let the model rank each row's beams, and the baselines too if they are wanted."""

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
        fitted = dict.fromkeys((MODEL, CENTRAL, SITE_ALONE, UE_ALONE, SIMULATED, NEIGHBOURS), own)
        return fitted | {MOST_FREQUENT: Effort(0, 0)} | efforts

    def labels(self, rows: Dataset, power: FloatArray) -> IntArray:
        return np.asarray(power.argmax(axis=1))

    def target_rows(self, rows: Dataset) -> IntArray:
        """Return for each row the row whose best beam is wanted, or −1 if it cannot be scored."""
        return np.where(rows.partial(), -1, np.arange(len(rows)))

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

    @property
    def num_sums(self) -> int:
        return len(metrics.BOUNDS if self.is_detailed else MetricSums().totals())

    def score_names(self, with_baselines: bool) -> list[str]:
        """A task adds whatever else its `rank` gives, such as the points of curves."""
        if not with_baselines:
            return [MODEL]
        methods = list(self.efforts())
        return methods + [in_band(method, band) for band in self.snr_bands() for method in methods]

    def score_methods(
        self,
        rows: Dataset,
        rank: Callable[[Trial], Rankings],
        layers: Layers,
        rng: np.random.Generator,
        by_snr: bool,
    ) -> dict[str, MetricSums]:
        """Score each method of `rank`. The points of curves get no sums by SNR."""
        target = self.target_rows(rows)
        truth, is_scored = rows.take(target), target >= 0
        power = self.true_power(truth)
        labels = self.labels(truth, power)

        @functools.cache
        def scores_at(snr_db: float) -> dict[str, dict[str, Array]]:
            trial = Trial(rows, layers, rng, snr_db)
            meter = self.meter(replace(trial.aside("of 3"), rows=truth))
            return {
                method: self.row_scores(ranked, None if method == BOUND else meter, labels, power)
                for method, ranked in rank(trial).items()
            }

        by_row = scores_at(self.settings.snr_db) if is_scored.any() else {}
        found = {method: sum_rows(each, is_scored) for method, each in by_row.items()}
        band_of = self.band_of(rows) if by_snr else None
        for index, band in enumerate(self.snr_bands() if by_snr else ()):
            snr_db = self.settings.report_snr_db[index] if band_of is None else self.settings.snr_db
            for method, each in scores_at(snr_db).items():
                sums = sum_rows(each, is_scored & (band_of is None or band_of == index))
                if (
                    sums.num_rows
                    and method not in (BOUND, MOST_FREQUENT)
                    and POINT_MARK not in method
                ):
                    found[in_band(method, band)] = sums
        return found

    def row_scores(
        self, ranked: FloatArray | Ranked, meter: Meter | None, labels: IntArray, power: FloatArray
    ) -> dict[str, Array]:
        """Score one method on each row. `meter` then measures its three best beams, with noise."""
        ranked = ranked if isinstance(ranked, Ranked) else Ranked(ranked)
        ranking = metrics.best_of(ranked.scores, metrics.NUM_CHECKED)
        heard = meter.codebook_db(ranking).argmax(axis=1) if meter else 0
        scores = metrics.beam_scores(ranking, ranking[np.arange(len(power)), heard], labels, power)
        if self.is_detailed:
            scores |= metrics.detailed_scores(ranked, labels, scores["loss_db"])
        return scores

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
