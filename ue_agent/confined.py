"""The process in which an agent runs one custom model, under limits that the kernel holds."""

import functools
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.errors import FedbeamError
from fedbeam.run.processes import Tell, serve_parent
from fedbeam.settings.commands import AgentSettings
from fedbeam.wire.jobs.calls import Call
from ue_agent.agent import introduce
from ue_agent.job_host import JobHost

_OUT_OF_MEMORY = ("MemoryError", "bad_alloc", "Failed to allocate")


def work(tell: Tell, name: str, rows: Dataset, call: Call, settings: AgentSettings) -> None:
    host = JobHost(name, rows, call, settings.out, functools.partial(_limited, settings))
    try:
        host.take_part(introduce(settings)[1])
    except Exception as error:  # onnxruntime's errors share no narrower base.
        if any(sign in repr(error) for sign in _OUT_OF_MEMORY):
            raise FedbeamError(
                f"The model needs over this UE's --max-memory-mb of {settings.max_memory_mb}."
            ) from None
        raise FedbeamError(str(error)) from None


@contextmanager
def _limited(settings: AgentSettings) -> Iterator[None]:
    """With no handler, the alarm ends the process even in the middle of an operator."""
    _limit_memory(settings.max_memory_mb << 20)
    signal.setitimer(signal.ITIMER_REAL, settings.max_order_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@functools.cache
def _limit_memory(more_bytes: int) -> None:
    """Count from the first call, when the rows and gRPC's threads have their address space."""
    held_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    _, most = resource.getrlimit(resource.RLIMIT_AS)
    if most == resource.RLIM_INFINITY or held_bytes + more_bytes < most:
        resource.setrlimit(resource.RLIMIT_AS, (held_bytes + more_bytes,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash must not write the rows out.


if __name__ == "__main__":
    serve_parent(work)
