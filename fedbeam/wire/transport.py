"""The interface by which a server reaches its clients: numbered links that carry bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fedbeam.errors import FedbeamError
from fedbeam.pki.credentials import Identity


class UesLostError(FedbeamError):
    """A machine that held simulated UEs has been lost."""


@dataclass(frozen=True)
class Event:
    """A whole message arrived on a link; or, with no `message`, the link has closed.

    In a simulation, `took_s` is the client's own time, since the clock includes the others' work.
    """

    link: int
    message: bytes | None
    arrived_at: float
    identity: Identity | None = None
    took_s: float | None = None


class Transport(Protocol):
    def send(self, messages: Sequence[tuple[int, bytes | None]]) -> None:
        """Queue messages by link. None closes the link after what is queued on it."""

    def receive(self, timeout_s: float) -> list[Event]:
        """Wait for an event, and return all that there are."""
