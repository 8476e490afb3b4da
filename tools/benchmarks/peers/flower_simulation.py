"""Flower's simulation, with one Ray actor for each core and clients cached in each actor.

python flower_simulation.py FOLDER_OF_UES SCRATCH_HOME
"""

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

UES, HOME = sorted(Path(sys.argv[1]).glob("*.npz")), Path(sys.argv[2])

# Before Ray is imported: unless all of this is set, it reports usage and probes for a cloud.
HOME.mkdir()
(HOME / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(
    HOME=str(HOME),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_TMPDIR=tempfile.gettempdir(),
    PYTHONPATH=str(Path(__file__).parent),
)


def main() -> None:
    import flwr
    from flower_client import cached_client

    def client_fn(context: Any) -> Any:
        return cached_client(UES[int(context.node_config["partition-id"])]).to_client()

    def mark(metrics: Any) -> dict[str, Any]:
        print("round done", flush=True)
        return {}

    logging.getLogger("flwr").setLevel(logging.ERROR)
    # Of Flower's two simulation engines this is the one that does not poll, and so the faster.
    flwr.simulation.start_simulation(
        client_fn=client_fn,
        num_clients=len(UES),
        client_resources={"num_cpus": 1},
        config=flwr.server.ServerConfig(num_rounds=10**9),
        strategy=flwr.server.strategy.FedAvg(fraction_evaluate=0, fit_metrics_aggregation_fn=mark),
        ray_init_args={
            "address": "local",
            "include_dashboard": False,
            "object_store_memory": 1 << 28,
        },
    )


if __name__ == "__main__":
    main()
