"""The standard gRPC health service, and a check that asks it."""

import importlib.util

import grpc

from fedbeam.errors import FedbeamError
from fedbeam.wire.dialling import Dialler
from fedbeam.wire.messages import METHOD


async def add_health_service(server: grpc.aio.Server) -> None:
    """Report SERVING for as long as the server listens. The plain install goes without."""
    if importlib.util.find_spec("grpc_health") is None:
        return
    from grpc_health.v1 import health, health_pb2, health_pb2_grpc

    servicer = health.aio.HealthServicer()
    for service in ("", METHOD.split("/")[1]):
        await servicer.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)


def check_health(dialler: Dialler, timeout_s: float) -> None:
    """Return if the server is serving. Otherwise raise, saying why it is not."""
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    with dialler.open_channel() as channel:
        try:
            request = health_pb2.HealthCheckRequest()
            status = health_pb2_grpc.HealthStub(channel).Check(request, timeout=timeout_s).status
        except grpc.RpcError as error:
            reason = dialler.explain(error)
            raise FedbeamError(f"No answer from {dialler.address}: {reason}.") from None
    if status != health_pb2.HealthCheckResponse.SERVING:
        raise FedbeamError(f"{dialler.address} answers, but is not serving.")
