"""A transport to simulated UEs that spreads them over the cores of this machine."""

import logging
import multiprocessing
import os
import queue
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.errors import FedbeamError
from fedbeam.simulation.groups import GroupedTransport
from fedbeam.simulation.local import Answer, Messages, exchange_in_shares

Exchange = Callable[[Messages], list[Answer]]
FORK_AFTER_S = 0.25
"""UEs that have worked for less than this are not worth a second process."""


def can_fork() -> bool:
    """Return whether this process can safely be copied, and may have children.

    The system libraries of macOS do not survive a fork, and neither do gRPC's threads.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return False
    with suppress(OSError):  # A thread may end meanwhile.
        threads = [path.read_bytes() for path in Path("/proc/self/task").glob("*/comm")]
        return not any(name.startswith((b"grpc", b"event_engine")) for name in threads)
    return False


class ForkingTransport(GroupedTransport):
    """Starts with all UEs in this process, and forks a worker for each further core if it pays.

    A worker is a copy of this process, so it has its UEs' rows, keys and state with nothing to
    load. From then on each UE is asked in only one of the processes. Call `close` at the end.
    """

    def __init__(self, ues: Mapping[str, Dataset], state: Path, num_cores: int) -> None:
        super().__init__(ues, state)
        self._num_cores = min(num_cores, len(ues))
        self._workers: list[_Worker] = []
        self._share_of, self._busy_s = [0] * len(ues), 0.0

    def exchange(self, messages: Messages) -> list[Answer]:
        if self._busy_s >= FORK_AFTER_S and self._num_cores > 1 and not self._workers:
            self._fork()
        started = time.monotonic()
        answers = exchange_in_shares(messages, self._share_of, self._exchange_at_once)
        self._busy_s += time.monotonic() - started
        return answers

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()

    def _fork(self) -> None:
        """Teammates stay together where they can, since they share the work on a sum's codec."""
        count = self._num_cores = self._num_cores if can_fork() else 1
        teams = [ue.member.team if ue.member else () for ue in self._ues]
        for place, link in enumerate(sorted(range(len(teams)), key=teams.__getitem__)):
            self._share_of[link] = place * count // len(teams)
        for _ in range(count - 1):
            self._workers.append(_Worker(super().exchange))

    def _exchange_at_once(self, shares: list[Messages]) -> list[list[Answer]]:
        """The last share, which is never the largest, stays in this process."""
        for worker, share in zip(self._workers, shares, strict=False):
            worker.ask(share)
        own = super().exchange(shares[-1])
        return [*(worker.answers() for worker in self._workers), own]


class _Worker:
    """A fork of this process that calls `exchange` on request. It ends when this process does."""

    _pipe: Connection
    _process: BaseProcess

    def __init__(self, exchange: Exchange) -> None:
        if sys.platform != "linux":
            raise NotImplementedError
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(theirs, exchange), daemon=True)
        with theirs:
            self._process.start()

    def ask(self, messages: Messages) -> None:
        with _death_explained():
            self._pipe.send(messages)

    def answers(self) -> list[Answer]:
        """Return the answers. The worker's log records and any error are taken over here."""
        with _death_explained():
            outcome, records = self._pipe.recv()
        for record in records:
            logging.getLogger(record.name).handle(record)
        if isinstance(outcome, Exception):
            raise outcome
        return list(outcome)

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _serve(self, pipe: Connection, exchange: Exchange) -> None:
        self._pipe.close()  # Otherwise this process would never see its parent's end close.
        for number in (signal.SIGINT, signal.SIGTERM):  # The parent saves the run, and ends this.
            signal.signal(number, signal.SIG_IGN)
        # The parent's log handlers may hold a lock of a thread that the fork has not copied.
        records, logger = queue.SimpleQueue[logging.LogRecord](), logging.getLogger("fedbeam")
        logger.handlers, logger.propagate = [QueueHandler(records)], False
        with suppress(EOFError, OSError):
            while True:
                outcome = _outcome(exchange, pipe.recv())
                pipe.send((outcome, [records.get() for _ in range(records.qsize())]))
        os._exit(0)


def _outcome(exchange: Exchange, messages: Messages) -> list[Answer] | Exception:
    try:
        return exchange(messages)
    except Exception as error:
        error.add_note(traceback.format_exc())
        return error


@contextmanager
def _death_explained() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise FedbeamError(
            "A process of simulated UEs has died, perhaps for lack of memory. "
            "Go on with --resume, and fewer --cores."
        ) from None
