"""Flower's FedAvg, with its participants and local steps taken from fedbeam's optimizer."""

import argparse
import json
import logging
from dataclasses import asdict

import offline  # noqa: F401

# isort: split
import flwr
import numpy as np
import task
from flwr.common import FitIns, GetPropertiesIns, ndarrays_to_parameters, parameters_to_ndarrays

import fedbeam

# The fixed settings: every UE in every round, and about one pass over its rows.
PARTICIPANTS, LOCAL_STEPS = task.NUM_UES, 25
MAX_ROUNDS = 500


class TunedFedAvg(flwr.server.strategy.FedAvg):
    def __init__(self, run, target, seed):
        first = ndarrays_to_parameters([task.untrained()])
        super().__init__(initial_parameters=first, fraction_evaluate=0)
        self.run, self.target, self.seed = run, target, seed
        self.validation, self.accuracies, self.names = task.read_share(task.NUM_UES), [], {}

    def configure_fit(self, server_round, parameters, client_manager):
        if self.accuracies and self.accuracies[-1] >= self.target:
            # Flower's server cannot stop early. It passes over empty rounds, and would log each.
            logging.getLogger("flwr").setLevel(logging.WARNING)
            return []
        if server_round == 1:
            client_manager.wait_for(task.NUM_UES)
        knobs, clients = self.run.knobs, sorted(client_manager.all().values(), key=self.name_of)
        order = np.random.default_rng([self.seed, server_round]).permutation(len(clients))
        config = {"local_steps": knobs.local_steps, "round": server_round, "seed": self.seed}
        return [(clients[at], FitIns(parameters, config)) for at in order[: knobs.participants]]

    def aggregate_fit(self, server_round, results, failures):
        results = sorted(results, key=lambda result: self.name_of(result[0]))
        parameters, metrics = super().aggregate_fit(server_round, results, failures)
        if parameters:
            weights = parameters_to_ndarrays(parameters)[0]
            self.accuracies.append(task.accuracy(weights, *self.validation))
            self.run.report(self.accuracies[-1], [self.work_of(*result) for result in results])
        return parameters, metrics

    def work_of(self, client, result):
        return fedbeam.UeWork(
            name=self.name_of(client),
            num_samples=self.run.knobs.local_steps * task.BATCH_SIZE,
            payload_bytes=sum(map(len, result.parameters.tensors)),
            compute_s=result.metrics["compute_s"],
        )

    def name_of(self, client):
        if client.cid not in self.names:
            answer = client.get_properties(GetPropertiesIns({}), timeout=None, group_id=None)
            self.names[client.cid] = answer.properties["name"]
        return self.names[client.cid]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", default="127.0.0.1:8080")
    parser.add_argument("--optimizer", default="tcp://127.0.0.1:5555")
    parser.add_argument("--name", default="flower", help="the run's label in the metrics")
    parser.add_argument("--prefer", help="four weights; without them the settings stay fixed")
    parser.add_argument("--target", type=float, default=0.68)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    with fedbeam.TunedRun(
        flags.optimizer,
        flags.name,
        num_ues=task.NUM_UES,
        participants=PARTICIPANTS,
        local_steps=LOCAL_STEPS,
        batch_size=task.BATCH_SIZE,
        num_parameters=task.untrained().size,
        target=flags.target,
        prefer=flags.prefer,
    ) as run:
        strategy = TunedFedAvg(run, flags.target, flags.seed)
        config = flwr.server.ServerConfig(num_rounds=MAX_ROUNDS)
        flwr.server.start_server(server_address=flags.listen, config=config, strategy=strategy)
    result = {"rounds": len(strategy.accuracies), "accuracy": strategy.accuracies[-1]}
    print(json.dumps(result | {"knobs": asdict(run.knobs), "costs": asdict(run.costs)}))


if __name__ == "__main__":
    main()
