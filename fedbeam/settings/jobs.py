"""Jobs on a running server."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from fedbeam.settings.address import PROXY_HELP, HostPort, ProxyUrl
from fedbeam.settings.base import CommaSeparated, Settings

JOB_ID_PATTERN = r"^[0-9a-f]{8}$"
LOCAL_SUBMITTER = "local"
"""The operator of a server without --certs, which only the machine's owner can reach."""


class RepeatSettings(Settings):
    """Repeating"""

    repeat: int = Field(
        1,
        ge=1,
        le=1_000_000,
        description="Run this many times, each from the last model that the UEs were given. They "
        "get a later run's model only if it validates no worse.",
    )
    every_s: float = Field(0.0, ge=0, le=1e8, description="The pause from one run to the next.")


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


class OperatorSettings(Settings):
    """The job server"""

    server: HostPort = Field("127.0.0.1:50051", description="The job server's HOST:PORT.")
    certs: Path | None = Field(
        None, description="Your folder from `fedbeam certs operator`. Needed beyond loopback."
    )
    proxy: ProxyUrl | None = Field(None, description=PROXY_HELP)


class OneJobSettings(OperatorSettings):
    """The job"""

    id: str = Field(description="The job's id, as `fedbeam job submit` printed it.")


class FetchSettings(OneJobSettings):
    """Fetching"""

    out: Path = Field(description="A new or empty folder for the run.")
    run: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="Which run of a repeating job. Default: the last that the UEs were given.",
    )
