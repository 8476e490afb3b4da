"""A server as the child of `fedbeam train`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from bs_server.serve import relay
from bs_server.transport import GrpcTransport
from fedbeam.data.dataset import Dataset
from fedbeam.errors import StoppedError
from fedbeam.federation.server import Server
from fedbeam.run.folder import RunFolder
from fedbeam.run.processes import Tell, serve_parent
from fedbeam.run.root import run_root
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.network import Address
from fedbeam.wire.grpc_client import Dialler


def work(
    tell: Tell,
    settings: TrainSettings,
    optimizer: str | None,
    validation: Dataset | None,
    folder: RunFolder | None = None,
    data_sha256: str = "",
    name: str = "",
    parent: str = "",
    out: Path | None = None,
) -> Any:
    """Run the root if given a `folder`, and otherwise the edge `name` under `parent`.

    With `out`, that edge is a site.
    """
    with (
        suppress(StoppedError),  # The root tells the launcher why.
        GrpcTransport(Address("127.0.0.1", 0)) as transport,
        Server(folder.name if folder else name, settings, transport, validation) as server,
    ):
        server.optimizer = optimizer
        tell("listening", str(transport.address))
        if folder:
            return run_root(
                server,
                folder,
                data_sha256,
                on_round=lambda line, _: tell("round", line),
                on_start=lambda: tell("started", None),
            )
        return relay(server, Dialler(Address.parse(parent)), settings.ues, out)
    return None


serve_parent(work)
