"""Child processes that end when their parent does, however it ends.

A child is `python -m MODULE`, whose `__main__` calls `serve_parent`. It gets its arguments, and
sends events back, over pipes that only the two hold. When the parent's end of the pipe closes,
which even `kill -9` brings about, the first child exits, and after it the rest. The order matters:
a server that saw its agents die would close a round without them, and might save it.

A fork pool starts many children of one module from a process that has imported it once. Importing
numpy, gRPC and onnxruntime is most of what a short run costs each agent.
"""

import gc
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
from pathlib import Path
from typing import IO, Any, Self, cast

from fedbeam.errors import FedbeamError, Terminated, raise_on_sigterm

logger = logging.getLogger(__name__)


_GRACE_S = 10.0
_FORK_POOL_FLAG = "--fork-pool"

Tell = Callable[[str, Any], None]
"""A child calls this to send its parent an event: the kind, and a value."""


@dataclass(frozen=True)
class Event:
    """A message from a child to its parent.

    The last one has the kind "done" with the result, "failed" with the error that the child
    raised, or "lost" if the process died. Other kinds are the child's own.
    """

    child: str
    kind: str
    value: Any


class Children:
    """The parent's handle on its child processes. Leaving the `with` block ends them all."""

    def __init__(self) -> None:
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._inboxes: dict[str, IO[bytes]] = {}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._first: str | None = None
        # Nothing is written to this pipe. Later children read it to learn that both this process
        # and the first child, which hold its other end, have gone.
        self._lifeline, self._lifeline_writer = os.pipe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ask every child to stop, so that a server can write a checkpoint, and then kill them.

        The first child is stopped before the rest, since it must not see them leave.
        """
        give_up_at = time.monotonic() + _GRACE_S
        processes = [*dict.fromkeys(self._processes.values())]
        try:
            for group in (processes[:1], processes[1:]):
                for process in group:
                    process.terminate()
                for process in group:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(max(0, give_up_at - time.monotonic()))
        finally:
            for name in list(self._processes):
                self.dismiss(name)
            os.close(self._lifeline)
            os.close(self._lifeline_writer)

    def spawn(self, name: str, module: str, keep_fds: Sequence[int] = ()) -> None:
        """Start a child, which loads its code and then waits for `instruct`."""
        self._first = self._first or name
        end = self._lifeline_writer if name == self._first else self._lifeline
        # The child ignores its name, which is on the command line only to be shown by `ps`.
        process = _start([module, name], subprocess.PIPE, (*keep_fds, end))
        self._adopt(name, process, cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout))

    def spawn_fork_pool(self, names: Sequence[str], module: str) -> None:
        """Start many children from one import of their module. In the end they are killed."""
        pipes = {name: (*os.pipe(), *os.pipe()) for name in names}
        theirs = {name: (stdin, stdout) for name, (stdin, _, _, stdout) in pipes.items()}
        workers = [f"{stdin}:{stdout}:{name}" for name, (stdin, stdout) in theirs.items()]
        keep_fds = sum(theirs.values(), (self._lifeline,))
        process = _start([module, _FORK_POOL_FLAG, *workers], subprocess.DEVNULL, keep_fds)
        for name, (stdin, inbox, outbox, stdout) in pipes.items():
            os.close(stdin)
            os.close(stdout)
            self._adopt(name, process, os.fdopen(inbox, "wb"), os.fdopen(outbox, "rb"))

    def instruct(self, name: str, /, **arguments: Any) -> None:
        """Send a child the arguments of its work."""
        with suppress(BrokenPipeError):  # A child that has died is reported as an event.
            lifeline = None if name == self._first else self._lifeline
            pickle.dump((arguments, lifeline), self._inboxes[name], pickle.HIGHEST_PROTOCOL)
            self._inboxes[name].flush()

    def dismiss(self, name: str) -> int:
        """Forget a child, and kill it if it has not ended. Return its exit status."""
        process = self._processes.pop(name)
        process.kill()
        process.wait()
        with suppress(BrokenPipeError):
            self._inboxes.pop(name).close()
        return process.returncode

    def next_event(self) -> Event:
        while (event := self._events.get()).kind == "log":
            logger.warning("%s", event.value)
        return event

    def _adopt(
        self, name: str, process: subprocess.Popen[bytes], inbox: IO[bytes], outbox: IO[bytes]
    ) -> None:
        self._processes[name], self._inboxes[name] = process, inbox
        threading.Thread(target=self._listen, args=(name, process, outbox), daemon=True).start()

    def _listen(self, name: str, process: subprocess.Popen[bytes], outbox: IO[bytes]) -> None:
        with outbox, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._events.put(event := Event(name, *pickle.load(outbox)))
                if event.kind in ("done", "failed"):
                    return
        how = "has died"
        if process.stdout is outbox:  # Only its fork pool learns a worker's status.
            status = process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        self._events.put(Event(name, "lost", FedbeamError(f"The process of {name} {how}.")))


def _start(arguments: list[str], pipes: int, keep_fds: Sequence[int]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", *arguments],
        stdin=pipes,
        stdout=pipes,
        pass_fds=keep_fds,
        process_group=0,  # Ctrl-C reaches the parent alone, which stops the rest in order.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )


def serve_parent(work: Callable[..., Any]) -> None:
    """Run as a child: call `work(tell, **arguments)`, and send back its result or its error."""
    if sys.argv[1:2] == [_FORK_POOL_FLAG]:
        _fork_workers(sys.argv[2:])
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
        arguments, lifeline = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
        try:
            ending = "done", work(tell, **arguments)
        except (FedbeamError, OSError) as error:
            ending = "failed", error
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent sends SIGTERM right after this.
        tell(*ending)
    os._exit(0)  # Everything is written; tearing the interpreter down would only take time.


def _exit_with_parent(lifeline: int | None) -> None:
    os.read(0, 1)
    if lifeline is not None:
        os.read(lifeline, 1)
    os._exit(1)


def _fork_workers(arguments: Sequence[str]) -> None:
    """Fork a worker for each STDIN:STDOUT:NAME, and return in it. This process only reaps them.

    Forking is safe because no library has started a thread yet.
    """
    workers = [argument.split(":", 2) for argument in arguments]
    pipes = [int(pipe) for worker in workers for pipe in worker[:2]]
    gc.freeze()  # Without this, the first garbage collection would copy every shared page.
    living = set()
    for stdin, stdout, name in workers:
        if (pid := os.fork()) == 0:
            os.dup2(int(stdin), 0)
            os.dup2(int(stdout), 1)
            _close(pipes)
            with suppress(OSError):  # On Linux, this names the process in `ps`.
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
