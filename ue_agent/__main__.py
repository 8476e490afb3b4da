"""An agent as the child of `fedbeam train`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedbeam import plugins
from fedbeam.bundle.manifest import Manifest
from fedbeam.data.dataset import Dataset
from fedbeam.errors import StoppedError
from fedbeam.federation.setup import capabilities
from fedbeam.run.processes import Tell, serve_parent
from fedbeam.settings.network import Address
from fedbeam.settings.training import UeSettings
from fedbeam.wire.grpc_client import Dialler
from ue_agent.agent import serve_rows


def work(
    tell: Tell, name: str, rows: Dataset, server: str, state: Path, files: Sequence[Path]
) -> None:
    plugins.load(files)
    with suppress(StoppedError):  # The server tells the launcher why.
        serve_rows(name, rows, Dialler(Address.parse(server)), state, out=None)


for settings in (UeSettings, Manifest):  # Built before the pool forks, they are built once.
    settings.model_rebuild()
capabilities(is_edge=False)  # So too the search for installed plug-ins.
serve_parent(work)
