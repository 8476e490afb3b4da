"""Many children of one module, forked from a process that has loaded its code once.

Loading numpy, gRPC and onnxruntime is most of what a short run costs each agent. Forking is safe
here because none of them has started a thread yet.
"""

import gc
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

BROOD_FLAG = "--brood"


def member_argument(name: str, stdin: int, stdout: int) -> str:
    return f"{stdin}:{stdout}:{name}"


def fork_members(arguments: Sequence[str]) -> None:
    """Return in each member, with its own pipes as stdin and stdout. This process reaps them."""
    members = [argument.split(":", 2) for argument in arguments]
    pipes = [int(pipe) for member in members for pipe in member[:2]]
    gc.freeze()  # Or the first collection would copy every shared page.
    living = set()
    for stdin, stdout, name in members:
        if (pid := os.fork()) == 0:
            os.dup2(int(stdin), 0)
            os.dup2(int(stdout), 1)
            _close(pipes)
            with suppress(OSError):  # For whoever runs `ps`, on Linux.
                Path("/proc/self/comm").write_text(name)
            return
        living.add(pid)
    _close(pipes)
    signal.signal(signal.SIGTERM, lambda *_: _kill(living))
    while living:
        living.discard(os.wait()[0])
    os._exit(0)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _kill(pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
