"""Child processes that end when their parent does, however it ends.

A child is `python -m MODULE`, whose `__main__` calls `serve_parent`. It gets its arguments, and
sends events back, over pipes that only the two hold. When the parent's end of the pipe closes,
which even `kill -9` brings about, the first child exits, and after it the rest. The order matters:
a server that saw its agents die would close a round without them, and might save it.

A fork pool starts many children of one module from a process that has imported it once. Importing
numpy, gRPC and onnxruntime is most of what a short run costs each agent. Only Linux has the pool:
Windows cannot fork, and the system libraries of macOS are not safe to use after a fork.

Windows has no SIGTERM between processes, so there a byte on the child's pipe stands for it.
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
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, Self, cast

from fedbeam.errors import FedbeamError, Terminated, raise_on_sigterm
from fedbeam.waiting import take

logger = logging.getLogger(__name__)


_GRACE_S = 10.0
_FORK_POOL_FLAG = "--fork-pool"
_STOP = b"\0"  # No pickle begins with this byte.
_tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()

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


def num_cores() -> int:
    """Return the number of processor cores that this process may use."""
    if sys.platform == "linux" and hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Children:
    """The parent's handle on its child processes. Leaving the `with` block ends them all."""

    def __init__(self) -> None:
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._inboxes: dict[str, IO[bytes]] = {}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._first: str | None = None
        self._first_pid = 0
        # Nothing is written to this pipe. Later children read it to learn that both this process
        # and the first child, which hold its other end, have gone. On Windows, whose children
        # inherit no descriptors, they wait for the first child by its process id instead.
        self._lifeline, self._lifeline_writer = os.pipe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ask every child to stop, so that a server can write a checkpoint, and then kill them.

        The first child is stopped before the rest, since it must not see them leave.
        """
        give_up_at = time.monotonic() + _GRACE_S
        processes = [*{process: name for name, process in self._processes.items()}.items()]
        try:
            for group in (processes[:1], processes[1:]):
                for process, name in group:
                    if sys.platform == "win32":
                        with suppress(OSError):
                            os.write(self._inboxes[name].fileno(), _STOP)
                    else:
                        process.terminate()
                for process, _name in group:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(max(0, give_up_at - time.monotonic()))
        finally:
            for name in list(self._processes):
                self.dismiss(name)
            os.close(self._lifeline)
            os.close(self._lifeline_writer)

    def spawn(self, name: str, module: str, lock: int | None = None) -> None:
        """Start a child, which loads its code and waits for `instruct`. It inherits `lock`."""
        self._first = self._first or name
        end = self._lifeline_writer if name == self._first else self._lifeline
        # The child ignores its name, which is on the command line only to be shown by `ps`.
        process = _start([module, name], subprocess.PIPE, [end] if lock is None else [end, lock])
        self._first_pid = self._first_pid or process.pid
        self._adopt(name, process, cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout))

    def spawn_fork_pool(self, names: Sequence[str], module: str) -> None:
        """Start many children from one import of their module. In the end they are killed."""
        if sys.platform != "linux" or not hasattr(os, "fork"):
            for name in names:
                self.spawn(name, module)
            return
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
        first = self._first_pid if sys.platform == "win32" else self._lifeline
        self.send(name, (arguments, None if name == self._first else first))

    def send(self, name: str, task: object) -> None:
        """Send a further task to a child that is at work. It gets this from `next_task`."""
        with suppress(OSError):  # A child that has died is reported as an event.
            pickle.dump(task, self._inboxes[name], pickle.HIGHEST_PROTOCOL)
            self._inboxes[name].flush()

    def dismiss(self, name: str) -> int:
        """Forget a child, and kill it if it has not ended. Return its exit status."""
        process = self._processes.pop(name)
        process.kill()
        process.wait()
        with suppress(OSError):
            self._inboxes.pop(name).close()
        return process.returncode

    def next_event(self) -> Event:
        while (event := take(self._events)).kind == "log":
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
    # In a group of its own, a child does not get Ctrl-C. The parent does, and stops all in order.
    options: dict[str, Any]
    if sys.platform == "win32":
        options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        options = {"process_group": 0, "pass_fds": keep_fds}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", *arguments],
        stdin=pipes,
        stdout=pipes,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        **options,
    )


def serve_parent(work: Callable[..., Any]) -> None:
    """Run as a child: call `work(tell, **arguments)`, and send back its result or its error."""
    if sys.argv[1:2] == [_FORK_POOL_FLAG]:
        _fork_workers(sys.argv[2:])
    inbox, pipe, lock = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # Whatever a library prints must not get among the events.
    if sys.platform == "win32":  # There, loading a library can hang while a thread reads stdin.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def tell(kind: str, value: Any) -> None:
        with lock, suppress(OSError):
            pipe.write(pickle.dumps((kind, value)))
            pipe.flush()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell("log", record.getMessage())

    logging.basicConfig(handlers=[Forward()])
    raise_on_sigterm()
    with suppress(Terminated, EOFError, pickle.UnpicklingError):
        arguments, first = pickle.load(inbox)
        threading.Thread(target=_follow_parent, args=(inbox, first), daemon=True).start()
        try:
            ending = "done", work(tell, **arguments)
        except (FedbeamError, OSError) as error:
            ending = "failed", error
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent sends SIGTERM right after this.
        tell(*ending)
    os._exit(0)  # Everything is written; tearing the interpreter down would only take time.


def next_task() -> Any:
    """In a child, wait for the next task that the parent gives with `Children.send`."""
    return take(_tasks)


def _follow_parent(inbox: BufferedReader, first: int | None) -> None:
    """Pass on what the parent sends. Exit once it has gone, and so has the `first` child."""
    wait_for_first = _waiter(first)
    with suppress(EOFError, pickle.UnpicklingError):
        while coming := inbox.peek(1):
            if coming.startswith(_STOP):
                inbox.read(1)
                signal.raise_signal(signal.SIGTERM)
            else:
                _tasks.put(pickle.load(inbox))
    wait_for_first()
    os._exit(1)


def _waiter(first: int | None) -> Callable[[], object]:
    """Return what waits for the first child, given the lifeline or, on Windows, its process id."""
    if first is None:
        return lambda: None
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(first)  # This notices if the id is later given to another.
            return lambda: process.is_running() and process.wait()
        return lambda: None
    return lambda: os.read(first, 1)


def _fork_workers(arguments: Sequence[str]) -> None:
    """Fork a worker for each STDIN:STDOUT:NAME, and return in it. This process only reaps them.

    Forking is safe because no library has started a thread yet.
    """
    if sys.platform != "linux":
        raise NotImplementedError
    workers = [argument.split(":", 2) for argument in arguments]
    pipes = [int(pipe) for worker in workers for pipe in worker[:2]]
    gc.freeze()  # Without this, the first garbage collection would copy every shared page.
    living = set()
    for stdin, stdout, name in workers:
        if (pid := os.fork()) == 0:
            os.dup2(int(stdin), 0)
            os.dup2(int(stdout), 1)
            _close(pipes)
            with suppress(OSError):  # This names the process in `ps`.
                Path("/proc/self/comm").write_bytes(os.fsencode(name))
            return
        living.add(pid)
    _close(pipes)
    signal.signal(signal.SIGTERM, lambda *_: _kill(living, signal.SIGKILL))
    while living:
        living.discard(os.wait()[0])
    os._exit(0)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _kill(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
