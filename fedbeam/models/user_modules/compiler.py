"""Compiles a user's module or loss to a checked bundle, and returns trained values to torch."""

import copy
import importlib.util
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.errors import InputError, suggest
from fedbeam.models.compile.graphs import compile_network
from fedbeam.models.network import Network, build_network, seeded
from fedbeam.models.objectives import Loss, Objective, UserObjective
from fedbeam.models.user_modules.checks import check_against_torch, inspect_loss, inspect_module
from fedbeam.models.user_modules.errors import user_errors
from fedbeam.models.user_modules.layers import check_layers
from fedbeam.models.user_modules.network import (
    PREFIX,
    UserNetwork,
    module_input_shape,
    user_network,
)
from fedbeam.ndarrays import Array
from fedbeam.settings.models import CUSTOM
from fedbeam.settings.task import CodeReference

Build = Callable[[tuple[int, ...], int], nn.Module]
"""Builds a module from the shape of one row and the number of classes."""
Source = nn.Module | Build
StateDict = dict[str, Tensor]


def compile_user_code(
    spec: ModelSpec,
    seed: int,
    model: Source | CodeReference | None = None,
    loss: Loss | CodeReference | None = None,
) -> Bundle:
    """Compile a user's model, loss or both, and check the bundle against torch.

    Args:
        seed: fixes the first values that `model` draws.
        model: None for the spec's built-in network. A module is copied, and left as it is.
        loss: None for the cross-entropy.
    """
    with _torch_for_compiling(), _loaded(model, loss) as (source, function), seeded(seed):
        is_built_in, objective = spec.model != CUSTOM, Objective(spec)
        network, state = (build_network(spec), {}) if is_built_in else _network(spec, source)
        if loss is not None:
            inspect_loss(objective := UserObjective(spec, function), network)
        what = "model" if loss is None else "model with its loss"
        module = network.own if isinstance(network, UserNetwork) else None
        with user_errors(f"The {what} runs in torch, but cannot be compiled", module):
            bundle = _with_state(compile_network(network, spec, objective), state)
            check_against_torch(bundle, network, objective)
    return bundle


def state_dict(bundle: Bundle, learned: Mapping[str, Array]) -> StateDict:
    """Return the state of the torch module that a bundle was compiled from, with learned values."""
    prefix = PREFIX if bundle.manifest.spec.model == CUSTOM else ""
    state = {
        name.removeprefix(prefix): torch.tensor(values)
        for name, values in bundle.module_state(learned).items()
        if name.startswith(prefix)
    }
    # The graphs take a variance below 0 as 0, where torch would give NaN.
    return state | {key: x.clamp(min=0) for key, x in state.items() if key.endswith("running_var")}


def _network(spec: ModelSpec, source: Source) -> tuple[Network, StateDict]:
    """Return the user's module as a network that is ready to be traced, and the module's state."""
    shape = module_input_shape(spec)
    with user_errors(
        f"Building the model for rows of {shape} and {spec.num_classes} classes fails"
    ):
        is_built = isinstance(source, nn.Module)
        module = copy.deepcopy(source) if is_built else source(shape, spec.num_classes)
    if not isinstance(module, nn.Module):
        raise InputError(f"The model should be a torch.nn.Module, got {type(module).__name__}.")
    check_layers(module)
    network = user_network(spec, module.cpu().float())
    inspect_module(network, spec)
    state = module.state_dict(prefix=PREFIX, keep_vars=True)
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.num_batches_tracked = None  # Nothing reads this count, and no graph can keep it.
    return network, state


def _with_state(bundle: Bundle, state: StateDict) -> Bundle:
    """Add to the bundle those entries of a module's state that are no inputs of its graphs."""
    in_graphs = {*bundle.frozen, *(layer.name for layer in bundle.manifest.layers)}
    names = {id(state[name]): name for name in in_graphs & state.keys()}
    rest = {name: x for name, x in state.items() if name not in in_graphs and torch.is_tensor(x)}
    return bundle.with_module_state(
        {name: x.detach().numpy().copy() for name, x in rest.items() if id(x) not in names},
        {name: names[id(x)] for name, x in rest.items() if id(x) in names},
    )


@contextmanager
def _loaded(*given: object) -> Iterator[list[Any]]:
    """Yield the objects, with what each `CodeReference` names in its place.

    A file may import its neighbours until the block ends. One that is named twice is run once.
    """
    files = {each.file for each in given if isinstance(each, CodeReference)}
    path_before, defined = sys.path[:], {}
    try:
        for file in sorted(files):
            sys.path.insert(0, str(file.resolve().parent))
            found = importlib.util.spec_from_file_location(f"own_{file.stem}", file)
            if found is None or found.loader is None:
                raise InputError(f"{file} is not a Python file.")
            with user_errors(f"{file} cannot be loaded"):
                loaded = sys.modules[found.name] = importlib.util.module_from_spec(found)
                found.loader.exec_module(loaded)
            defined[file] = vars(loaded)
        yield [_look_up(x, defined[x.file]) if isinstance(x, CodeReference) else x for x in given]
    finally:
        sys.path[:] = path_before


def _look_up(code: CodeReference, defined: Mapping[str, object]) -> object:
    if code.name not in defined:
        raise InputError(f"{code.file} defines no '{code.name}'.{suggest(code.name, defined)}")
    return defined[code.name]


@contextmanager
def _torch_for_compiling() -> Iterator[None]:
    """Set torch up for tracing, and afterwards leave it as it was.

    The exporter warns about its own internals, which no user can act on. Without oneDNN, torch
    unrolls an LSTM into plain operators, as it does the other recurrent layers.
    """
    onednn: Any = torch.backends.mkldnn
    with ExitStack() as undo, warnings.catch_warnings(action="ignore"), torch.enable_grad():
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        undo.callback(setattr, onednn, "enabled", onednn.enabled)
        onednn.enabled = False
        yield
