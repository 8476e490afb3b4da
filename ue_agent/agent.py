"""One UE: it reads its rows, trains for a server, and ends holding the trained model."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from fedbeam import plugins
from fedbeam.bundle.export import write_model
from fedbeam.data.dataset import Dataset
from fedbeam.errors import FedbeamError, InputError
from fedbeam.federation.client import ClientSession, ServesJobsError, UeClient
from fedbeam.files import MODEL_FILE, SETTINGS_FILE, make_private_folder
from fedbeam.learning.model import Model
from fedbeam.ndarrays import FloatArray
from fedbeam.pki.credentials import CertsFolder
from fedbeam.privacy.rules import Rules
from fedbeam.settings.commands import AgentSettings
from fedbeam.settings.network import Address
from fedbeam.wire.grpc_client import Dialler, require_loopback, take_part
from fedbeam.wire.renewal import keep_renewed
from fedbeam.wire.v1 import federation_pb2 as pb
from ue_agent.local_data import LocalDataset


def run_agent(settings: AgentSettings) -> dict[str, Any]:
    """Serve until the server's run is finished, or for ever if it is a job server."""
    keep_renewed(settings.certs)
    name, dialler, rules = introduce(settings)
    plugins.load(settings.plugins)
    data = LocalDataset(name, settings)
    if settings.out:
        _check_out(settings.out)
    with suppress(ServesJobsError):
        result = serve_rows(name, data.rows, dialler, settings.out, settings.out, rules)
        return data.counts | result
    from ue_agent.jobs import serve_jobs

    return serve_jobs(name, settings, data, dialler)


def serve_rows(
    name: str,
    rows: Dataset,
    dialler: Dialler,
    state: Path | None,
    out: Path | None,
    rules: Rules | None = None,
) -> dict[str, Any]:
    result: dict[str, Any] = {"name": name}

    def keep(parameters_sha256: str, export: Callable[[], bytes]) -> None:
        result["parameters_sha256"] = parameters_sha256
        if out:
            write_model(out / MODEL_FILE, export())
            result["model"] = str(out / MODEL_FILE)

    def on_finish(model: Model, parameters: FloatArray) -> None:
        keep(hashlib.sha256(parameters.tobytes()).hexdigest(), lambda: model.export(parameters))

    def on_late(model: pb.TrainedModel) -> tuple[()]:
        try:
            keep(model.parameters_sha256, lambda: model.onnx)
        except DecodeError:
            raise FedbeamError("The server sent a model that is no ONNX file.") from None
        return ()

    client = UeClient(name, rows, state, on_finish, rules)
    take_part(dialler, ClientSession(client, on_late=on_late))
    return result


def introduce(settings: AgentSettings) -> tuple[str, Dialler, Rules]:
    """Return this UE's name, its way to the server, and what its owner demands."""
    server = Address.parse(settings.server)
    if settings.certs:
        from fedbeam.privacy.cards import CardSigner

        certs = CertsFolder(settings.certs, ["ue"], settings.name)
        signer, dialler = CardSigner(certs), Dialler(server, certs, proxy=settings.proxy)
        return certs.name, dialler, Rules.of(settings, signer)
    name = settings.name or re.sub(r"[^\w.-]|^\W", "_", settings.data.resolve().stem)[:64]
    require_loopback(server, "ue", name)
    return name, Dialler(server, proxy=settings.proxy), Rules.of(settings, None)


def _check_out(out: Path) -> None:
    """Find out before training, not after it, that the model has nowhere to go."""
    if (out / SETTINGS_FILE).exists():
        raise InputError(f"{out} is a run's folder. Choose another --out.")
    try:
        make_private_folder(out)
    except OSError as error:
        raise InputError(f"{out} cannot hold the model: {error.strerror}.") from None
