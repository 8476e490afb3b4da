"""A device's side of enrolment: it makes its key, and has the CA certify it or renew it."""

import http.client
import logging
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from pydantic import BaseModel

from fedbeam.errors import InputError, TransientError
from fedbeam.files import write_whole
from fedbeam.pki.credentials import (
    AUTHORITY,
    CERTIFICATE,
    ENROLMENT,
    KEY,
    REVOKED,
    CertificateInfo,
    Pems,
    fingerprint,
    held_certificate,
    key_pem,
    new_key,
    read_pem,
    verified,
)
from fedbeam.settings.certs import ENROLMENT_HOST, EnrolSettings
from fedbeam.settings.network import Address, HostPort
from fedbeam.wire import limits
from fedbeam.wire.diagnosis import open_socket, why_unreached
from fedbeam.wire.v1 import enrolment_pb2 as pb

logger = logging.getLogger(__name__)

METHOD = "/fedbeam.wire.v1.EnrolmentService/Certify"
_CALL_TIMEOUT_S = 10.0
_RETRY_S = 1.0


class Enrolment(BaseModel):
    """`enrolment.json`: where a device's CA answers, and how the device knows it."""

    format_version: Literal[1] = 1
    ca: HostPort
    fingerprint: str
    proxy: str | None = None


def enrol(settings: EnrolSettings, token: str) -> CertificateInfo:
    """Fill a device's folder. One that is enrolled already does not need the CA to be up."""
    folder, give_up_at = settings.certs, time.monotonic() + settings.timeout_s
    wanted = Enrolment(ca=settings.ca, fingerprint=_trusted(settings), proxy=settings.proxy)
    while True:
        try:
            return _certify(folder, wanted, token)
        except TransientError as error:
            with suppress(InputError):
                held = held_certificate(folder)
                if _stored(folder) == wanted and time.time() < held.expires_at:
                    logger.warning("%s The folder is enrolled already, and stays as it is.", error)
                    return held
            if time.monotonic() + _RETRY_S > give_up_at:
                raise
        time.sleep(_RETRY_S)


def renew(folder: Path) -> None:
    """Fetch an enrolled folder's newest certificate, and for a server the revocations too."""
    _certify(folder, _stored(folder), token="")


def _stored(folder: Path) -> Enrolment:
    try:
        return Enrolment.model_validate_json(read_pem(folder / ENROLMENT))
    except ValueError:
        raise InputError(f"{folder / ENROLMENT} is damaged. Run `fedbeam certs enrol`.") from None


def _trusted(settings: EnrolSettings) -> str:
    """Return the fingerprint to expect. A folder that has a CA never changes to another."""
    held = None
    if (file := settings.certs / AUTHORITY).exists():
        with suppress(ValueError):
            held = fingerprint(read_pem(file))
    if held and settings.fingerprint not in (None, held):
        raise InputError(f"{file} is not the CA of this --fingerprint. Enrol into another folder.")
    if trusted := settings.fingerprint or held:
        return trusted
    raise InputError("--fingerprint is required: `fedbeam certs fingerprint` prints it at the CA.")


def _certify(folder: Path, enrolment: Enrolment, token: str) -> CertificateInfo:
    """Ask the CA once, and store what has changed."""
    authority = _fetch_authority(enrolment)
    if not (folder / KEY).exists():  # It is stored first, so that it outlasts a lost reply.
        write_whole(folder / KEY, key_pem(new_key()))
    key, own = read_pem(folder / KEY), folder / CERTIFICATE
    request = pb.CertifyRequest(
        signing_request=_signing_request(key, folder),
        token=token,
        certificate=read_pem(own) if own.exists() else b"",
    )
    reply = _call(enrolment, authority, request)
    verified(Pems(authority, key, reply.certificate), folder)
    files = {
        AUTHORITY: authority,
        REVOKED: reply.revocations,
        CERTIFICATE: reply.certificate,
        ENROLMENT: enrolment.model_dump_json().encode(),
    }
    for name, content in files.items():
        if content and not ((path := folder / name).exists() and path.read_bytes() == content):
            write_whole(path, content)
    return CertificateInfo.from_pem(reply.certificate)


def _fetch_authority(enrolment: Enrolment) -> bytes:
    """Return the certificate with the right fingerprint, from a handshake that sends nothing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with (
            open_socket(Address.parse(enrolment.ca), enrolment.proxy) as plain,
            context.wrap_socket(plain) as secured,
        ):
            # This method is public only from Python 3.13 on.
            chain = secured._sslobj.get_unverified_chain() or []  # type: ignore[attr-defined]
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        why = "it does not answer TLS" if isinstance(error, ssl.SSLError) else why_unreached(error)
        raise TransientError(f"No answer from the CA at {enrolment.ca}: {why}.") from None
    for certificate in chain:
        if fingerprint(pem := certificate.public_bytes().encode()) == enrolment.fingerprint:
            return bytes(pem)
    raise InputError(
        f"{enrolment.ca} shows no CA with that fingerprint, so it was sent nothing. Check "
        "--fingerprint, and that --ca is where `fedbeam certs serve` listens."
    )


def _signing_request(pem: bytes, folder: Path) -> bytes:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_private_key(pem, None), ec.EllipticCurvePrivateKey):
            draft = x509.CertificateSigningRequestBuilder(x509.Name([]))
            return draft.sign(key, SHA256()).public_bytes(Encoding.PEM)
    raise InputError(f"{folder / KEY} is no unencrypted ECDSA key. Enrol into an empty folder.")


def _call(enrolment: Enrolment, authority: bytes, request: pb.CertifyRequest) -> pb.CertifyResponse:
    options = [
        *limits.CLIENT_OPTIONS,
        limits.proxy_option(enrolment.proxy),
        ("grpc.ssl_target_name_override", ENROLMENT_HOST),
    ]
    try:
        with grpc.secure_channel(
            enrolment.ca, grpc.ssl_channel_credentials(authority), options
        ) as channel:
            call = channel.unary_unary(
                METHOD, pb.CertifyRequest.SerializeToString, pb.CertifyResponse.FromString
            )
            reply: pb.CertifyResponse = call(request, _CALL_TIMEOUT_S)
            return reply
    except grpc.RpcError as error:
        why = error.details() or error.code().name
        if error.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise InputError(f"The CA at {enrolment.ca} refused this device. {why}") from None
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            why = "the link broke, it is not the CA's own service, or this machine's clock is wrong"
        raise TransientError(f"No answer from the CA at {enrolment.ca}: {why}.") from None
