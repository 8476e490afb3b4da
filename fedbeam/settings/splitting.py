"""Which rows are held back."""

from pathlib import Path

from pydantic import Field

from fedbeam.settings.reading import ReadSettings


class SplitSettings(ReadSettings):
    """Held-back rows"""

    test: Path | None = Field(
        None, description="A file of test rows. Default: a tenth of the data, by hash."
    )
    test_area_m: float | None = Field(
        None, gt=0, description="Hold back whole squares of the map, of this side, not single rows."
    )
