"""Whom a server asks, and how long it waits."""

from typing import Literal

from pydantic import Field

from fedbeam.settings.base import Settings


class RoundSettings(Settings):
    """Rounds on a real network"""

    schedule: Literal["random", "turns", "speed"] = Field(
        "random", description="Choose participants at random, in turn, or favouring the fast."
    )
    spares: int = Field(
        0, ge=0, description="Ask this many more UEs, and close a round once enough have answered."
    )
    quorum: float = Field(
        0.5, gt=0, le=1, description="The share of the participants without which no round closes."
    )
    min_deadline_s: float = Field(
        5.0, gt=0, le=86400, description="The shortest deadline. It grows with the measured work."
    )
    patience_s: float | None = Field(
        None,
        gt=0,
        description="Give up after this long below quorum. Default: 60; for `server`, never.",
    )
    asynchronous: bool = Field(
        False, description="Keep every UE working, and step after each --participants updates."
    )
    max_staleness: int = Field(
        50, ge=0, description="With --asynchronous, drop updates to a model more rounds old."
    )
    max_norm_ratio: float = Field(
        10.0, ge=1, description="Shorten a gradient over this many times the usual norm to it."
    )
    max_rows_ratio: float = Field(
        20.0, ge=1, description="Weigh no UE as more than this many times the median UE's rows."
    )
