"""The tracker's belief about this step's beam, and the history that it leaves for the next."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import SearchSpec
from fedbeam.models.tracker.choice import Choice, Chooser
from fedbeam.models.tracker.patterns import NUM_PATTERNS, RANGE_DB, Likelihood, SitePatterns
from fedbeam.models.tracker.priors import (
    MAP_CLUE,
    TRACE_CLUE,
    BeamMap,
    Clue,
    Prior,
    Traces,
    floored,
)

SUMMARY_FACTORS = (*[2.0] * NUM_PATTERNS, 2.0, 0.7)
"""They bring near 1 each pattern's probability, the expected loss, and how right the map was."""
REMEMBERED_CLUES = (TRACE_CLUE, TRACE_CLUE.unweighted, TRACE_CLUE.unweighted, MAP_CLUE.unweighted)
"""The last step's narrow and wide trace, the wide one of the step before, and the last map."""
_READING_CLUES = (Clue(0, 1, 0), Clue(0, 3, 0))


class History(NamedTuple):
    """The parts of the model's `history`. All are zeros at the start of a drive.

    Attributes:
        best: the best beam's power, as a reading.
    """

    narrow: Tensor
    wide: Tensor
    older: Tensor
    best: Tensor
    summary: Tensor

    @staticmethod
    def sizes(num_beams: int) -> list[int]:
        return [num_beams, num_beams, 2 * num_beams, 1, len(SUMMARY_FACTORS)]


class Belief(NamedTuple):
    """What the tracker makes of one step.

    Attributes:
        num_read: [batch, 1], how many beams have been read.
        strongest: [batch, 1], the largest reading.
        best: [batch, 1], the best beam's estimated power, as a reading.
        below_best_db: [batch, num_beams], each beam's expected power less that, if any is measured.
        by_map: `log_map`, as a clue.
        summary: in parts, as `SUMMARY_FACTORS` lists them.
    """

    choice: Choice
    num_read: Tensor
    strongest: Tensor
    best: Tensor
    below_best_db: Tensor | None
    log_map: Tensor
    by_map: Tensor
    traces: Tensor
    summary: list[Tensor]

    def history_parts(self, last: History) -> list[Tensor]:
        return [self.traces, last.wide, self.by_map, self.best, *self.summary]


class BeamFilter(nn.Module):
    """Multiplies a prior, from the map and the history, by the likelihood of the readings."""

    def __init__(self, grid: tuple[int, ...], search: SearchSpec) -> None:
        super().__init__()
        self.map, self.traces = BeamMap(grid, search), Traces(grid)
        if "history" in search.use:
            self.prior = Prior((MAP_CLUE, *REMEMBERED_CLUES, *_READING_CLUES), SUMMARY_FACTORS)
        else:
            self.prior = Prior((MAP_CLUE, *_READING_CLUES), (1.0,))
        self.likelihood = Likelihood(grid) if search.stages != "none" else None
        self.site = SitePatterns(grid) if search.stages == "one" else None
        self.chooser = Chooser(grid, search.stages)
        self._num_beams = math.prod(grid)

    def forward(self, readings: Tensor, metres: Tensor | None, last: History | None) -> Belief:
        strongest = readings.amax(1, keepdim=True)
        nothing = 0 * strongest
        every = torch.cat([readings, last.best if last else nothing], 1)
        is_read = every.sign()
        relative_db = (every - strongest).clamp(-RANGE_DB, RANGE_DB) * is_read
        is_beam_read, beam_db = is_read[:, : self._num_beams], relative_db[:, : self._num_beams]
        count = is_beam_read.sum(1, keepdim=True)

        log_map = self.map(metres, readings)
        # With no readings to go by, the prior only calibrates the map, and does not shape it.
        by_map = floored(log_map if self.likelihood else log_map.detach())
        clues = [by_map, *(last[:3] if last else ()), is_beam_read, beam_db.sign()]
        logits = self.prior(clues, last.summary if last else nothing)
        if self.site:
            logits = logits + self.site(is_beam_read, beam_db)
        level_db, pattern_db = nothing, None
        if self.likelihood:
            logits, level_db, pattern_db = self.likelihood(is_read, relative_db, count, logits)

        hypotheses = logits.softmax(1)
        choice = self.chooser(hypotheses, count)
        agreement = (choice.probabilities * by_map).sum(1, keepdim=True)
        return Belief(
            choice=choice,
            num_read=count,
            strongest=strongest,
            best=strongest + (hypotheses * level_db).sum(1, keepdim=True),
            below_best_db=None if pattern_db is None else hypotheses @ pattern_db.T,
            log_map=log_map,
            by_map=by_map,
            traces=self.traces(choice.probabilities.detach()),
            summary=[choice.patterns, choice.log_loss.tanh(), agreement],
        )
