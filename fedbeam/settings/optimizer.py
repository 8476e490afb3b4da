"""The optimizer service, and the endpoints that it is reached at."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from fedbeam.settings.address import Address, HostPort
from fedbeam.settings.base import Settings

# The size of sockaddr_un.sun_path on macOS, less the final zero. Linux has four bytes more.
_MAX_IPC_PATH_BYTES = 103


def tcp_address(endpoint: str) -> Address | None:
    """Return the address of a checked endpoint, or None if it is a socket file."""
    return None if endpoint.startswith("ipc://") else Address.parse(endpoint.removeprefix("tcp://"))


def check_endpoint(text: str) -> str:
    """Return tcp://HOST:PORT or ipc://PATH. HOST:PORT alone means TCP, and * means any."""
    scheme, _, place = text.strip().rpartition("://")
    if scheme == "ipc" and place.isprintable() and 0 < len(place.encode()) <= _MAX_IPC_PATH_BYTES:
        return f"ipc://{place}"
    if scheme not in ("", "tcp"):
        raise ValueError(
            f"should be tcp://HOST:PORT, or ipc://PATH with up to {_MAX_IPC_PATH_BYTES} bytes"
        )
    host, colon, port = place.rpartition(":")
    host, port = "0.0.0.0" if host == "*" else host, "0" if port == "*" else port
    return f"tcp://{Address.parse(host + colon + port)}"


EndpointText = Annotated[str, AfterValidator(check_endpoint)]


class OptimizerSettings(Settings):
    """The optimizer"""

    listen: EndpointText = Field(
        description="Serve runs at tcp://HOST:PORT (port 0 picks a free one) or ipc://PATH."
    )
    metrics: HostPort | None = Field(None, description="Serve /metrics at HOST:PORT.")
    certs: Path | None = Field(
        None,
        description="A folder with this optimizer's curve.key_secret and the clients/*.key that "
        "it admits. Needed beyond loopback.",
    )
    max_runs: int = Field(1000, ge=1, description="Serve at most this many runs at once.")
    idle_expiry_s: float = Field(
        3600.0, gt=0, description="Forget a run, and its metrics, after this long without a word."
    )


class AnalyticsSettings(Settings):
    """Asking an optimizer"""

    optimizer: EndpointText = Field(description="The optimizer's tcp://HOST:PORT or ipc://PATH.")
    certs: Path | None = Field(
        None,
        description="A folder with curve.key_secret and optimizer.key. Needed beyond loopback.",
    )
    timeout_s: float = Field(5.0, gt=0, le=3600, description="Wait this long for an answer.")
