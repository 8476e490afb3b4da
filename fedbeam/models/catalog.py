"""The built-in models, by name."""

from collections.abc import Callable

import torch

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models import images
from fedbeam.models.beamspace import Beamspace
from fedbeam.models.flhb import Flhb
from fedbeam.models.mlp import Mlp
from fedbeam.models.network import Network
from fedbeam.models.probe import probe_network

_NETWORKS: dict[str, Callable[[ModelSpec], Network]] = {
    "beamspace": Beamspace,
    "probe": probe_network,
    "flhb": Flhb,
    "mlp": Mlp,
    "cnn": images.small_cnn,
    "dense": images.small_dense,
    "resnet18": images.resnet18,
}


def build_network(spec: ModelSpec) -> Network:
    """Return the untrained model. Its values are the same at every call."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return _NETWORKS[spec.model](spec)
