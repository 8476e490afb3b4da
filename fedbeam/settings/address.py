"""HOST:PORT addresses."""

import ipaddress
import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", text.strip())
        if parts is None or int(parts[3]) > 65535:
            raise ValueError("should be HOST:PORT, such as 127.0.0.1:50051")
        return cls((parts[1] or parts[2]).lower(), int(parts[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        """Whether the host is this machine by its spelling alone: no name is looked up."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


HostPort = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]
