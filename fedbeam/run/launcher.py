"""Runs a federation as processes on loopback. It starts the services and never imports them."""

import functools
import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from fedbeam.errors import FedbeamError
from fedbeam.report.writing import preload
from fedbeam.run.federation import Federation
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.processes import Children, Event
from fedbeam.run.root import OnRound
from fedbeam.settings.commands import TrainSettings

logger = logging.getLogger(__name__)

_ROOT = "the server"
Run = Callable[[TrainSettings, Federation, RunFolder, OnRound], Summary]
"""Trains a federation in a folder that is laid out, and returns the root's summary."""


@contextmanager
def launcher(settings: TrainSettings, federation: Federation, folder: RunFolder) -> Iterator[Run]:
    """Start the processes of a run, and yield what sets them to work and then ends them.

    They load their code meanwhile, so a model that must be compiled first costs less time.
    """
    with ExitStack() as processes:
        children = processes.enter_context(Children())
        optimizers = {name: f"the optimizer of {name}" for name in _tuning(settings, federation)}
        children.spawn(_ROOT, "bs_server", lock=folder.lock)
        children.spawn_fork_pool(list(federation.ues), "ue_agent")
        for name in federation.edges:
            children.spawn(name, "bs_server")
        for name in optimizers.values():
            children.spawn(name, "edge_optimizer")
        yield functools.partial(_launch, processes, children, optimizers)


def _launch(
    processes: ExitStack,
    children: Children,
    optimizers: dict[str, str],
    settings: TrainSettings,
    federation: Federation,
    folder: RunFolder,
    on_round: OnRound,
) -> Summary:
    with ThreadPoolExecutor(1) as background, processes:
        endpoints = _start(children, {name: {} for name in optimizers.values()})

        def server_arguments(name: str) -> dict[str, Any]:
            optimizer = endpoints[optimizers[name]] if name in optimizers else settings.optimizer
            own, validation = settings, federation.validation
            if name != _ROOT:
                own, validation = federation.for_edge(name, settings)
            return {"settings": own, "optimizer": optimizer, "validation": validation}

        root = server_arguments(_ROOT) | {"folder": folder, "data_sha256": federation.fingerprint()}
        root_address = _start(children, {_ROOT: root})[_ROOT]
        out = folder.path if federation.sites else None
        edges = {
            name: server_arguments(name) | {"name": name, "parent": root_address, "out": out}
            for name in federation.edges
        }
        edge_addresses = _start(children, edges)
        servers = {
            ue: edge_addresses[edge] for edge, group in federation.edges.items() for ue in group
        }
        for name, rows in federation.ues.items():
            server = servers.get(name, root_address)
            children.instruct(
                name,
                name=name,
                rows=rows,
                server=server,
                state=folder.ue_states,
                files=settings.plugins,
            )
        if settings.report:
            background.submit(preload)  # On the main thread, an import could swallow a signal.
        return _follow(children, {*federation.sites}, settings.rounds, on_round)


def _tuning(settings: TrainSettings, federation: Federation) -> Collection[str]:
    """Return the servers that need an optimizer started for them."""
    if settings.optimizer or not settings.active_tuner:
        return ()
    return federation.edges if settings.tune_mode == "local" else (_ROOT,)


def _start(children: Children, arguments: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Send services their arguments, and return the address at which each one listens."""
    for name, own in arguments.items():
        children.instruct(name, **own)
    addresses: dict[str, str] = {}
    while len(addresses) < len(arguments):
        event = children.next_event()
        if event.kind != "listening":
            raise _error(event)
        addresses[event.child] = event.value
    return addresses


def _follow(children: Children, sites: set[str], num_rounds: int, on_round: OnRound) -> Summary:
    """Pass on the root's rounds until it and the sites are done.

    After the start, other children may fail.
    """
    is_under_way, awaited, summary = False, {_ROOT, *sites}, Summary()
    while awaited:
        event = children.next_event()
        if event.kind == "started":
            is_under_way = True
        elif event.kind == "round":
            on_round(event.value, num_rounds)
        elif event.kind == "done":
            awaited.discard(event.child)
            summary = event.value if event.child == _ROOT else summary
        elif event.child in awaited or not is_under_way:
            raise _error(event)
        else:
            logger.warning("Going on without %s. %s", event.child, event.value)
    return summary


def _error(event: Event) -> Exception:
    return event.value if event.kind != "done" else FedbeamError(f"{event.child} was stopped.")
