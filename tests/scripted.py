"""A member that speaks the protocol over real gRPC, and can be made to misbehave."""

import threading

from fedbeam.data.prepare import split_rows
from fedbeam.data.reading import read_dataset
from fedbeam.federation.client import ClientSession, UeClient
from fedbeam.settings.data import SplitSettings
from fedbeam.settings.network import Address
from fedbeam.wire.grpc_client import Dialler, take_part


class ScriptedUe(UeClient):
    """`spoil(update, codec)` returns what is sent in place of each honest update."""

    def __init__(self, path, spoil):
        settings = SplitSettings.parse({})
        super().__init__(path.stem, split_rows(read_dataset(path, settings), settings))
        self.spoil = spoil

    def train(self, version, request):
        return self.spoil(super().train(version, request), self.trainer.model.codec)


def join(address, path, spoil=lambda update, codec: update):
    arguments = Dialler(Address.parse(address)), ClientSession(ScriptedUe(path, spoil))
    threading.Thread(target=take_part, args=arguments, daemon=True).start()
    return arguments[1]
