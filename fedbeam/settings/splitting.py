"""Which rows are held back."""

from pathlib import Path

from pydantic import Field

from fedbeam.settings.base import Settings
from fedbeam.settings.reading import ReadSettings


class SplitRuleSettings(Settings):
    """The split's rule"""

    split_rule: int = Field(
        2,
        ge=1,
        le=2,
        description="Under 2, a row's part depends on that row or its group alone. Runs that "
        "were stored under 1 keep it. A server tells its agents which holds.",
    )


class SplitSettings(SplitRuleSettings, ReadSettings):
    """Held-back rows"""

    test: Path | None = Field(
        None, description="A file of test rows. Default: a tenth of the data, by hash."
    )
    test_area_m: float | None = Field(
        None, gt=0, description="Hold back whole squares of the map, of this side, not single rows."
    )
    split_seed: int = Field(
        0,
        ge=0,
        lt=2**63,
        description="Draws another split. Give the same to every run and agent on the same rows.",
    )
