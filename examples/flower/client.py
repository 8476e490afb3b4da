"""A plain Flower client, which knows nothing of fedbeam: python client.py HOST:PORT NUMBER."""

import sys
import time

import offline  # noqa: F401

# isort: split
import flwr
import numpy as np
import task


class Ue(flwr.client.NumPyClient):
    def __init__(self, number):
        self.number, self.rows = number, task.read_share(number)

    def get_properties(self, config):
        return {"name": f"ue{self.number}"}

    def fit(self, parameters, config):
        started = time.perf_counter()
        rng = np.random.default_rng([config["seed"], config["round"], self.number])
        weights = task.descend(parameters[0], *self.rows, config["local_steps"], rng)
        return [weights], len(self.rows[1]), {"compute_s": time.perf_counter() - started}


if __name__ == "__main__":
    client = Ue(int(sys.argv[2])).to_client()
    flwr.client.start_client(server_address=sys.argv[1], client=client, max_retries=30)
