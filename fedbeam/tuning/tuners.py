"""Builds a run's tuner, and makes it ask for more participants when updates get lost."""

from dataclasses import dataclass, replace
from typing import Protocol

from pydantic import Field

from fedbeam.tuning.config import State, TunerConfig
from fedbeam.tuning.fedtune import FedTune
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.priced import Priced

# A round's weight in the share of lost updates halves after about seven rounds.
_MEMORY = 0.9
# Beyond this, asking for more would only add to whatever congestion there is.
_MAX_LOST_SHARE = 0.75


class Tuner(Protocol):
    @property
    def hyperparameters(self) -> Hyperparameters: ...

    @property
    def state(self) -> State: ...

    def update(self, report: RoundReport) -> None: ...


class OverSelectionState(State):
    """The inner tuner's state, and decaying sums of the updates asked for and of those missed."""

    tuner: str = ""
    asked: float = Field(default=0.0, ge=0, le=1e18)
    missed: float = Field(default=0.0, ge=0, le=1e18)


class OverSelection:
    """Turns a tuner's K into K / (1 − p), where p is the recent share of missing updates."""

    def __init__(self, tuner: Tuner, config: TunerConfig, saved: OverSelectionState) -> None:
        self.tuner, self._most = tuner, config.highest.participants
        self._is_tuned = config.tuner is not None  # A K that the user has fixed stays as it is.
        self._asked, self._missed = saved.asked, saved.missed

    @property
    def hyperparameters(self) -> Hyperparameters:
        chosen = self.tuner.hyperparameters
        if not (self._is_tuned and self._missed):
            return chosen
        arriving = 1 - min(self._missed / max(self._asked, 1), _MAX_LOST_SHARE)
        return replace(chosen, participants=min(round(chosen.participants / arriving), self._most))

    @property
    def state(self) -> OverSelectionState:
        tuner = self.tuner.state.dump().decode()
        return OverSelectionState(tuner=tuner, asked=self._asked, missed=self._missed)

    def update(self, report: RoundReport) -> None:
        """Pass a report on to the tuner, and count the lost updates that no spare UE replaced."""
        arrived = report.hyperparameters.participants
        empty = max(0, self.hyperparameters.participants - arrived)
        missed = min(report.num_lost / report.num_rounds, empty)
        self._asked = _MEMORY * self._asked + arrived + missed
        self._missed = _MEMORY * self._missed + missed
        self.tuner.update(report)


class _Fixed:
    def __init__(self, config: TunerConfig, saved: bytes = b"") -> None:
        self.hyperparameters = config.start
        self.state = State.load(saved) if saved else State()

    def update(self, report: RoundReport) -> None:
        """Leave the hyperparameters as they are."""


@dataclass(frozen=True)
class Event:
    """What a server tells its tuner: a round's report, a request to restart, or both in turn."""

    report: RoundReport | None = None
    restart: bool = False

    def merged(self, later: "Event") -> "Event":
        if self.report and later.report:
            return Event(self.report.merged(later.report), self.restart or later.restart)
        return Event(self.report or later.report, self.restart or later.restart)


def make_tuner(config: TunerConfig, saved: bytes = b"") -> OverSelection:
    """Return the config's tuner: a fresh one, or the one whose state was dumped."""
    state = OverSelectionState.load(saved) if saved else OverSelectionState()
    return OverSelection(_plain_tuner(config, state.tuner.encode()), config, state)


def _plain_tuner(config: TunerConfig, saved: bytes = b"") -> Tuner:
    if config.tuner == "fedtune":
        return FedTune(config, saved)
    return Priced(config, saved) if config.tuner == "priced" else _Fixed(config, saved)


def advance(tuner: OverSelection, config: TunerConfig, event: Event) -> OverSelection:
    """Return the tuner after an event. A restart keeps what is known of lost updates."""
    if event.report and event.report.num_rounds:
        tuner.update(event.report)
    return OverSelection(_plain_tuner(config), config, tuner.state) if event.restart else tuner
