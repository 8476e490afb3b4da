"""A UE's check of its own rows against the shared model, for mistakes in their logging."""

import logging
import math
from dataclasses import replace

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.learning.model import Model
from fedbeam.ndarrays import FloatArray
from fedbeam.seeds import stream
from fedbeam.tasks.beams import BeamTask, Trial
from fedbeam.tasks.metrics import MODEL, Ranked
from fedbeam.tasks.task import sample

logger = logging.getLogger(__name__)

# The fleet must have got this far from the loss at chance towards 0, and a UE this share as far.
_LEARNED, _LEAST_SHARE = 0.3, 0.35
_NUM_STRIKES = 3
_HARMFUL_RISE = 0.25  # This is a share of the loss at chance.
# The beams of a UE that hears little but noise lie within this range. No model fits such rows.
_WEAK_DB = 6.0
# Readings of 40 to 160 dB that are taken for linear powers look like such rows, with these peaks.
# They can be learned in part, so less is needed to doubt them.
_TWICE_IN_DB, _LEAST_SHARE_IF_SO = (16.0, 22.0), 0.75
# Correlations between the powers of neighbouring beams.
_UNORDERED, _ORDERED = 0.25, 0.4
_NUM_ROWS, _MIN_ROWS, _MIN_BEAMS = 256, 10, 16
_DEPTH_DB = 30.0
# Small linear powers that are taken for dB are positive, and lie closer together than this.
_FLAT_DB = 1.0

_UNFIT = (
    "the model fits them far worse than the other UEs' rows. They may be in another unit, or "
    "faulty updates, this UE's or another's, may be harming the model."
)
_FLAT = "their beams differ by less than 1 dB. Are they in another unit?"
_SHUFFLED = "the model expects neighbouring beams to be alike, and they are not. Are they shuffled?"


class DataCheck:
    """Watches how the shared model fares on one UE's rows. `is_raised` stays set for the run."""

    def __init__(self, name: str, rows: Dataset, model: Model) -> None:
        self._name, self._rows, self._model = name, rows, model
        self.is_raised = False
        self._num_checks = self._num_strikes = 0
        self._lowest_loss = math.inf
        # Powers are held to a share only once they are known to be more than noise.
        self._least_share = _LEAST_SHARE if rows.kind == "channel" else -math.inf

    def observe(self, parameters: FloatArray, loss: float, usual_loss: float) -> None:
        """Take in the UE's loss on a batch, and the median loss of the server's last round."""
        if self.is_raised:
            return
        self._num_checks, doubt = self._num_checks + 1, ""
        if (
            self._num_checks.bit_count() == 1
        ):  # These tests cost more, so they come ever less often.
            doubt = self._doubt_of_powers(parameters)
        self._lowest_loss = min(self._lowest_loss, loss)
        self._num_strikes = self._num_strikes + 1 if self._lags(loss, usual_loss) else 0
        if doubt := doubt or _UNFIT * (self._num_strikes >= _NUM_STRIKES):
            self.is_raised = True
            logger.warning("%s raises a flag about its rows: %s", self._name, doubt)

    def _lags(self, loss: float, usual_loss: float) -> bool:
        """With one noise floor for all, a weak UE rightly fares worse than the others."""
        chance = self._model.bundle.manifest.loss_at_chance
        has_learned = usual_loss < (1 - _LEARNED) * chance < math.inf
        if not has_learned or self._model.settings.noise_floor_db is not None:
            return False
        # Wrong rows keep the loss high all along. If it rises, the model is being harmed.
        if loss > self._lowest_loss + _HARMFUL_RISE * chance:
            return False
        return chance - self._lowest_loss < self._least_share * (chance - usual_loss)

    def _doubt_of_powers(self, parameters: FloatArray) -> str:
        """Say what is wrong with measured powers, if anything is.

        The loss cannot show shuffled beams, since the model soon learns one UE's own order too. So
        the model is shown powers that are no UE's. Its scores then show whether it expects
        beams with neighbouring numbers to point in neighbouring directions.
        """
        model, rng = self._model, stream(self._model.settings.seed, "check", self._name)
        task, grid = model.task, model.bundle.manifest.spec.output_grid
        if self._rows.kind != "power" or not isinstance(task, BeamTask):
            return ""
        rows = sample(self._rows, _NUM_ROWS, rng)
        rows = rows.take(~rows.partial() & (np.isfinite(rows.values).sum(axis=1) >= _MIN_BEAMS))
        if len(rows) < _MIN_ROWS:
            return ""
        range_db = np.median(np.ptp(_limited(rows.values), axis=1))
        peak_db = np.median(rows.values.max(axis=1))
        if range_db < _FLAT_DB and peak_db > 0:
            return _FLAT
        if range_db >= _WEAK_DB:
            self._least_share = _LEAST_SHARE
        elif _TWICE_IN_DB[0] < peak_db < _TWICE_IN_DB[1]:
            self._least_share = _LEAST_SHARE_IF_SO
        if smoothness(rows.values, grid) > _UNORDERED:
            return ""
        scrambled = replace(rows, values=rng.permuted(rows.values, axis=1))
        trial = Trial(scrambled, model.bundle.layers(parameters), rng, model.settings.snr_db)
        ranked = task.rank(trial, model.predict_with(parameters), with_baselines=False)[MODEL]
        scores = ranked.scores if isinstance(ranked, Ranked) else ranked
        return _SHUFFLED if smoothness(scores, grid) > _ORDERED else ""


def smoothness(values: FloatArray, grid: tuple[int, ...]) -> float:
    """Return the correlation of neighbouring beams' values, [num_rows, num_beams], in a usual row.

    It is near 0 if the beams are in no order. On a plane of beams, the smoother axis counts.
    """
    values = _limited(values)
    centred = (values - values.mean(axis=1, keepdims=True)).reshape(-1, *grid)
    axes = tuple(range(1, centred.ndim))
    variance = np.maximum((centred**2).mean(axis=axes), np.finfo(np.float32).tiny)
    return max(
        float(np.median((centred * np.roll(centred, 1, axis)).mean(axis=axes) / variance))
        for axis in axes
        if centred.shape[axis] > 1
    )


def _limited(values: FloatArray) -> FloatArray:
    """Keep each row within the range of its finite values, and near its top."""
    top = np.where(is_finite := np.isfinite(values), values, -np.inf).max(axis=1, keepdims=True)
    bottom = np.where(is_finite, values, np.inf).min(axis=1, keepdims=True)
    return np.asarray(np.clip(values, np.maximum(bottom, top - _DEPTH_DB), top))
