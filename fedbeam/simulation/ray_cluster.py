"""Joins a running Ray cluster. It never starts one, since a new head contacts outside hosts."""

import faulthandler
import logging
import os
import random
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from fedbeam.errors import FedbeamError, InputError, raise_on_sigterm, require_extra
from fedbeam.settings.network import Address

# Should a part of Ray report its use in spite of the switch, the report stays on this machine.
_SILENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
# Despite its name, this keeps Ray on Linux from replacing 127.0.0.1 by the outward address.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Without this, Ray installs handlers in C for the signals of a crash, and never removes them.
_NO_HANDLERS = {"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}
_CONNECT_S = 10.0
MAX_RETRIES = 5
"""How often one run is restarted after it has lost its node or its process."""


@contextmanager
def joined(head: str) -> Iterator[None]:
    """Stay connected to the cluster for the length of a block, then leave the process as it was.

    Ray reads its environment variables on import, so import what uses it only inside the block.
    """
    require_extra("ray", "--ray")
    address = Address.parse(head)
    if not address.is_loopback and os.environ.get("RAY_USE_TLS") != "1":
        raise InputError(
            f"--ray {head} is beyond loopback, where UEs' rows travel only under TLS. "
            "Set RAY_USE_TLS=1 and Ray's certificates, here and on every node."
        )
    _check_answers(address)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # Only our own commands have our handler. A Python caller keeps its handler and its stdout.
    is_command = getattr(on_sigterm, "__module__", None) == raise_on_sigterm.__module__
    with ExitStack() as stack:
        stack.enter_context(_restoring_process())
        os.environ.update(_SILENT | _NO_HANDLERS | (_ON_LOOPBACK if address.is_loopback else {}))
        random_state = random.getstate()
        import ray

        try:
            ray.init(address=head, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise FedbeamError(f"The Ray cluster at {head} cannot be joined: {error}") from None
        random.setstate(random_state)  # Ray has drawn its ports from it.
        if is_command:
            # While it waits, Ray swallows whatever a handler raises, except KeyboardInterrupt.
            _handle_sigterm(signal.default_int_handler)
            # Ray prints messages about lost nodes, and stdout is for results.
            stack.enter_context(redirect_stdout(sys.stderr))
        else:
            _handle_sigterm(on_sigterm)
        stack.callback(ray.shutdown)
        yield


@contextmanager
def _restoring_process() -> Iterator[None]:
    """Undo, on leaving, what importing and starting Ray do to the whole process."""
    environment, excepthook = dict(os.environ), sys.excepthook
    on_sigterm, had_faulthandler = signal.getsignal(signal.SIGTERM), faulthandler.is_enabled()
    try:
        yield
    finally:
        _handle_sigterm(on_sigterm)
        if not had_faulthandler:
            faulthandler.disable()
        sys.excepthook = excepthook
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def _handle_sigterm(handler: Any) -> None:
    """Set SIGTERM's handler only if it differs, since setting one fails off the main thread."""
    if signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)


def worker_slots(device: str | None) -> tuple[int, dict[str, int]]:
    """Return how many workers the cluster holds, and what each should reserve."""
    import ray

    kind = "GPU" if device == "cuda" else "CPU"
    if not (count := int(ray.cluster_resources().get(kind, 0))):
        raise InputError(f"The Ray cluster has no {kind}.")
    return count, {"num_cpus": 1, "num_gpus": int(kind == "GPU")}


def _check_answers(address: Address) -> None:
    """Refuse an address where nothing listens, which Ray would keep trying for many minutes."""
    try:
        socket.create_connection(address, _CONNECT_S).close()
    except OSError as error:
        raise InputError(f"No Ray head answers at {address}: {error.strerror or error}.") from None
