"""The settings of `fedbeam certs`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from fedbeam.settings.base import CommaSeparated, Settings

CA_FOLDER = "ca"
_LABEL = r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?"


def _check_name(name: str) -> str:
    """A name is also a folder's, on every system that the folder is copied to."""
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", name, re.ASCII):
        raise ValueError("should be 1 to 64 ASCII letters, digits or _.@+-, not starting with .@+-")
    if name.lower() == CA_FOLDER:
        raise ValueError("should not be the name of the CA's own folder")
    return name


def _check_host(host: str) -> str:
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


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("should differ from each other, and not only in letter case")
    return names


Name = Annotated[str, AfterValidator(_check_name)]
Names = Annotated[tuple[Name, ...], AfterValidator(_distinct), CommaSeparated]
Hosts = Annotated[tuple[Annotated[str, AfterValidator(_check_host)], ...], CommaSeparated]
_MAX_DAYS = 36500


class CaSettings(Settings):
    """The CA"""

    dir: Path = Field(Path("certs"), description="Holds ca/ and a folder for each device.")


class InitSettings(CaSettings):
    """The new CA"""

    days: float = Field(3650, ge=1, le=_MAX_DAYS, description="How long the CA is valid.")


class DeviceSettings(CaSettings):
    """The devices"""

    names: Names = Field(description="The names of one or more devices, after the command.")


class IssueSettings(DeviceSettings):
    """The certificates"""

    days: float = Field(365, gt=0, le=_MAX_DAYS, description="How long they are valid.")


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
