"""An agent as the child of `fedbeam train`."""

from contextlib import suppress
from pathlib import Path

from fedbeam.bundle.manifest import Manifest
from fedbeam.data.dataset import Dataset
from fedbeam.run.child import Tell, serve_parent
from fedbeam.settings.address import Address
from fedbeam.settings.training import UeSettings
from fedbeam.wire.dialling import Dialler
from fedbeam.wire.responder import StoppedError
from ue_agent.agent import serve_rows


def work(tell: Tell, name: str, rows: Dataset, server: str, state: Path) -> None:
    with suppress(StoppedError):  # The server tells the launcher why.
        serve_rows(name, rows, Dialler(Address.parse(server)), state, out=None)


for settings in (UeSettings, Manifest):  # Built before a brood forks, they are built once.
    settings.model_rebuild()
serve_parent(work)
