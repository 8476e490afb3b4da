"""Runs of the in-process engine for the tuning benchmark, with no epoch trained twice.

With modelled costs, an epoch depends only on the task, the seed and the hyperparameters so far. So
a run asks its own tuner for them, and starts the engine only on leaving the paths that others took.
"""

import hashlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fedbeam.data.split import Part, rows_of
from fedbeam.federation.client import Client, UeClient
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.round import Progress, first_hyperparameters, run_rounds
from fedbeam.federation.server import Server
from fedbeam.learning.downlink import ModelVersion
from fedbeam.run.federation import Federation, gather_federation
from fedbeam.run.planning import prepare_bundle, resolve
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation.local import LocalTransport
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

Flags = dict[str, object]


class EpochCache:
    """Reports by key, each with the backhaul that it ran on; kept in a file if one is given."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._rows = {key: row for key, *row in map(json.loads, lines)}

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    def add(self, key: str, report: RoundReport, backhaul_bps: float) -> None:
        row = [
            report.accuracy,
            report.costs.as_tuple(),
            report.hyperparameters.as_tuple(),
            backhaul_bps,
        ]
        self._rows[key] = row
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps([key, *row]), file=file)

    def report(self, key: str, settings: TrainSettings, edge_bytes: int) -> RoundReport:
        """Return the report as it would be on the backhaul of `settings`."""
        accuracy, (comp_time, trans_time, *loads), hyperparameters, ran_on_bps = self._rows[key]
        num_bits = 8 * edge_bytes * min(hyperparameters[0], settings.edges)
        trans_time += num_bits * (1 / settings.backhaul_bps - 1 / ran_on_bps)
        costs = Costs(comp_time, trans_time, *loads)
        return RoundReport(
            accuracy=accuracy, costs=costs, hyperparameters=Hyperparameters(*hyperparameters)
        )


class Trial:
    """One task with one seed. All servers score on one common validation set."""

    def __init__(self, task: Flags, seed: int, cache: EpochCache) -> None:
        self._flags, self._cache = task | {"seed": seed}, cache
        settings, federation = gather_federation(TrainSettings.parse(self._flags))
        rows = federation.rows
        validation = rows.take(rows_of(rows, Part.VALIDATION))
        self._federation: Federation = replace(federation, validation=validation)
        self._bundle = prepare_bundle(resolve(settings, rows.shape), rows.shape)

    def settings(self, flags: Flags) -> TrainSettings:
        return resolve(TrainSettings.parse(self._flags | flags), self._federation.rows.shape)

    def epochs(self, flags: Flags) -> Iterator[RoundReport]:
        """Yield each epoch up to the target. `flags` may set K, E_c, E_b, tuning and backhaul."""
        settings = self.settings(flags)
        root = self._open_root(settings)
        tuner_client = root.open_tuner(first_hyperparameters(settings))
        # The cloud does not see what the edges' tuners decide, so all that they go by is named.
        at_edges = (settings.tuner, settings.prefer) if settings.tune_mode == "local" else None
        key, engine = _digest(self._flags, settings.tune_mode, at_edges), None
        for number in range(settings.rounds):
            key = _digest(key, tuner_client.hyperparameters.as_tuple())
            if key not in self._cache:
                engine = engine or itertools.islice(self.train(flags), number, None)
                self._cache.add(key, next(engine), settings.backhaul_bps)
            report = self._cache.report(key, settings, root.model.edge_codec.payload_bytes)
            yield report
            if settings.goal and (report.accuracy or 0) >= settings.goal.value:
                return
            tuner_client.report(report)

    def train(self, flags: Flags) -> Iterator[RoundReport]:
        """As `epochs`, but all from the engine."""
        settings = self.settings(flags)
        first = self._bundle.first_parameters(settings.seed)
        start = Progress(ModelVersion.whole(first), first)
        return (epoch.report for epoch in run_rounds(self._open_root(settings), start))

    def _open_root(self, settings: TrainSettings) -> Server:
        federation = self._federation

        def server(name: str, clients: list[Client]) -> Server:
            return Server(name, settings, LocalTransport(clients), federation.validation)

        edges: list[Client] = [
            EdgeClient(server(name, [UeClient(ue, federation.ues[ue]) for ue in group]), len(group))
            for name, group in federation.edges.items()
        ]
        root = server("cloud", edges)
        root.start(self._bundle, settings)
        root.wait_for_clients(settings.ues, settings.edges)
        return root


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]
