"""How many rounds a run takes, and the server's learning rate in each of them."""

import math
import statistics
from dataclasses import dataclass, replace
from typing import Self

from fedbeam.settings.models import NORMALISING_OPTIMIZERS
from fedbeam.settings.training import StepSettings

# However few the rows are, a run plans this share of its limit on rounds.
_LEAST_PLANNED_SHARE = 0.1
# A model that sites share soon stops improving, so most of their rounds go to the fitting. A site
# that is unlike the others has much to learn anew there, however few its rows are.
_SITES_SHARE, _LEAST_FITTING_SHARE = 0.7, 0.25
# Adam and Muon take full steps however few the rows are, and so would undo what the other sites
# have taught. So a site fits at a share of the rate, which grows as the square root of its rows.
_ROWS_FOR_FULL_RATE, _MOST_RATE_SHARE = 3500, 0.6
# Early scores are too noisy to judge, so no run counts as stalled before this share of its plan.
_EARLIEST_STALL_SHARE = 0.6
_LEAST_SCORES_TO_AVERAGE = 2
# A gain that rises by this much has won 0.013 dB.
_LEAST_RISE = 0.003
# The cooldown lasts this share of the rounds before it.
_COOLDOWN_SHARE = 0.25


@dataclass(frozen=True)
class Schedule:
    """What `--early-stop` has decided so far. With the defaults, a run takes all its `--rounds`.

    A run whose validation score has stalled does not end at once. Its rate first falls to 0 in a
    short cooldown, which takes the noise of the last steps out of the model.

    Attributes:
        planned: the rounds that the run has planned, if they are fewer than `--rounds`.
        scores: the validation scores so far.
        stalled_at: the round after which the cooldown begins.
        rate_share: the share of `--rate` at which the run starts.
    """

    planned: int | None = None
    scores: tuple[float, ...] = ()
    stalled_at: int | None = None
    rate_share: float = 1.0

    @classmethod
    def for_rows(
        cls, settings: StepSettings, num_rows: float, least_share: float = _LEAST_PLANNED_SHARE
    ) -> Self:
        """Return the schedule of a new run. Fewer training rows are learned in fewer rounds."""
        if not (settings.early_stop and settings.rows_per_round):
            return cls()
        wanted = max(num_rows / settings.rows_per_round, least_share * settings.rounds)
        return cls(min(math.ceil(wanted), settings.rounds))

    @classmethod
    def for_sites(cls, settings: StepSettings, num_rows: int, num_sites: int) -> Self:
        """Return the schedule of a shared run, which goes by the rows of an average site."""
        return cls.for_rows(settings, _SITES_SHARE * num_rows / num_sites)

    @classmethod
    def for_fitting(cls, settings: StepSettings, num_rows: int) -> Self:
        """Return the schedule with which a site fits the shared model."""
        schedule = cls.for_rows(settings, num_rows, _LEAST_FITTING_SHARE)
        if settings.server_optimizer not in NORMALISING_OPTIMIZERS:
            return schedule
        share = min(_MOST_RATE_SHARE, math.sqrt(num_rows / _ROWS_FOR_FULL_RATE))
        return replace(schedule, rate_share=share)

    def last_round(self, settings: StepSettings) -> int:
        planned = self.planned or settings.rounds
        if self.stalled_at is None:
            return planned
        return min(planned, self.stalled_at + math.ceil(_COOLDOWN_SHARE * self.stalled_at))

    def rate(self, settings: StepSettings, number: int) -> float:
        """Return the server's learning rate in round `number`, which counts from 1."""
        rate = settings.rate * self.rate_share
        if settings.rate_decay == "cosine":
            rate *= (1 + math.cos(math.pi * (number - 1) / (self.planned or settings.rounds))) / 2
        if self.stalled_at is not None and number > self.stalled_at:
            last = self.last_round(settings)
            rate *= (last + 1 - number) / (last + 1 - self.stalled_at)
        return rate

    def after(self, settings: StepSettings, number: int, score: float | None) -> Self:
        """Return the schedule after round `number`, whose validation has given this score.

        The score has stalled if the last third of its values is hardly better than the third
        before it. Means are compared, because a best value is mostly a lucky one.
        """
        if score is None or not settings.early_stop or self.stalled_at is not None:
            return self
        scores = (*self.scores, score)
        count = max(_LEAST_SCORES_TO_AVERAGE, len(scores) // 3)
        has_stalled = (
            len(scores) >= 2 * count
            and number >= _EARLIEST_STALL_SHARE * self.last_round(settings)
            and statistics.fmean(scores[-count:]) - statistics.fmean(scores[-2 * count : -count])
            < _LEAST_RISE
        )
        return replace(self, scores=scores, stalled_at=number if has_stalled else None)
