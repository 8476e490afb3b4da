"""Flower's fastest mode, with clients that send the parameters back.

python flower_echo.py server ADDRESS NUM_CLIENTS NUM_PARAMETERS
python flower_echo.py client ADDRESS
"""

import logging
import sys
from typing import Any

import flwr
import numpy as np


class Echo(flwr.client.NumPyClient):
    def fit(self, parameters: list[Any], config: Any) -> tuple[list[Any], int, dict[str, Any]]:
        return parameters, 1, {}


def server(address: str, num_clients: str, num_parameters: str) -> None:
    def mark(metrics: Any) -> dict[str, Any]:
        print("round done", flush=True)
        return {}

    first = np.random.default_rng(0).standard_normal(int(num_parameters), dtype=np.float32)
    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=int(num_clients),
        min_available_clients=int(num_clients),
        fraction_evaluate=0,
        initial_parameters=flwr.common.ndarrays_to_parameters([first]),
        fit_metrics_aggregation_fn=mark,
    )
    config = flwr.server.ServerConfig(num_rounds=10**9)
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)


def client(address: str) -> None:
    flwr.client.start_client(server_address=address, client=Echo().to_client(), max_retries=100)


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    (server if sys.argv[1] == "server" else client)(*sys.argv[2:])
