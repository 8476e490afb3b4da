"""How a server takes advice, wherever its tuner runs."""

from typing import Literal, Protocol

from pydantic import Field

from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.knobs import Knobs, RoundReport
from fedbeam.tuning.state import State
from fedbeam.tuning.tuners import Event, advance, make_tuner


class Advisor(Protocol):
    @property
    def knobs(self) -> Knobs:
        """The knobs for the next round. Even the first may differ from the config's start."""

    def report(self, report: RoundReport) -> Knobs:
        """Tell of a finished round, and return the knobs for the next."""

    def restart(self) -> None:
        """Go on with a fresh tuner, under the same run."""

    def state(self) -> bytes:
        """Return what any advisor's constructor needs to go on from here."""

    def close(self) -> None: ...


class AdvisorState(State):
    """A tuner's state after `num_events` events, and the events that it has yet to see."""

    format_version: Literal[1] = 1
    knobs: Knobs
    tuner: str = ""
    run_id: str = ""
    num_events: int = Field(default=0, ge=0)
    backlog: tuple[Event, ...] = ()


class LocalAdvisor:
    """Runs the tuner in this process."""

    def __init__(self, config: TunerConfig, state: bytes | None = None) -> None:
        saved = AdvisorState.load(state) if state else AdvisorState(knobs=config.start)
        self._config = config
        self._tuner = make_tuner(config, saved.tuner.encode())
        for event in saved.backlog:
            self._tuner = advance(self._tuner, config, event)

    @property
    def knobs(self) -> Knobs:
        return self._tuner.knobs

    def report(self, report: RoundReport) -> Knobs:
        self._tuner = advance(self._tuner, self._config, Event(report))
        return self.knobs

    def restart(self) -> None:
        self._tuner = advance(self._tuner, self._config, Event(restart=True))

    def state(self) -> bytes:
        return AdvisorState(knobs=self.knobs, tuner=self._tuner.state.dump().decode()).dump()

    def close(self) -> None:
        """There is nothing to release."""
