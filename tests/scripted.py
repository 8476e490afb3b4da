"""A member that speaks the protocol over real gRPC, and can be made to misbehave."""

import threading

from fedbeam.data.prepare import split_rows
from fedbeam.data.reading import read_dataset
from fedbeam.learning.work import Update
from fedbeam.settings.address import Address
from fedbeam.settings.splitting import SplitSettings
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.responder import Responder
from fedbeam.wire.ue_host import UeHost


class ScriptedUe(UeHost):
    """`spoil(update, codec)` returns what is sent in place of each honest update."""

    def __init__(self, path, spoil):
        settings = SplitSettings.parse({})
        super().__init__(path.stem, split_rows(read_dataset(path, settings), settings))
        self.spoil = spoil

    def work(self, version, order):
        answer = super().work(version, order)
        return self.spoil(answer, self._ue.model.codec) if isinstance(answer, Update) else answer


def join(address, path, spoil=lambda update, codec: update):
    arguments = Dialler(Address.parse(address)), Responder(ScriptedUe(path, spoil))
    threading.Thread(target=take_part, args=arguments, daemon=True).start()
    return arguments[1]
