"""Opens channels to a server, and holds the rule that nothing beyond loopback goes without TLS."""

import re
import socket
from collections.abc import Callable

import grpc

from fedbeam.errors import InputError
from fedbeam.pki.credentials import CertsFolder
from fedbeam.pki.handshake import Fault, diagnose
from fedbeam.settings.address import Address
from fedbeam.wire.limits import CLIENT_OPTIONS

# gRPC's words for an attempt that reached nobody, so that no handshake can have failed.
_UNREACHED = {
    "Connection refused": "nothing listens there",
    "No route to host": "there is no route to that host",
    "Network is unreachable": "the network is unreachable",
    "errors resolving": "the host name cannot be resolved",
}


def why_unreached(failure: grpc.RpcError) -> str | None:
    """Say why an attempt reached nobody, if that is what happened."""
    details = failure.details() or ""
    return next((words for sign, words in _UNREACHED.items() if sign in details), None)


def require_loopback(address: Address, role: str, name: str, listen: Address | None = None) -> None:
    """Refuse to go beyond loopback without TLS, naming the line that makes `role` a certificate."""
    if address.is_loopback:
        return
    name = re.sub(r"[^\w.@+-]|^\W", "_", name, flags=re.ASCII)
    issue = f"fedbeam certs {role} {name}"
    if listen:
        is_any = listen.host in ("0.0.0.0", "::")
        issue += f" --hosts {socket.gethostname() if is_any else listen.host}"
    raise InputError(
        f"{address} is beyond loopback, so it needs mutual TLS. "
        + ("Run:\n" if role == "server" else "Where the server's CA is, run:\n")
        + f"  {'fedbeam certs init && ' * (role == 'server')}{issue}\n"
        f"Then bring certs/{name} to this machine, and add: --certs certs/{name}"
    )


class Dialler:
    """`on_revocations` is given each revocation list that the server passes down."""

    def __init__(
        self,
        address: Address,
        certs: CertsFolder | None = None,
        on_revocations: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        if certs is None:
            require_loopback(address, "ue", "NAME")
        self.address, self.on_revocations, self._certs = address, on_revocations, certs
        self._dialled_with = certs.current if certs else None
        self._has_got_through = False

    def open_channel(self) -> grpc.Channel:
        if self._certs is None:
            return grpc.insecure_channel(str(self.address), CLIENT_OPTIONS)
        self._dialled_with = self._certs.refresh()
        credentials = grpc.ssl_channel_credentials(*self._dialled_with.pems)
        return grpc.secure_channel(str(self.address), credentials, CLIENT_OPTIONS)

    def is_renewed(self) -> bool:
        """Return whether there is a newer certificate than the last channel's."""
        return self._certs is not None and self._certs.refresh() is not self._dialled_with

    def explain(self, failure: grpc.RpcError | None, was_answered: bool = False) -> str:
        """Say why a stream ended, or raise if trying again cannot help."""
        self._has_got_through |= was_answered
        if failure is None:
            return "dialling with the new certificate" if self.is_renewed() else "the stream ended"
        details = failure.details() or failure.code().name
        if failure.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise InputError(f"The server at {self.address} refused this device: {details}.")
        if plainly := why_unreached(failure):
            return plainly
        if was_answered and details.startswith("Stream removed"):
            return "the connection was lost"
        if was_answered or failure.code() != grpc.StatusCode.UNAVAILABLE:
            return details
        fault = diagnose(self.address, self._certs) or Fault(details, may_pass=True)
        # Once the set-up has worked, a stranger at the address (a captive portal) may go again.
        if not (fault.may_pass or self._has_got_through):
            raise InputError(f"Cannot reach the server at {self.address}: {fault.reason}.")
        return fault.reason
