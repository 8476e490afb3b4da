"""Flower's SecAgg+ at its cheapest: three shares, echo clients, and one process with no sockets.

python flower_secagg.py NUM_CLIENTS NUM_PARAMETERS

Messages are encoded as they would be for gRPC. After each round it prints their bytes.
"""

import logging
import sys
import uuid
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import flwr
import numpy as np
from flwr.app import Context, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.task_identity import TaskIdentity


class Echo(flwr.client.NumPyClient):
    def fit(self, parameters: list[Any], config: Any) -> tuple[list[Any], int, dict[str, Any]]:
        return parameters, 1, {}


class DirectGrid:
    """Hands each message straight to its client."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, num_clients: int) -> None:
        self.app = ClientApp(lambda context: Echo().to_client(), mods=[secaggplus_mod])
        self.contexts = {n: Context(1, n, {}, RecordDict(), {}) for n in range(2, 2 + num_clients)}
        self.num_bytes = 0

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(self, messages: Iterable[Any], timeout: Any = None) -> list[Any]:
        sent = map(self._carried, messages)
        return [self._carried(self.app(m, self.contexts[m.metadata.dst_node_id])) for m in sent]

    def _carried(self, message: Any) -> Any:
        message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
        proto = message_to_proto(message)
        self.num_bytes += len(encoded := proto.SerializeToString())
        return message_from_proto(type(proto).FromString(encoded))


def main(num_clients: int, num_parameters: int) -> None:
    def mark(metrics: Any) -> dict[str, Any]:
        print("round done", grid.num_bytes, flush=True)
        grid.num_bytes = 0
        return {}

    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 1, 1, 1
    first = np.random.default_rng(0).standard_normal(num_parameters, dtype=np.float32)
    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=num_clients,
        min_available_clients=num_clients,
        fraction_evaluate=0,
        initial_parameters=flwr.common.ndarrays_to_parameters([first]),
        fit_metrics_aggregation_fn=mark,
    )
    grid = DirectGrid(num_clients)
    context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(10**9), strategy)
    DefaultWorkflow(SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2))(grid, context)


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    main(*map(int, sys.argv[1:]))
