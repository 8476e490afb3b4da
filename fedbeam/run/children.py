"""Child processes that end when their parent does, however it ends.

A child is `python -m MODULE`, whose `__main__` calls `child.serve_parent`. It gets its arguments,
and sends events back, over pipes that only the two hold. When the parent's end of the pipe closes,
which even `kill -9` brings about, the first child exits, and after it the rest. A server that saw
its agents die before it would close a round without them, and might save it.
"""

import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self, cast

from fedbeam.errors import FedbeamError
from fedbeam.run.brood import BROOD_FLAG, member_argument

logger = logging.getLogger(__name__)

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
        self._inboxes: dict[str, IO[bytes]] = {}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._first: str | None = None
        # Nothing is written to it. It ends when both this process and the first child have.
        self._lifeline, self._lifelines_hold = os.pipe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ask every child to stop, so that a server can write a checkpoint; then insist.

        The first goes before the rest, since it must not see them leave.
        """
        give_up_at, processes = (
            time.monotonic() + _GRACE_S,
            [*dict.fromkeys(self._processes.values())],
        )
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
            os.close(self._lifelines_hold)

    def spawn(self, name: str, module: str, keep_fds: Sequence[int] = ()) -> None:
        """Start a child, which loads its code and then waits for `instruct`."""
        self._first = self._first or name
        end = self._lifelines_hold if name == self._first else self._lifeline
        # The name is for whoever runs `ps`.
        process = _start([module, name], subprocess.PIPE, (*keep_fds, end))
        self._adopt(name, process, cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout))

    def spawn_brood(self, names: Sequence[str], module: str) -> None:
        """Start many children of one module, much faster. In the end they are just killed."""
        pipes = {name: (*os.pipe(), *os.pipe()) for name in names}
        theirs = {name: (stdin, stdout) for name, (stdin, _, _, stdout) in pipes.items()}
        members = [member_argument(name, *theirs[name]) for name in names]
        keep_fds = sum(theirs.values(), (self._lifeline,))
        process = _start([module, BROOD_FLAG, *members], subprocess.DEVNULL, keep_fds)
        for name, (stdin, inbox, outbox, stdout) in pipes.items():
            os.close(stdin)
            os.close(stdout)
            self._adopt(name, process, os.fdopen(inbox, "wb"), os.fdopen(outbox, "rb"))

    def instruct(self, name: str, /, **arguments: Any) -> None:
        with suppress(BrokenPipeError):  # Its death is among the events.
            lifeline = None if name == self._first else self._lifeline
            pickle.dump((arguments, lifeline), self._inboxes[name], pickle.HIGHEST_PROTOCOL)
            self._inboxes[name].flush()

    def dismiss(self, name: str) -> int:
        """Let go of a child, killing it if it has not ended. Return its exit status."""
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
        if process.stdout is outbox:  # Of a brood's member, only the brood learns the status.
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
