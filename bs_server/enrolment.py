"""The CA's gRPC service, at which devices enrol and renew. No training server ever runs it."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import grpc
from cryptography.hazmat.primitives.serialization import Encoding

from bs_server.auth import Context
from fedbeam.errors import FedbeamError
from fedbeam.pki.authority import Signer
from fedbeam.pki.credentials import Identity, fingerprint, key_pem, new_key
from fedbeam.pki.registrar import DeniedError, Registrar
from fedbeam.settings.certs import ENROLMENT_HOST, MAX_DAYS, ServeSettings
from fedbeam.settings.network import Address
from fedbeam.wire import limits
from fedbeam.wire.enrolment import METHOD
from fedbeam.wire.event_loop import run_on_loop
from fedbeam.wire.v1 import enrolment_pb2 as pb

logger = logging.getLogger(__name__)

_OPTIONS = dict(limits.SERVER_OPTIONS) | {"grpc.max_receive_message_length": 16 << 10}
_MAX_OPEN_CALLS = 1000


class RateLimit:
    """Counts each host's requests, afresh in every minute."""

    def __init__(self, most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._most, self._clock = most, clock
        self._counts, self._since = Counter[str](), clock()

    def admits(self, host: str) -> bool:
        if self._clock() >= self._since + 60:
            self._counts, self._since = Counter(), self._clock()
        self._counts[host] += 1
        if self._counts[host] == self._most + 1:
            logger.warning("%s is over --max-requests, and must wait for up to a minute.", host)
        return self._counts[host] <= self._most


def serve_enrolment(settings: ServeSettings) -> NoReturn:
    """Answer devices, one at a time, until the process is stopped."""
    server = run_on_loop(_start(Registrar(settings.dir), settings))
    try:
        while True:
            time.sleep(3600)
    finally:
        run_on_loop(server.stop(1))


async def _start(registrar: Registrar, settings: ServeSettings) -> grpc.aio.Server:
    limit = RateLimit(settings.max_requests)

    async def certify(request: pb.CertifyRequest, context: Context) -> pb.CertifyResponse:
        host = context.peer().partition(":")[2].rpartition(":")[0]  # From ipv4:HOST:PORT.
        if not limit.admits(host):
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "this host asks too often")
        try:
            answer = registrar.answer(request.signing_request, request.token, request.certificate)
        except DeniedError as error:
            logger.warning("Refused a device at %s. %s", host, error)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except (FedbeamError, OSError) as error:
            logger.error("%s", error)
            await context.abort(grpc.StatusCode.INTERNAL, "the CA has a fault; its log says which")
        return pb.CertifyResponse(certificate=answer[0], revocations=answer[1])

    server = grpc.aio.server(options=[*_OPTIONS.items()], maximum_concurrent_rpcs=_MAX_OPEN_CALLS)
    _, service, method = METHOD.split("/")
    handler: Any = grpc.unary_unary_rpc_method_handler(
        certify, pb.CertifyRequest.FromString, pb.CertifyResponse.SerializeToString
    )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service, {method: handler})]
    )
    try:
        port = server.add_secure_port(settings.listen, _own_credentials(registrar.signer))
    except RuntimeError:
        raise FedbeamError(
            f"Cannot listen on {settings.listen}: is the port in use, or the host another machine?"
        ) from None
    await server.start()
    logger.info("The CA's fingerprint is %s", fingerprint(registrar.signer.pem))
    logger.info("Listening on %s", Address(Address.parse(settings.listen).host, port))
    return server


def _own_credentials(signer: Signer) -> grpc.ServerCredentials:
    """Certify a key that is never stored, for a host name that no training server can have."""
    key, identity = new_key(), Identity("enrolment", "server")
    own = signer.certify(identity, key.public_key(), [ENROLMENT_HOST], MAX_DAYS)
    chain = own.public_bytes(Encoding.PEM) + signer.pem
    return grpc.ssl_server_credentials([(key_pem(key), chain)])
