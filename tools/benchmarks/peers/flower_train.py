"""The paper's setting on Flower, validated every tenth round as `fedbeam train` does it.

python flower_train.py server ADDRESS NUM_CLIENTS NUM_ROUNDS CHECKPOINT
python flower_train.py client ADDRESS DATA
"""

import logging
import sys
import time
from pathlib import Path
from typing import Any

import flwr
import numpy as np


def server(address: str, num_clients: str, num_rounds: str, checkpoint: str) -> None:
    """It needs no torch, since a client supplies the first parameters."""
    last, saved_at = int(num_rounds), 0.0

    class Momentum(flwr.server.strategy.FedAvgM):
        def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
            self.initial_parameters = parameters
            return super().configure_fit(server_round, parameters, client_manager)

        def configure_evaluate(
            self, server_round: int, parameters: Any, client_manager: Any
        ) -> Any:
            if server_round % 10:
                return []
            return super().configure_evaluate(server_round, parameters, client_manager)

    def save(server_round: int, parameters: list[Any], config: Any) -> None:
        nonlocal saved_at
        if time.monotonic() > saved_at + 1 or server_round == last:
            np.savez(checkpoint, *parameters)
            saved_at = time.monotonic()

    strategy = Momentum(
        min_fit_clients=int(num_clients),
        min_available_clients=int(num_clients),
        server_momentum=0.9,
        evaluate_fn=save,
        on_evaluate_config_fn=lambda server_round: {"part": 2 if server_round == last else 1},
    )
    config = flwr.server.ServerConfig(num_rounds=last)
    history = flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    print(1 - history.losses_distributed[-1][1])


def client(address: str, data: str) -> None:
    from flower_client import BeamClient

    flwr.client.start_client(server_address=address, client=BeamClient(Path(data)).to_client())


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    (server if sys.argv[1] == "server" else client)(*sys.argv[2:])
