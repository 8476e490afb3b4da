"""Finds out why a handshake failed. gRPC often says no more than "Socket closed"."""

import socket
import ssl
from dataclasses import dataclass

from fedbeam.pki.credentials import AUTHORITY, EXPIRED, NOT_YET_VALID, CertsFolder
from fedbeam.settings.address import Address

_TIMEOUT_S = 3.0
# OpenSSL's X509_V_ERR numbers, for a host name and for an IP address.
_WRONG_HOST = (62, 64)
_WRONG_PURPOSE = 26


@dataclass(frozen=True)
class Fault:
    """`may_pass` if waiting can cure it, with nobody changing this device's command or folder."""

    reason: str
    may_pass: bool = False


def diagnose(address: Address, certs: CertsFolder | None) -> Fault | None:
    """Shake hands with the server once more. Return None if TLS is not to blame."""
    try:
        with socket.create_connection(address, _TIMEOUT_S) as plain:
            return _try_certs(plain, address, certs) if certs else _try_any_tls(plain)
    except (OSError, UnicodeError):
        return None


def _try_any_tls(plain: socket.socket) -> Fault:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Nothing will be sent.
    context.wrap_socket(plain).close()
    return Fault(
        "it uses TLS, and this device has no certificate. Give --certs the folder that "
        "`fedbeam certs` made for this device"
    )


def _try_certs(plain: socket.socket, address: Address, certs: CertsFolder) -> Fault | None:
    context = certs.context(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        with context.wrap_socket(plain, server_hostname=address.host) as secured:
            secured.recv(1)  # In TLS 1.3 the verdict on our certificate comes after the handshake.
    except ssl.SSLCertVerificationError as error:
        return _distrust(error, address, certs)
    except ssl.SSLError as error:
        if error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return Fault("it does not use TLS. Give --certs to both ends, or to neither")
        if "ALERT" in (error.reason or ""):
            reason = f"it does not accept this device's certificate ({error.reason})"
            return Fault(reason, may_pass=True)
    return None


def _distrust(error: ssl.SSLCertVerificationError, address: Address, certs: CertsFolder) -> Fault:
    if error.verify_code == EXPIRED:
        return Fault("the server's certificate has expired, and needs renewing", may_pass=True)
    if error.verify_code == NOT_YET_VALID:
        return Fault("the server's certificate is not valid yet by this clock", may_pass=True)
    if error.verify_code in _WRONG_HOST:
        return Fault(
            f"its certificate is not for the host {address.host}. Dial a host that it names, or "
            f"add this one with `fedbeam certs renew SERVER --hosts {address.host},...`"
        )
    if error.verify_code == _WRONG_PURPOSE:
        return Fault("its certificate is not that of a server or an edge")
    return Fault(
        f"its certificate is not from the CA in {certs.path / AUTHORITY}. Both ends need folders "
        "from one `fedbeam certs init`"
    )
