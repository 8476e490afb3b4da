"""Lets an optimizer tune a run: one of fedbeam's servers, or a training loop of any framework."""

import contextlib
import logging
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fedbeam.errors import InputError
from fedbeam.settings.tuning import CostSettings, RemoteTunerSettings, TuningSettings
from fedbeam.tuning.analytics import UeTimes
from fedbeam.tuning.client import TunerClientState
from fedbeam.tuning.config import TunerConfig, tuner_config
from fedbeam.tuning.convergence import ConvergenceModel
from fedbeam.tuning.costs import CostModel, Costs, UeWork
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport, run_label
from fedbeam.tuning.tuners import Event
from fedbeam.wire import tuning_messages as messages
from fedbeam.wire.optimizer_link import OptimizerLink
from fedbeam.wire.v1 import tuning_pb2 as pb

logger = logging.getLogger(__name__)

MAX_BACKLOG = 1024
_MUST_OPEN = (pb.OptimizerError.CODE_UNKNOWN_RUN, pb.OptimizerError.CODE_OUT_OF_ORDER)


class _NoAdviceError(Exception):
    """The optimizer gave no usable reply. With `must_open`, opening the run again may help."""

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
        saved = TunerClientState.resumed(state, config)
        self.hyperparameters = config.nearest_allowed(saved.hyperparameters)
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
        # Merging is safe: only the oldest events are ever sent, so no optimizer has seen the last.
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
                message = "The optimizer at %s %s. Going on with the last settings."
                logger.warning(message, self._endpoint, error)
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


class _Settings(RemoteTunerSettings, TuningSettings, CostSettings):
    pass


class TunedRun:
    """Lets an optimizer tune a training loop of any framework, and export its metrics.

    Train each round with the hyperparameters in `knobs`, then `report` it. While the optimizer
    cannot be reached, they stay as they are.

    Args:
        name: the run's label in metrics and analytics.
        participants: with `local_steps`, the fixed settings that tuning starts from.
        target: the accuracy at which the caller will stop.
        settings: those of `fedbeam train` for tuning and costs, such as `prefer`. With no `prefer`
            or `tuner` the run is only exported.

    Attributes:
        costs: the total so far.
    """

    def __init__(
        self,
        optimizer: str,
        name: str,
        *,
        num_ues: int,
        participants: int,
        local_steps: int,
        batch_size: int,
        num_parameters: int,
        target: float | None = None,
        certs: str | os.PathLike[str] | None = None,
        **settings: object,
    ) -> None:
        if min(num_ues, batch_size, num_parameters) < 1:
            raise InputError("num_ues, batch_size and num_parameters must each be at least 1.")
        parsed = _Settings.parse(settings)
        self._model, self._num_ues = CostModel(parsed, 0, num_parameters), num_ues
        config = tuner_config(
            parsed,
            self._model,
            start=Hyperparameters(participants, local_steps),
            num_ues=num_ues,
            num_edges=0,
            batch_size=batch_size,
            payload_bytes=self._model.float32_bytes,
            edge_payload_bytes=0,
            convergence=ConvergenceModel(target=target),
        )
        keys, timeout_s = Path(certs) if certs else None, parsed.optimizer_timeout_s
        self._client = RemoteTunerClient(optimizer, name, config, certs=keys, timeout_s=timeout_s)
        self.costs, self._num_rounds, self._began = Costs(), 0, time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def knobs(self) -> Hyperparameters:
        """`participants` and `local_steps` for the next round."""
        return self._client.hyperparameters

    def report(
        self, accuracy: float | None, updates: Sequence[UeWork], num_ues: int | None = None
    ) -> Hyperparameters:
        """Report a round that was run with `knobs`, and return the hyperparameters for the next.

        Args:
            accuracy: from 0 to 1, or None if the round was not scored.
            updates: those that arrived. The other participants count as lost.
            num_ues: how many UEs are connected now, if that has changed.
        """
        if not updates:
            raise InputError(
                "A round needs at least one update. Run it again with the same hyperparameters."
            )
        self._num_ues, self._num_rounds = num_ues or self._num_ues, self._num_rounds + 1
        asked, began, self._began = self.knobs, self._began, time.perf_counter()
        report = RoundReport(
            accuracy=accuracy,
            costs=self._model.flat_round((self._num_rounds,), updates),
            hyperparameters=Hyperparameters(len(updates), asked.local_steps),
            uplink_bytes=sum(update.payload_bytes for update in updates),
            round_s=self._began - began,
            num_connected=self._num_ues,
            num_lost=max(0, min(asked.participants, self._num_ues) - len(updates)),
            ue_times=UeTimes.of(updates, asked.local_steps),
        )
        self.costs += report.costs
        return self._client.report(report)

    def close(self) -> None:
        self._client.close()
