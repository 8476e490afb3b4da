"""Simulated runs in which one UE is faulty, and the server holds the UEs' validation rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.sites import joined
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import DivergedError
from fedbeam.federation.client import UeClient
from fedbeam.federation.messages import TrainRequest
from fedbeam.federation.round import Progress, run_rounds, score_on_test_rows
from fedbeam.federation.server import Server
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.model import Model
from fedbeam.learning.transforms import Turn
from fedbeam.ndarrays import FloatArray
from fedbeam.run.planning import prepare_bundle
from fedbeam.run.train import plan
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation.local import LocalTransport


@dataclass(frozen=True)
class Fault:
    """What is wrong with a UE. It flips its gradient's sign from round `flips_from` on."""

    flips_from: float = math.inf
    rows_factor: int = 1
    spoil_rows: Callable[[Dataset], Dataset] = lambda rows: rows


@dataclass(frozen=True)
class Outcome:
    """`gain` is on the test rows of all UEs, or NaN if the run has diverged."""

    gain: float
    faulty: str
    set_aside: dict[str, int]
    flagged: set[str]


def shuffled(rows: Dataset) -> Dataset:
    order = np.random.default_rng(0).permutation(rows.values.shape[-1])
    return replace(rows, values=rows.values[..., order])


def linear_as_db(rows: Dataset) -> Dataset:
    """Return the rows as if linear powers had been read as dB."""
    return replace(rows, values=10 ** (rows.values / 10))


def db_as_linear(rows: Dataset) -> Dataset:
    """Return the rows as if positive readings in dB, with the usual peak at 70, were linear."""
    readings = rows.values - np.median(rows.values.max(axis=1)) + 70
    return replace(rows, values=10 * np.log10(np.maximum(readings, 1, dtype=np.float32)))


class _FaultyUe(UeClient):
    def __init__(self, name: str, rows: Dataset, fault: Fault) -> None:
        super().__init__(name, fault.spoil_rows(rows))
        self._fault = fault

    def set_up(self, *arguments: Any, **options: Any) -> Model:
        model = super().set_up(*arguments, **options)
        self._stats = replace(self._stats, num_rows=self._stats.num_rows * self._fault.rows_factor)
        return model

    def reply(
        self,
        request: TrainRequest,
        turn: Turn,
        loss: float,
        gradient: FloatArray,
        started_at: float,
    ) -> Any:
        sign = -1 if request.round_key[0] >= self._fault.flips_from else 1
        return super().reply(request, turn, loss, sign * gradient, started_at)


def run(fault: Fault, validates_on: slice = slice(None), **flags: Any) -> Outcome:
    """Train with a fault in the UE that the seed picks. `validates_on` picks UEs by number."""
    settings, federation = plan(TrainSettings.parse(flags))
    bundle, ues = prepare_bundle(settings, federation.rows.shape), federation.ues
    faulty = list(ues)[(3 + settings.seed) % len(ues)]
    held = {n: ues[n].take(rows_of(ues[n], Part.VALIDATION)) for n in list(ues)[validates_on]}
    if held:
        settings = TrainSettings.of(settings, validation=Path("pooled"))
    clients = [_FaultyUe(n, rows, fault if n == faulty else Fault()) for n, rows in ues.items()]
    validation = joined(held, "the validation rows") if held else None
    server = Server("root", settings, LocalTransport(clients), validation)
    server.wait_for_data(len(ues))
    server.start(bundle, settings)
    server.wait_for_clients(len(ues), 0)
    first = bundle.first_parameters(settings.seed)
    progress = Progress(ModelVersion.whole(first), first)
    try:
        for finished in run_rounds(server, progress):
            progress = finished.progress
        gain = server.accuracy(score_on_test_rows(server, progress)) or 0.0
    except DivergedError:
        gain = math.nan
    flagged = {name for name, own in server.clients.incidents.by_name.items() if "flagged" in own}
    return Outcome(gain, faulty, dict(server.set_aside), flagged)
