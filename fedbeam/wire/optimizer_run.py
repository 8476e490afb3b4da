"""Lets a training loop of any framework be tuned by an optimizer, and appear in its metrics."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fedbeam.errors import InputError
from fedbeam.settings.tuning import CostSettings, RemoteTunerSettings, TuningSettings
from fedbeam.tuning.analytics import UeTimes
from fedbeam.tuning.config import tuner_config
from fedbeam.tuning.convergence import ConvergenceModel
from fedbeam.tuning.costs import CostModel, Costs, UeWork
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.wire.optimizer_client import RemoteTunerClient


class _Settings(RemoteTunerSettings, TuningSettings, CostSettings):
    pass


class TunedRun:
    """Train each round with `knobs`, then `report` it. If the optimizer is away, they stay put.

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
        """Tell of a round that was run with `knobs`, and return those for the next.

        Args:
            accuracy: from 0 to 1, or None if the round was not scored.
            updates: those that arrived. The other participants count as lost.
            num_ues: connected now, if that has changed.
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
