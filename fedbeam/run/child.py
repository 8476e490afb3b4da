"""Child processes that end when their parent does, however it ends.

A child is `python -m MODULE`, whose `__main__` calls `serve_parent`. It gets its arguments, and
sends events back, over pipes that only the two hold. When the parent's end of the pipe closes,
which even `kill -9` brings about, the child exits.
"""

import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self, cast

from fedbeam.errors import FedbeamError, Terminated, raise_on_sigterm

logger = logging.getLogger(__name__)

Tell = Callable[[str, Any], None]
"""Sends the parent an event: its kind and its value."""
_GRACE_S = 10.0


@dataclass(frozen=True)
class Event:
    """`kind` is the child's own, or "done" with the result, or "failed" or "lost" with why."""

    child: str
    kind: str
    value: Any


class Children:
    def __init__(self) -> None:
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ask every child to stop, so that a server can write a checkpoint; then insist."""
        give_up_at = time.monotonic() + _GRACE_S
        try:
            for process in self._processes.values():
                process.terminate()
            for process in self._processes.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, give_up_at - time.monotonic()))
        finally:
            for process in self._processes.values():
                _end(process)

    def spawn(self, name: str, module: str, keep_fds: Sequence[int] = ()) -> None:
        """Start a child, which loads its code and then waits for `instruct`."""
        process = self._processes[name] = subprocess.Popen(
            [sys.executable, "-P", "-m", module, name],  # The name is for whoever runs `ps`.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=keep_fds,
            process_group=0,  # Ctrl-C reaches the parent alone, which stops the rest in order.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        threading.Thread(target=self._listen, args=(name, process), daemon=True).start()

    def instruct(self, name: str, /, **arguments: Any) -> None:
        pipe = cast(IO[bytes], self._processes[name].stdin)
        with suppress(BrokenPipeError):  # Its death is among the events.
            pickle.dump(arguments, pipe, pickle.HIGHEST_PROTOCOL)
            pipe.flush()

    def dismiss(self, name: str) -> None:
        """Let go of a child that has sent its last event."""
        _end(self._processes.pop(name))

    def next_event(self) -> Event:
        while (event := self._events.get()).kind == "log":
            logger.warning("%s", event.value)
        return event

    def _listen(self, name: str, process: subprocess.Popen[bytes]) -> None:
        with cast(IO[bytes], process.stdout) as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._events.put(event := Event(name, *pickle.load(pipe)))
                if event.kind in ("done", "failed"):
                    return
        status = process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        self._events.put(Event(name, "lost", FedbeamError(f"The process of {name} {how}.")))


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    with suppress(BrokenPipeError):
        cast(IO[bytes], process.stdin).close()


def serve_parent(work: Callable[..., Any]) -> None:
    """Be a child: call `work(tell, **arguments)`, and send the parent its result or its error."""
    pipe, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # Whatever a library prints must not get among the events.

    def tell(kind: str, value: Any) -> None:
        with lock, suppress(BrokenPipeError):
            pipe.write(pickle.dumps((kind, value)))
            pipe.flush()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell("log", record.getMessage())

    logging.basicConfig(handlers=[Forward()])
    raise_on_sigterm()
    with suppress(Terminated, EOFError, pickle.UnpicklingError):
        arguments = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        try:
            ending = "done", work(tell, **arguments)
        except (FedbeamError, OSError) as error:
            ending = "failed", error
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent sends it as soon as it hears.
        tell(*ending)
    os._exit(0)  # Everything is written; tearing the interpreter down would only take time.


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
