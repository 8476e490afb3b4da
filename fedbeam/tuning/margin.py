"""Asks for more UEs where updates get lost, so that as many arrive as the tuner has chosen."""

from dataclasses import replace
from typing import Protocol

from pydantic import Field

from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.knobs import Knobs, RoundReport
from fedbeam.tuning.state import State

# The weight of a round halves in about seven.
_MEMORY = 0.9
# Beyond this, asking for more would only add to whatever congestion there is.
_MAX_LOST_SHARE = 0.75


class Tuner(Protocol):
    @property
    def knobs(self) -> Knobs: ...

    @property
    def state(self) -> State: ...

    def update(self, report: RoundReport) -> None: ...


class MarginState(State):
    """`asked` and `missed` are fading sums of places in a round."""

    tuner: str = ""
    asked: float = Field(default=0.0, ge=0, le=1e18)
    missed: float = Field(default=0.0, ge=0, le=1e18)


class WithMargin:
    """Turns a tuner's K into K / (1 − p), where p is the recent share of places left empty."""

    def __init__(self, tuner: Tuner, config: TunerConfig, saved: MarginState) -> None:
        self.tuner, self._most = tuner, config.highest.participants
        self._is_tuned = config.tuner is not None  # A K that the user has fixed stays as it is.
        self._asked, self._missed = saved.asked, saved.missed

    @property
    def knobs(self) -> Knobs:
        chosen = self.tuner.knobs
        if not (self._is_tuned and self._missed):
            return chosen
        arriving = 1 - min(self._missed / max(self._asked, 1), _MAX_LOST_SHARE)
        return replace(chosen, participants=min(round(chosen.participants / arriving), self._most))

    @property
    def state(self) -> MarginState:
        tuner = self.tuner.state.dump().decode()
        return MarginState(tuner=tuner, asked=self._asked, missed=self._missed)

    def update(self, report: RoundReport) -> None:
        """A loss counts only if it left a place empty: a spare UE may have filled it."""
        arrived = report.knobs.participants
        empty = max(0, self.knobs.participants - arrived)
        missed = min(report.num_lost / report.num_rounds, empty)
        self._asked = _MEMORY * self._asked + arrived + missed
        self._missed = _MEMORY * self._missed + missed
        self.tuner.update(report)
