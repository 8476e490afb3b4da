"""The paper's synthetic channels."""

from pydantic import Field

from fedbeam.settings.base import Settings


class SyntheticSettings(Settings):
    """Synthetic channels"""

    scenario: int = Field(
        2, ge=1, le=2, description="1: every UE roams the whole cell. 2: each keeps to its sector."
    )
    rows_per_ue: int = Field(500, ge=1, description="Channels drawn for each UE.")
