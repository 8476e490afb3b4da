"""How a server takes advice, wherever its tuner runs."""

from typing import Literal, Protocol

from pydantic import Field

from fedbeam.tuning.config import State, TunerConfig
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.tuners import Event, advance, make_tuner


class TunerClient(Protocol):
    @property
    def hyperparameters(self) -> Hyperparameters:
        """Those for the next round. Even the first may differ from the config's start."""

    def report(self, report: RoundReport) -> Hyperparameters:
        """Tell of a finished round, and return the hyperparameters for the next."""

    def restart(self) -> None:
        """Go on with a fresh tuner, under the same run."""

    def state(self) -> bytes:
        """Return what any client's constructor needs to go on from here."""

    def close(self) -> None: ...


class TunerClientState(State):
    """A tuner's state after `num_events` events, and the events that it has yet to see."""

    format_version: Literal[1] = 1
    hyperparameters: Hyperparameters
    tuner: str = ""
    run_id: str = ""
    num_events: int = Field(default=0, ge=0)
    backlog: tuple[Event, ...] = ()


class LocalTunerClient:
    """Runs the tuner in this process."""

    def __init__(self, config: TunerConfig, state: bytes | None = None) -> None:
        saved = (
            TunerClientState.load(state)
            if state
            else TunerClientState(hyperparameters=config.start)
        )
        self._config = config
        self._tuner = make_tuner(config, saved.tuner.encode())
        for event in saved.backlog:
            self._tuner = advance(self._tuner, config, event)

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self._tuner.hyperparameters

    def report(self, report: RoundReport) -> Hyperparameters:
        self._tuner = advance(self._tuner, self._config, Event(report))
        return self.hyperparameters

    def restart(self) -> None:
        self._tuner = advance(self._tuner, self._config, Event(restart=True))

    def state(self) -> bytes:
        return TunerClientState(
            hyperparameters=self.hyperparameters, tuner=self._tuner.state.dump().decode()
        ).dump()

    def close(self) -> None:
        """There is nothing to release."""
