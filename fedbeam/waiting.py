"""Waits in a way that Ctrl-C can end on every system."""

import math
import queue
import time
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_SLICE_S = 0.5


def take(source: queue.SimpleQueue[T], timeout_s: float = math.inf) -> T:
    """Return the next item, or raise `queue.Empty` after the timeout.

    On Windows a signal is handled only once a wait has ended, so a long one is cut into slices.
    """
    give_up_at = time.monotonic() + timeout_s
    while timeout_s > _SLICE_S:
        with suppress(queue.Empty):
            return source.get(timeout=_SLICE_S)
        timeout_s = give_up_at - time.monotonic()
    return source.get(timeout=max(0, timeout_s))
