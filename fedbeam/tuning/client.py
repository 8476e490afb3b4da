"""The interface between a server and its tuner, and a tuner in the server's own process."""

from typing import Literal, Protocol, Self

from pydantic import Field

from fedbeam.tuning.config import State, TunerConfig
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.tuners import Event, advance, make_tuner


class TunerClient(Protocol):
    """Gives a server its hyperparameters, from a tuner in this process or in an optimizer."""

    @property
    def hyperparameters(self) -> Hyperparameters:
        """The values for the next round. Even the first round's may differ from `config.start`."""

    def report(self, report: RoundReport) -> Hyperparameters:
        """Report a finished round, and return the hyperparameters for the next."""

    def restart(self) -> None:
        """Go on with a fresh tuner, under the same run."""

    def state(self) -> bytes:
        """Return the state from which either kind of client can resume."""

    def close(self) -> None: ...


class TunerClientState(State):
    """A tuner's state after `num_events` events, and the events that it has yet to see."""

    format_version: Literal[1] = 1
    hyperparameters: Hyperparameters
    tuner: str = ""
    run_id: str = ""
    num_events: int = Field(default=0, ge=0)
    backlog: tuple[Event, ...] = ()

    @classmethod
    def resumed(cls, saved: bytes | None, config: TunerConfig) -> Self:
        return cls.load(saved) if saved else cls(hyperparameters=config.start)


class LocalTunerClient:
    """Runs the tuner in this process."""

    def __init__(self, config: TunerConfig, state: bytes | None = None) -> None:
        saved = TunerClientState.resumed(state, config)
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
