"""Chooses how the UEs of this process compute."""

from collections.abc import Mapping
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.simulation.local import LocalTransport
from fedbeam.wire.ue_host import UeHost


def simulated_ues(ues: Mapping[str, Dataset], state: Path, device: str | None) -> LocalTransport:
    """Return a transport to UEs on onnxruntime or, with a `device`, on torch."""
    if device is None:
        return LocalTransport([UeHost(name, rows, state) for name, rows in ues.items()])
    from fedbeam.simulation.batched import BatchedTransport

    return BatchedTransport(ues, state, device)
