"""The settings of the commands by which an operator watches a fleet, and keeps UEs out of it."""

from pydantic import Field, field_validator

from fedbeam.settings.base import Utf8Text
from fedbeam.settings.network import Address, HostPort, OperatorSettings


class StatusSettings(OperatorSettings):
    """Showing the fleet"""

    all: bool = Field(False, description="List every member, even in a large fleet.")
    page: HostPort | None = Field(
        None,
        description="Stay up, and show the status as a web page at this loopback HOST:PORT, to "
        "your own user alone.",
    )

    @field_validator("page")
    @classmethod
    def _stays_on_this_machine(cls, page: str | None) -> str | None:
        if page and not Address.parse(page).is_loopback:
            raise ValueError("should be on loopback, such as 127.0.0.1:8080")
        return page


class ExclusionSettings(OperatorSettings):
    """The members"""

    names: list[Utf8Text] = Field(description="The UEs' names, as `fedbeam status` shows them.")
