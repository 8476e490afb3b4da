"""A Flower app whose clients send the parameters back."""

from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client_app = ClientApp()
server_app = ServerApp()


@client_app.train()
def train(message: Any, context: Any) -> Any:
    reply = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(reply), reply_to=message)


@server_app.main()
def main(grid: Any, context: Any) -> None:
    FedAvg(fraction_evaluate=0, min_train_nodes=8, min_available_nodes=8).start(
        grid,
        ArrayRecord([np.zeros(514, dtype=np.float32)]),
        num_rounds=100,
        evaluate_fn=lambda *_: print("round done", flush=True),
    )
