"""Takes advice from an optimizer, and goes on without it while it is away."""

import contextlib
import logging
import secrets
from pathlib import Path

from fedbeam.errors import InputError
from fedbeam.tuning.client import TunerClientState
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport, run_label
from fedbeam.tuning.tuners import Event
from fedbeam.wire import tuning_messages as messages
from fedbeam.wire.optimizer_link import OptimizerLink
from fedbeam.wire.v1 import tuning_pb2 as pb

logger = logging.getLogger(__name__)

MAX_BACKLOG = 1024
_MUST_OPEN = (pb.OptimizerError.CODE_UNKNOWN_RUN, pb.OptimizerError.CODE_OUT_OF_ORDER)


class _NoAdviceError(Exception):
    def __init__(self, reason: str, must_open: bool = False) -> None:
        super().__init__(reason)
        self.must_open = must_open


class RemoteTunerClient:
    """A `TunerClient` whose tuner runs in an optimizer. Use it from one thread at a time.

    It keeps the tuner's state from each reply, and the events that no reply has covered yet.
    From those, any optimizer can go on exactly where the last one stopped.

    Args:
        name: The run's label in the optimizer's metrics.
        state: What a tuner client's `state()` returned.
        certs: A folder with curve.key_secret and optimizer.key.
        startup_s: How long to wait, once, for an optimizer that is still starting.
    """

    def __init__(
        self,
        endpoint: str,
        name: str,
        config: TunerConfig,
        state: bytes | None = None,
        certs: Path | None = None,
        *,
        timeout_s: float = 2.0,
        startup_s: float = 5.0,
    ) -> None:
        saved = (
            TunerClientState.load(state)
            if state
            else TunerClientState(hyperparameters=config.start)
        )
        self.hyperparameters = saved.hyperparameters.clipped(config.lowest, config.highest)
        self._tuner_state, self._num_events = saved.tuner, saved.num_events
        self._backlog = list(saved.backlog)
        self._run_id = saved.run_id or secrets.token_hex(16)
        self._endpoint, self._name, self._config = endpoint, name, config
        self._timeout_s = timeout_s
        self._is_open = False
        self._link = OptimizerLink(endpoint, certs, timeout_s)
        self._catch_up(max(startup_s, timeout_s))

    @property
    def is_current(self) -> bool:
        """Whether the hyperparameters take every report into account."""
        return self._is_open and not self._backlog

    def report(self, report: RoundReport) -> Hyperparameters:
        self._tell(Event(report))
        return self.hyperparameters

    def restart(self) -> None:
        self._tell(Event(restart=True))

    def state(self) -> bytes:
        return TunerClientState(
            hyperparameters=self.hyperparameters,
            tuner=self._tuner_state,
            run_id=self._run_id,
            num_events=self._num_events,
            backlog=tuple(self._backlog),
        ).dump()

    def close(self) -> None:
        """Try once more to deliver the backlog, and end the run."""
        if self._link.is_closed:
            return
        if self._backlog:
            self._catch_up(self._timeout_s)
        if self._is_open:
            request = pb.OptimizerRequest(run_id=self._run_id, close=pb.CloseRun())
            self._link.ask(request, self._timeout_s)
        self._link.close()

    def _tell(self, event: Event) -> None:
        # Only the backlog's head is ever sent, so no optimizer has counted a full one's last event.
        if len(self._backlog) >= MAX_BACKLOG:
            event = self._backlog.pop().merged(event)
        self._backlog.append(event)
        if self._link.is_worth_asking():
            self._catch_up(self._timeout_s)

    def _catch_up(self, timeout_s: float) -> None:
        try:
            self._deliver(timeout_s)
        except _NoAdviceError as error:
            if not self._link.is_lost:
                logger.warning(
                    "The optimizer at %s %s. Going on with the last settings.",
                    self._endpoint,
                    error,
                )
            self._is_open = False
            self._link.failed()
        else:
            if self._link.is_lost:
                logger.info("The optimizer at %s answers again.", self._endpoint)
            self._link.succeeded()

    def _deliver(self, timeout_s: float) -> None:
        try:
            while self._is_open and self._backlog:
                self._send_events(timeout_s)
        except _NoAdviceError as error:
            if not error.must_open:
                raise
            self._is_open = False
        if not self._is_open:
            self._open(timeout_s)
            while self._backlog:
                self._send_events(timeout_s)

    def _open(self, timeout_s: float) -> None:
        opening = pb.OpenRun(
            name=run_label(self._name),
            setup=messages.setup_message(self._config),
            tuner_state=self._tuner_state,
            num_events=self._num_events,
        )
        self._take_advice(pb.OptimizerRequest(open=opening), 0, timeout_s)
        self._is_open = True

    def _send_events(self, timeout_s: float) -> None:
        events = list(map(messages.event_message, self._backlog[: messages.MAX_EVENTS_PER_REQUEST]))
        report = pb.ReportEvents(first_event=self._num_events, events=events)
        self._take_advice(pb.OptimizerRequest(report=report), len(events), timeout_s)

    def _take_advice(self, request: pb.OptimizerRequest, num_sent: int, timeout_s: float) -> None:
        request.run_id = self._run_id
        reply = self._link.ask(request, timeout_s)
        if reply is None:
            raise _NoAdviceError("does not answer (it is down, or its CURVE keys differ)")
        if reply.HasField("error"):
            reason = f"refused the run: {reply.error.message!r:.300}"
            raise _NoAdviceError(reason, must_open=reply.error.code in _MUST_OPEN)
        if reply.advice.num_events != self._num_events + num_sent:
            raise _NoAdviceError("is at another round of this run", must_open=True)
        self.hyperparameters = self._checked(reply.advice.knobs)
        self._tuner_state, self._num_events = reply.advice.tuner_state, reply.advice.num_events
        del self._backlog[:num_sent]

    def _checked(self, message: pb.TunedKnobs) -> Hyperparameters:
        with contextlib.suppress(InputError):
            if self._config.allows(hyperparameters := messages.read_hyperparameters(message)):
                return hyperparameters
        raise _NoAdviceError("advised settings outside the run's bounds")
