"""Finds the contributors whose updates keep doing harm, by a server's own validation rows.

An update's *agreement* is the cosine between its gradient and the gradient on the validation rows.
If that is negative, the update raises the validation loss. Honest updates often do so a little,
since each UE pulls the model towards its own area. So agreement is tallied only in rounds that tell
more: those in which the model learns fast, and those in which it is far worse than it has been.
"""

import logging
import math
import statistics
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from fedbeam.learning.state import State
from fedbeam.learning.updates import ClientUpdate
from fedbeam.ndarrays import FloatArray

logger = logging.getLogger(__name__)

# As shares of the loss at chance: a fall below the best loss so far that shows fast learning, and
# a rise above 1.5 times the best loss that shows damage.
_FAST_FALL, _DAMAGING_RISE = 0.002, 0.05
_DAMAGE_RATIO = 1.5
# The mean agreement below which a contributor does harm, while the model learns and once it is
# damaged. It must also be so many standard errors below 0, over at least so many updates.
_HARM_WHILE_LEARNING, _HARM_WHEN_DAMAGED = -0.25, -0.03
_STANDARD_ERRORS, _MIN_UPDATES = 4.0, 4
# An edge with validation rows of its own gets this long to find the cause among its UEs first.
_EDGE_GRACE_ROUNDS = 20
_MEMORY = 0.95


class Tally(NamedTuple):
    """A contributor's agreements, as sums in which old ones fade.

    `num_verdicts` counts the rounds in a row in which they have shown harm.
    """

    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    num_verdicts: int = 0

    def plus(self, agreement: float) -> "Tally":
        return self._replace(
            weight=_MEMORY * self.weight + 1,
            total=_MEMORY * self.total + agreement,
            squares=_MEMORY * self.squares + agreement**2,
        )

    @property
    def mean(self) -> float:
        return self.total / self.weight

    def is_surely_below(self, limit: float) -> bool:
        if self.weight <= _MIN_UPDATES - 1 or self.mean >= limit:
            return False
        variance = max(0.0, self.squares / self.weight - self.mean**2)
        return self.mean < -_STANDARD_ERRORS * math.sqrt(variance / (self.weight - 1))


class HarmDetector:
    """Reviews each round's updates, and sets aside those contributors that keep doing harm.

    It sees a team only as a whole, and leaves the teams as they are.

    Args:
        reference: returns the loss and the gradient of some parameters on the validation rows. It
            must use the same rows and noise each time, so that only the model changes the loss.

    Attributes:
        set_aside: the round in which each of them was set aside, by name. It is replaced and never
            changed, so any thread may read it.
    """

    def __init__(
        self, reference: Callable[[FloatArray], tuple[float, FloatArray]], loss_at_chance: float
    ) -> None:
        self._reference, self._loss_at_chance = reference, loss_at_chance
        self._pardoned: list[str] = []
        self.restore({})

    def state(self) -> State:
        tallies = {name: tuple(tally) for name, tally in self._tallies.items()}
        return {"set_aside": self.set_aside, "tallies": tallies, "losses": self._losses}

    def restore(self, state: State) -> None:
        self.set_aside: dict[str, int] = state.get("set_aside", {})
        self._tallies = {name: Tally(*each) for name, each in state.get("tallies", {}).items()}
        self._losses: tuple[float, float] | None = state.get("losses")
        """The first validation loss, and the lowest."""

    def pardon(self, names: Collection[str]) -> None:
        """Give these UEs, and their teams, a new chance after the next round. It is thread-safe."""
        self._pardoned.extend(names)

    @np.errstate(all="ignore")  # A model that has overflowed is reported when it is applied.
    def review(
        self,
        parameters: FloatArray,
        updates: Sequence[ClientUpdate],
        number: int,
        divisible: Collection[str] = (),
    ) -> None:
        """Take in the updates that round `number` has computed on these parameters.

        `divisible` names the edges with several contributors, which can find the cause themselves.
        """
        loss, gradient = self._reference(parameters)
        if (limit := self._limit_at(loss)) is not None:
            direction = gradient / np.linalg.norm(gradient)
            for update in updates:
                own = update.unclipped()
                agreement = float(np.nan_to_num(own @ direction / np.linalg.norm(own)))
                tally = self._tallies.get(update.name, Tally()).plus(agreement)
                num_verdicts = tally.num_verdicts + 1 if tally.is_surely_below(limit) else 0
                self._tallies[update.name] = tally._replace(num_verdicts=num_verdicts)
            self._judge(updates, limit, number, divisible)
        while self._pardoned:
            self._forget(self._pardoned.pop())

    def _limit_at(self, loss: float) -> float | None:
        """Return the agreement below which updates do harm, or None if this round tells nothing."""
        if not math.isfinite(loss):
            return None
        first, best = self._losses or (loss, math.inf)
        self._losses = first, min(best, loss)
        scale = self._loss_at_chance if math.isfinite(self._loss_at_chance) else abs(first)
        if loss < best - _FAST_FALL * scale:
            return _HARM_WHILE_LEARNING
        # A model that has learned nothing yet has nothing to lose, so any clear rise is damage.
        usual = min(best + (_DAMAGE_RATIO - 1) * abs(best), first)
        return _HARM_WHEN_DAMAGED if loss > usual + _DAMAGING_RISE * scale else None

    def _judge(
        self, updates: Sequence[ClientUpdate], limit: float, number: int, divisible: Collection[str]
    ) -> None:
        """Set aside only a minority, and only if the usual contributor agrees as clearly."""
        tallies = self._tallies
        suspects = [
            update.name
            for update in updates
            if tallies[update.name].num_verdicts > _EDGE_GRACE_ROUNDS * (update.name in divisible)
        ]
        if not suspects:
            return
        accused = {*suspects, *self.set_aside}
        others = [tally.mean for name, tally in tallies.items() if name not in accused]
        if len(others) >= len(accused) and statistics.median_high(others) > -limit:
            self.set_aside = self.set_aside | dict.fromkeys(suspects, number)
            for name in suspects:
                logger.warning("Set aside %s: its updates keep raising the validation loss.", name)

    def _forget(self, ue: str) -> None:
        for name in [name for name in self.set_aside if ue in name.split("&")]:
            self.set_aside = {each: at for each, at in self.set_aside.items() if each != name}
            del self._tallies[name]
