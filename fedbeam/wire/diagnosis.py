"""Finds out why gRPC could not connect, by dialling once more. gRPC's status does not say."""

import http.client
import socket
import ssl
from base64 import b64encode
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from fedbeam.pki.credentials import AUTHORITY, CERTIFICATE, KEY, CertsFolder
from fedbeam.settings.network import Address

_TIMEOUT_S = 3.0
# OpenSSL's X509_V_ERR numbers. The wrong host has one for a name, and one for an IP address.
_NOT_YET_VALID, _EXPIRED, _WRONG_PURPOSE, _WRONG_HOST = 9, 10, 26, (62, 64)


@dataclass(frozen=True)
class Fault:
    """Why a server cannot be reached."""

    reason: str
    may_pass: bool = True
    """Whether it may go away without any change to this device's command or certificates."""
    was_reached: bool = True
    """Whether anything accepted the connection."""


NOBODY_LISTENS = Fault("nothing listens there", was_reached=False)


def diagnose(address: Address, certs: CertsFolder | None, proxy: str | None) -> Fault | None:
    """Return the fault of the network or of TLS, or None if there is none now."""
    via = "through the proxy, " if proxy else ""
    try:
        plain = open_socket(address, proxy)
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        return Fault(via + why_unreached(error), was_reached=False)
    try:
        with plain:
            return _try_certs(plain, address, certs) if certs else _try_any_tls(plain)
    except (OSError, UnicodeError):
        return None


def why_unreached(error: Exception) -> str:
    match error:
        case ConnectionRefusedError():
            return NOBODY_LISTENS.reason
        case socket.gaierror() | UnicodeError():
            return "the host name cannot be resolved"
        case OSError(strerror=str(words)):
            return words.lower()
    return str(error)


def open_socket(address: Address, proxy: str | None) -> socket.socket:
    if proxy is None:
        return socket.create_connection(address, _TIMEOUT_S)
    url, headers = urlsplit(proxy), {}
    if url.username:
        login = unquote(f"{url.username}:{url.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {b64encode(login).decode()}"
    connection = http.client.HTTPConnection(url.hostname or "", url.port, _TIMEOUT_S)
    connection.set_tunnel(*address, headers)
    connection.connect()
    tunnel: socket.socket = connection.sock
    return tunnel


def _try_any_tls(plain: socket.socket) -> Fault:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Nothing will be sent.
    context.wrap_socket(plain).close()
    return Fault(
        "it uses TLS, and this device has no certificate. Give --certs the folder that "
        "`fedbeam certs` made for this device",
        may_pass=False,
    )


def _try_certs(plain: socket.socket, address: Address, certs: CertsFolder) -> Fault | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certs.path / AUTHORITY)
    # With no password given, OpenSSL would ask the terminal for one.
    context.load_cert_chain(certs.path / CERTIFICATE, certs.path / KEY, password="")
    context.set_alpn_protocols(["h2"])
    try:
        with context.wrap_socket(plain, server_hostname=address.host) as secured:
            secured.recv(1)  # In TLS 1.3, a server refuses our certificate after the handshake.
    except ssl.SSLCertVerificationError as error:
        if error.verify_code == _EXPIRED:
            return Fault("the server's certificate has expired, and needs renewing")
        if error.verify_code == _NOT_YET_VALID:
            return Fault("the server's certificate is not valid yet by this clock")
        return Fault(_why_distrusted(error.verify_code, address, certs), may_pass=False)
    except ssl.SSLError as error:
        if error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            reason = "it does not use TLS. Give --certs to both ends, or to neither"
            return Fault(reason, may_pass=False)
        if "ALERT" in (error.reason or ""):
            return Fault(f"it does not accept this device's certificate ({error.reason})")
    return None


def _why_distrusted(code: int, address: Address, certs: CertsFolder) -> str:
    if code in _WRONG_HOST:
        return (
            f"its certificate is not for the host {address.host}. Dial a host that it names, or "
            f"add this one with `fedbeam certs renew SERVER --hosts {address.host},...`"
        )
    if code == _WRONG_PURPOSE:
        return "its certificate is not that of a server or an edge"
    return (
        f"its certificate is not from the CA in {certs.path / AUTHORITY}. Both ends need folders "
        "from one `fedbeam certs init`"
    )
