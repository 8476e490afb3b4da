"""A Flower client that takes one SGD step a round. Its parameters are one flat array."""

import functools
from pathlib import Path
from typing import Any

import flwr
import torch
from beamspace_torch import BATCH_SIZE, RATE, Beamspace, read_parts
from torch.nn.utils import parameters_to_vector, vector_to_parameters


class BeamClient(flwr.client.NumPyClient):
    def __init__(self, path: Path) -> None:
        self.model, self.parts = Beamspace(), read_parts(path)

    def get_parameters(self, config: Any) -> list[Any]:
        return [parameters_to_vector(self.model.parameters()).detach().numpy()]

    def fit(self, parameters: list[Any], config: Any) -> tuple[list[Any], int, dict[str, Any]]:
        vector_to_parameters(torch.tensor(parameters[0]), self.model.parameters())
        rows = self.parts[0]
        loss = self.model.loss(rows[torch.randperm(len(rows))[:BATCH_SIZE]])
        # By hand: torch.optim would import a second's worth of compiler.
        gradient = parameters_to_vector(torch.autograd.grad(loss, list(self.model.parameters())))
        return [parameters[0] - RATE * gradient.numpy()], len(rows), {}

    def evaluate(self, parameters: list[Any], config: Any) -> tuple[float, int, dict[str, Any]]:
        vector_to_parameters(torch.tensor(parameters[0]), self.model.parameters())
        rows = self.parts[config["part"]]
        return 1 - self.model.gain(rows), len(rows), {}


@functools.cache
def cached_client(path: Path) -> BeamClient:
    return BeamClient(path)
