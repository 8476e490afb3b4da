"""HOST:PORT addresses."""

import ipaddress
import re
from contextlib import suppress
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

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

    @property
    def numeric_loopbacks(self) -> list["Address"]:
        """The IP addresses that a loopback address stands for."""
        hosts = ("127.0.0.1", "::1") if self.host == "localhost" else (self.host,)
        return [Address(host, self.port) for host in hosts]


def _check_proxy(text: str) -> str:
    """Return the URL in full. Its scheme is http even for HTTPS, which it only tunnels."""
    url = urlsplit(text if "://" in text else f"http://{text}")
    login, at, place = url.netloc.rpartition("@")
    with suppress(ValueError):
        if url.scheme == "http" and url.path in ("", "/"):
            return f"http://{login}{at}{Address.parse(place)}"
    raise ValueError("should be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")


ProxyUrl = Annotated[str, AfterValidator(_check_proxy)]
PROXY_HELP = "Dial through the HTTPS (CONNECT) proxy at http://HOST:PORT. It takes --certs."
HostPort = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]
