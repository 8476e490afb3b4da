"""The name and role that a certificate gives its holder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Identity:
    """Who a certificate says is at the other end of a link."""

    name: str
    role: str
