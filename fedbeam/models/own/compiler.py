"""From a user's file, function or module to a checked bundle."""

import copy
import importlib.util
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.errors import InputError, suggest
from fedbeam.models.compiler import compile_network
from fedbeam.models.own.blame import blaming
from fedbeam.models.own.checks import check_against_torch, check_layers, try_out
from fedbeam.models.own.networks import module_input_shape, own_network

Build = Callable[[tuple[int, ...], int], nn.Module]
"""Is given the shape of one row and the number of classes."""
Source = nn.Module | Build


def load_build(file: Path, name: str) -> Build:
    """Run a user's file, which may import its neighbours. Only for a process of its own."""
    sys.path.insert(0, str(file.resolve().parent))
    found = importlib.util.spec_from_file_location("own_model", file)
    if found is None or found.loader is None:
        raise InputError(f"{file} is not a Python file.")
    with blaming(f"{file} cannot be loaded"):
        loaded = sys.modules[found.name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(loaded)
    if name not in vars(loaded):
        raise InputError(f"{file} defines no '{name}'.{suggest(name, vars(loaded))}")
    build: Build = getattr(loaded, name)
    return build


def compile_own(source: Source, spec: ModelSpec, seed: int) -> Bundle:
    """`seed` fixes the first values that `source` draws. A module is left as it is."""
    shape = module_input_shape(spec)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), _quiet_exporter():
        torch.manual_seed(seed)
        with blaming(
            f"Building the model for rows of {shape} and {spec.num_classes} classes fails"
        ):
            is_built = isinstance(source, nn.Module)
            built = copy.deepcopy(source) if is_built else source(shape, spec.num_classes)
            module = check_layers(built).cpu().float()
        network = own_network(spec, module, try_out(module, shape, spec.num_classes))
        with blaming("The model runs in torch, but cannot be compiled", module):
            bundle = compile_network(network, spec)
            check_against_torch(bundle, network)
    return bundle


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It remarks on its own internals, which no user can act on. Afterwards all is as it was."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
