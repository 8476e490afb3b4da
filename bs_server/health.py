"""The standard gRPC health service, and a check that asks it."""

import importlib.util
import time

import grpc

from fedbeam.errors import FedbeamError
from fedbeam.wire.grpc_client import Dialler
from fedbeam.wire.serialization import METHOD

_RETRY_S = 0.25


async def add_health_service(server: grpc.aio.Server) -> None:
    """Report SERVING for as long as the server listens, if grpc_health is installed."""
    if importlib.util.find_spec("grpc_health") is None:
        return
    from grpc_health.v1 import health, health_pb2, health_pb2_grpc

    servicer = health.aio.HealthServicer()
    for service in ("", METHOD.split("/")[1]):
        await servicer.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)


def check_health(dialler: Dialler, timeout_s: float) -> None:
    """Return if the server is serving, or begins to in time. Otherwise raise, saying why not."""
    give_up_at = time.monotonic() + timeout_s
    while True:
        try:
            return _ask(dialler, give_up_at - time.monotonic())
        except grpc.RpcError as error:
            fault = dialler.diagnose(error)
            # An attempt with too little time left would report a timeout in place of the cause.
            if fault.was_reached or give_up_at - time.monotonic() < 2 * _RETRY_S:
                raise FedbeamError(f"No answer from {dialler.address}: {fault.reason}.") from None
        time.sleep(_RETRY_S)


def _ask(dialler: Dialler, timeout_s: float) -> None:
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    with dialler.connect(to_any_user=True) as channel:
        request = health_pb2.HealthCheckRequest()
        answer = health_pb2_grpc.HealthStub(channel).Check(request, max(timeout_s, _RETRY_S))
    if answer.status != health_pb2.HealthCheckResponse.SERVING:
        raise FedbeamError(f"{dialler.address} answers, but is not serving.")
