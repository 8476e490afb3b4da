"""The tuners behind one interface."""

from dataclasses import dataclass

from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.fedtune import FedTune
from fedbeam.tuning.knobs import RoundReport
from fedbeam.tuning.margin import MarginState, Tuner, WithMargin
from fedbeam.tuning.priced import Priced
from fedbeam.tuning.state import State


class _Fixed:
    def __init__(self, config: TunerConfig, saved: bytes = b"") -> None:
        self.knobs = config.start
        self.state = State.load(saved) if saved else State()

    def update(self, report: RoundReport) -> None:
        """Leave the knobs as they are."""


@dataclass(frozen=True)
class Event:
    """A report, or the order to start a fresh tuner, or the one and then the other."""

    report: RoundReport | None = None
    restart: bool = False

    def merged(self, later: "Event") -> "Event":
        if self.report and later.report:
            return Event(self.report.merged(later.report), self.restart or later.restart)
        return Event(self.report or later.report, self.restart or later.restart)


def make_tuner(config: TunerConfig, saved: bytes = b"") -> WithMargin:
    """Return the config's tuner: a fresh one, or the one whose state was dumped."""
    state = MarginState.load(saved) if saved else MarginState()
    return WithMargin(_plain_tuner(config, state.tuner.encode()), config, state)


def _plain_tuner(config: TunerConfig, saved: bytes = b"") -> Tuner:
    if config.tuner == "fedtune":
        return FedTune(config, saved)
    return Priced(config, saved) if config.tuner == "priced" else _Fixed(config, saved)


def advance(tuner: WithMargin, config: TunerConfig, event: Event) -> WithMargin:
    """Return the tuner after an event. A restart keeps what is known of lost updates."""
    if event.report and event.report.num_rounds:
        tuner.update(event.report)
    return WithMargin(_plain_tuner(config), config, tuner.state) if event.restart else tuner
