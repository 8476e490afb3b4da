"""Has the kernel limit the time and memory of a process that runs somebody else's graph."""

import functools
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def limited(max_s: float, max_memory_mb: int) -> Iterator[None]:
    """Count processor time, so that a busy or suspended device is not taken for a greedy model.

    The timer's signal has no handler, so it ends the process even in the middle of an operator.
    """
    if sys.platform == "win32":
        raise NotImplementedError
    _limit_memory(max_memory_mb << 20)
    signal.setitimer(signal.ITIMER_PROF, max_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@functools.cache
def _limit_memory(more_bytes: int) -> None:
    """Limit the growth from the first call on, when the rows and gRPC's threads are in place."""
    if sys.platform == "win32":
        raise NotImplementedError
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash must not write the rows out.
    if sys.platform == "linux":
        held_bytes = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
        _, most = resource.getrlimit(resource.RLIMIT_AS)
        if most == resource.RLIM_INFINITY or held_bytes + more_bytes < most:
            resource.setrlimit(resource.RLIMIT_AS, (held_bytes + more_bytes,) * 2)
