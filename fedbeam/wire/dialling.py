"""Opens channels to a server."""

import grpc

from fedbeam.errors import InputError
from fedbeam.settings.address import Address
from fedbeam.wire.limits import CLIENT_OPTIONS


def require_loopback(address: Address, verb: str) -> None:
    if not address.is_loopback:
        raise InputError(f"Cannot {verb} {address}: only loopback addresses are allowed.")


class Dialler:
    def __init__(self, address: Address) -> None:
        require_loopback(address, "dial")
        self.address = address

    def open_channel(self) -> grpc.Channel:
        return grpc.insecure_channel(str(self.address), CLIENT_OPTIONS)

    def explain(self, failure: grpc.RpcError | None) -> str:
        """Say why a stream ended, or raise if trying again cannot help."""
        if failure is None:
            return "the server closed the stream"
        details = failure.details() or failure.code().name
        return "nothing listens there" if "Connection refused" in details else details
