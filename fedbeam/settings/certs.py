"""The settings of `fedbeam certs`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fedbeam.settings.base import CommaSeparated, Settings
from fedbeam.settings.network import HostPort, ProxyUrl

CA_FOLDER = "ca"
ENROLMENT_HOST = "enrolment.fedbeam.invalid"
"""The name in the certificate of the CA's own service. No device may have it, as name or host."""
MAX_DAYS = 36500
_LABEL = r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?"


def _check_name(name: str) -> str:
    """A name is also a folder's, on every system that the folder is copied to."""
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", name, re.ASCII):
        raise ValueError("should be 1 to 64 ASCII letters, digits or _.@+-, not starting with .@+-")
    if name.lower() in (CA_FOLDER, ENROLMENT_HOST):
        raise ValueError("should not be the name of the CA's own folder or service")
    return name


def _check_host(host: str) -> str:
    if host.lower() == ENROLMENT_HOST:
        raise ValueError("should not be the name of the CA's own service")
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        if len(host) > 253 or not re.fullmatch(rf"({_LABEL}\.)*{_LABEL}", host.lower()):
            raise ValueError(
                "should be an ASCII host name or an IP address, with no port"
            ) from None
        return host.lower()
    if address.is_unspecified:
        raise ValueError("should be what agents dial, not what the server listens on")
    return str(address)


def _check_fingerprint(text: str) -> str:
    """OpenSSL prints one in capitals, with colons."""
    if not re.fullmatch("[0-9a-f]{64}", digits := text.strip().lower().replace(":", "")):
        raise ValueError("should be the 64 characters that `fedbeam certs fingerprint` prints")
    return digits


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("should differ from each other, and not only in letter case")
    return names


Name = Annotated[str, AfterValidator(_check_name)]
Names = Annotated[tuple[Name, ...], AfterValidator(_distinct), CommaSeparated]
Hosts = Annotated[tuple[Annotated[str, AfterValidator(_check_host)], ...], CommaSeparated]


class CaSettings(Settings):
    """The CA"""

    dir: Path = Field(Path("certs"), description="Holds ca/ and a folder for each device.")


class InitSettings(CaSettings):
    """The new CA"""

    days: float = Field(3650, ge=1, le=MAX_DAYS, description="How long the CA is valid.")


class DeviceSettings(CaSettings):
    """The devices"""

    names: Names = Field(description="The names of one or more devices, after the command.")


class IssueSettings(DeviceSettings):
    """The certificates"""

    days: float = Field(365, gt=0, le=MAX_DAYS, description="How long they are valid.")


class ServingSettings(IssueSettings):
    """The server"""

    hosts: Hosts = Field(description="The host names and IP addresses that it is dialled at: A,B.")


class RenewSettings(IssueSettings):
    """A server or an edge"""

    hosts: Hosts | None = Field(None, description="Replace the hosts that it is dialled at.")


class CurveSettings(CaSettings):
    """The optimizer"""

    name: Name = Field(description="The optimizer's name, after the command.")
    clients: Names = Field(description="The servers and edges that it advises: A,B.")


class TokenSettings(DeviceSettings):
    """The tokens"""

    role: Literal["ue", "edge", "server", "operator"] = Field(
        "ue", description="The role that the devices get."
    )
    hosts: Hosts = Field((), description="For a server or an edge, where it is dialled: A,B.")
    days: float = Field(
        90, gt=0, le=MAX_DAYS, description="How long each certificate, and each renewal, is valid."
    )
    token_hours: float = Field(24, gt=0, le=8760, description="How long a token can be used.")
    out: Path | None = Field(
        None, description="Write each token to NAME.token in this folder, and do not print it."
    )

    @model_validator(mode="after")
    def _only_servers_have_hosts(self) -> Self:
        if bool(self.hosts) != (self.role in ("server", "edge")):
            raise ValueError("--role server and --role edge need --hosts, and no other takes it.")
        return self


class ServeSettings(CaSettings):
    """The enrolment service"""

    listen: HostPort = Field("127.0.0.1:50052", description="Serve devices at HOST:PORT.")
    max_requests: int = Field(
        600, ge=1, description="Answer at most this many requests a minute from one IP address."
    )


class EnrolSettings(Settings):
    """Enrolling"""

    ca: HostPort = Field(description="The HOST:PORT of `fedbeam certs serve`.")
    certs: Path = Field(description="This device's folder, which is made if there is none.")
    fingerprint: Annotated[str, AfterValidator(_check_fingerprint)] | None = Field(
        None, description="The CA's, from `fedbeam certs fingerprint`. Needed for a new folder."
    )
    token: str | None = Field(
        None, description="The one-time token. Other users can see it here, in the process list."
    )
    token_file: Path | None = Field(
        None, description="Read the token from this file, or with - from standard input."
    )
    proxy: ProxyUrl | None = Field(
        None, description="Dial the CA, now and for renewals, through http://HOST:PORT."
    )
    timeout_s: float = Field(30, ge=0, le=86400, description="Keep trying for this long.")

    @model_validator(mode="after")
    def _has_one_token(self) -> Self:
        if self.token and self.token_file:
            raise ValueError("Give --token or --token-file, not both.")
        return self
