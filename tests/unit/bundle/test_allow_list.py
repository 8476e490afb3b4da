"""The allow-list covers what the compiler makes of the usual layers and their gradients."""

import torch
from torch import nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.verify import check_bundle
from fedbeam.models.compile.graphs import compile_network
from fedbeam.models.network import Network, Port


class UsualLayers(Network):
    ports = training_ports = (Port("image", (1, 8, 8)),)

    def __init__(self):
        super().__init__()
        self.planes = nn.Sequential(
            *(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU()),
            *(nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Flatten(2), nn.Conv1d(4, 4, 1), nn.Tanh()),
        )
        self.mix = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 12), nn.GELU())
        self.head = nn.Linear(4, 3)

    def scores(self, inputs):
        query, key, value = self.mix(self.planes(inputs["image"])).chunk(3, dim=2)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            attended = nn.functional.scaled_dot_product_attention(query, key, value)
        return self.head(attended.mean(1))


def test_a_model_of_the_usual_layers_is_accepted():
    spec = ModelSpec(model="usual", kind="image", input_shape=(1, 8, 8), output_grid=(3,))

    assert check_bundle(compile_network(UsualLayers(), spec).to_bytes()) is None
