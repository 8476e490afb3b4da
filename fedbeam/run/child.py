"""A child process's side of what `children` sets up."""

import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fedbeam.errors import FedbeamError, Terminated, raise_on_sigterm
from fedbeam.run.brood import BROOD_FLAG, fork_members

Tell = Callable[[str, Any], None]
"""Sends the parent an event: its kind and its value."""


def serve_parent(work: Callable[..., Any]) -> None:
    """Be a child: call `work(tell, **arguments)`, and send the parent its result or its error."""
    if sys.argv[1:2] == [BROOD_FLAG]:
        fork_members(sys.argv[2:])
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
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent sends it as soon as it hears.
        tell(*ending)
    os._exit(0)  # Everything is written; tearing the interpreter down would only take time.


def _exit_with_parent(lifeline: int | None) -> None:
    os.read(0, 1)
    if lifeline is not None:
        os.read(lifeline, 1)
    os._exit(1)
