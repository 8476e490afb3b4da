"""Addresses, and the settings of the services and operators that use them."""

import ipaddress
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from fedbeam.settings.base import CommaSeparated, Settings, Utf8Text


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


# The size of sockaddr_un.sun_path on macOS, less the final zero. Linux has four bytes more.
_MAX_IPC_PATH_BYTES = 103


def tcp_address(endpoint: str) -> Address | None:
    """Return the address of a checked endpoint, or None if it is a socket file."""
    return None if endpoint.startswith("ipc://") else Address.parse(endpoint.removeprefix("tcp://"))


def check_endpoint(text: str) -> str:
    """Return tcp://HOST:PORT or ipc://PATH. HOST:PORT alone means TCP, and * means any."""
    scheme, _, place = text.strip().rpartition("://")
    if scheme == "ipc" and sys.platform == "win32":
        raise ValueError("should be tcp://HOST:PORT on Windows")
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


JOB_ID_PATTERN = r"^[0-9a-f]{8}$"
LOCAL_SUBMITTER = "local"
"""The operator of a server without --certs, which only the machine's owner can reach."""


class RolloutSettings(Settings):
    """Keeping the model current"""

    canary: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Give each new model only to this share of the teams, until `fedbeam job "
        "promote` gives it to all.",
    )
    check_every_s: float | None = Field(
        None,
        gt=0,
        le=1e8,
        description="Have the UEs score the deployed model on their new rows this often. Default: "
        "never; with --on-decay, 3600.",
    )
    max_drop: float = Field(
        0.05,
        ge=0,
        lt=1,
        description="A model has decayed if it scores more than this below its test score, beyond "
        "what chance explains. A new model that scores more than this below the standing one is a "
        "trouble in the status.",
    )


class RepeatSettings(RolloutSettings):
    """Repeating"""

    repeat: int = Field(
        1,
        ge=1,
        le=1_000_000,
        description="Run this many times, each from the last accepted model. A later run's model "
        "is accepted only if it validates no worse.",
    )
    every_s: float = Field(0.0, ge=0, le=1e8, description="The pause from one run to the next.")
    on_decay: bool = Field(
        False,
        description="Start the next run when the model has decayed. With --every-s, that is then "
        "the longest pause.",
    )

    @model_validator(mode="after")
    def _has_a_next_run(self) -> Self:
        if self.on_decay and self.repeat == 1:
            raise ValueError("--on-decay starts a job's next run, so it needs a --repeat above 1.")
        return self


class ConsentSettings(Settings):
    """Serving jobs"""

    submitters: Annotated[tuple[str, ...], CommaSeparated] = Field(
        (),
        description="Serve the jobs of these operators, such as alice,bob. Any job can hand this "
        "UE's rows to its submitter. Default: nobody; without --certs, the machine's owner.",
    )
    max_order_s: float = Field(
        60.0,
        gt=0,
        le=86400,
        description="The processor time that a job may take to load, or for one round's work.",
    )
    max_memory_mb: int = Field(
        2048, ge=1, le=1 << 30, description="The memory that a job's model may take, in MiB."
    )
    keep_models: int = Field(
        3,
        ge=1,
        le=1_000_000,
        description="Keep this many of each operator's latest models in --out, for rollbacks.",
    )


class OperatorSettings(Settings):
    """Reaching the server"""

    server: HostPort = Field("127.0.0.1:50051", description="The server's HOST:PORT.")
    certs: Path | None = Field(
        None, description="Your folder from `fedbeam certs operator`. Needed beyond loopback."
    )
    proxy: ProxyUrl | None = Field(None, description=PROXY_HELP)


class OneJobSettings(OperatorSettings):
    """The job"""

    id: Utf8Text = Field(description="The job's id, as `fedbeam job submit` printed it.")


class PinSettings(OneJobSettings):
    """Pinning"""

    run: int | None = Field(
        None, ge=1, le=1_000_000, description="The run to pin. Default: the deployed one."
    )


class FetchSettings(OneJobSettings):
    """Fetching"""

    out: Path = Field(description="A new or empty folder for the run.")
    run: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="Which run of a repeating job. Default: the last accepted one.",
    )
