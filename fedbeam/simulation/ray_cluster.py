"""Joins a running Ray cluster. It never starts one, since a head calls out unless stopped."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from fedbeam.errors import FedbeamError, InputError, require_extra
from fedbeam.settings.address import Address

# Should a part of Ray report its use in spite of the switch, the report stays on this machine.
_SILENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
# Despite its name, this keeps Ray on Linux from trading 127.0.0.1 for the outward address.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_CONNECT_S = 10.0
MAX_RETRIES = 5
"""How often one run may lose its node or its process, and be taken up again."""


@contextmanager
def joined(head: str) -> Iterator[None]:
    """Ray reads its switches on import, so import what uses it only inside this block."""
    require_extra("ray", "--ray")
    address = Address.parse(head)
    if not address.is_loopback and os.environ.get("RAY_USE_TLS") != "1":
        raise InputError(
            f"--ray {head} is beyond loopback, where UEs' rows travel only under TLS. "
            "Set RAY_USE_TLS=1 and Ray's certificates, here and on every node."
        )
    _check_answers(address)
    os.environ.update(_SILENT | (_ON_LOOPBACK if address.is_loopback else {}))
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=head, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise FedbeamError(f"The Ray cluster at {head} cannot be joined: {error}") from None
    # While it waits, Ray swallows whatever a signal handler raises, except KeyboardInterrupt.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with redirect_stdout(sys.stderr):  # Ray prints news of lost nodes; stdout is for results.
        try:
            yield
        finally:
            ray.shutdown()
            signal.signal(signal.SIGTERM, on_sigterm)


def places(device: str | None) -> tuple[int, dict[str, int]]:
    """Return how many workers the cluster holds, and what each should reserve."""
    import ray

    kind = "GPU" if device == "cuda" else "CPU"
    if not (count := int(ray.cluster_resources().get(kind, 0))):
        raise InputError(f"The Ray cluster has no {kind}.")
    return count, {"num_cpus": 1, "num_gpus": int(kind == "GPU")}


def _check_answers(address: Address) -> None:
    """Ray itself would keep trying for many minutes."""
    try:
        socket.create_connection(address, _CONNECT_S).close()
    except OSError as error:
        raise InputError(f"No Ray head answers at {address}: {error.strerror or error}.") from None
