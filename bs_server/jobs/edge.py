"""An edge of a job server: it passes its parent's calls, releases and models on to its UEs."""

from collections.abc import Sequence
from typing import NoReturn

from bs_server.fleet.fleet import Fleet
from bs_server.jobs.clients import IDLE_S, WaitingClients
from bs_server.jobs.harm import HarmSearch
from fedbeam.federation.client import ClientSession
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.server import Server
from fedbeam.federation.teams import Members
from fedbeam.jobs.calls import Call, PresenceStream
from fedbeam.jobs.releases import ModelId, ModelStatus, NewRows, Releases
from fedbeam.learning.model import Model
from fedbeam.settings.commands import RunSettings
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.transport import Transport


def relay_jobs(edge: Server, fleet: Fleet, dialler: Dialler) -> NoReturn:
    """Pass each of the parent's calls on to the eligible UEs, and be their edge for that job."""
    models = _RelayedModels(fleet.gate)
    clients = models.clients
    fleet.additions.append(clients.add_models)
    presence = PresenceStream(edge.name, True, lambda: clients.fleet, models)
    settings = RunSettings.of(edge.settings, validation=None)  # Only the search reads that file.
    search = HarmSearch(edge.settings)

    def relay(call: Call) -> None:
        with (
            clients.calling(call, lambda: presence.check(call)),
            edge.for_job(settings, clients) as server,
            search.during(call, server),
        ):
            server.clients.shape, server.called = call.shape, clients.called
            client = _JobsEdge(server, clients.called_teams)
            take_part(dialler, ClientSession(client, call.ticket))

    presence.serve(dialler, relay, pause=lambda: clients.receive(IDLE_S))


class _JobsEdge(EdgeClient):
    """An edge that, for a check, takes its UEs in the teams that they have."""

    def __init__(self, server: Server, teams: Sequence[Members]) -> None:
        super().__init__(server, 1)
        self._teams = teams

    def set_up(
        self, bundle: bytes, settings_json: str, split_rule: int, num_updates: int = 0
    ) -> Model:
        model = super().set_up(bundle, settings_json, split_rule, num_updates)
        if self._server.teams:
            self._server.teams.begin_with(self._teams)
        return model


class _RelayedModels:
    """Fetches the models that the edge's UEs lack, and holds them in memory while they are in use.

    The parent's stream and the edge's own loop have a thread each, so attributes are replaced and
    never changed.
    """

    def __init__(self, transport: Transport) -> None:
        self.releases = Releases()
        self.clients = WaitingClients(transport, self)
        self._models: dict[ModelId, bytes] = {}

    def model(self, model: ModelId) -> bytes | None:
        return self._models.get(model)

    def follow(self, releases: Releases) -> None:
        in_use = {each.model for each in releases}
        self._models = {model: onnx for model, onnx in self._models.items() if model in in_use}
        self.releases = releases

    def receive(self, model: ModelId, onnx: bytes) -> None:
        if any(each.model == model for each in self.releases):
            self._models = self._models | {model: onnx}

    def status(self) -> ModelStatus:
        new_rows = {model: NewRows(num_ues) for model, num_ues in self.clients.new_rows.items()}
        return ModelStatus(self.clients.wanted.difference(self._models), new_rows)
