"""Which runs a report shows, and where it goes."""

from pathlib import Path

from pydantic import Field

from fedbeam.settings.base import Settings


class ReportSettings(Settings):
    """The report"""

    runs: list[Path] = Field(max_length=100, min_length=1, description="One or more run folders.")
    out: Path | None = Field(
        None,
        description="A new or empty folder. Default: the run's own, or for several runs a new one "
        "under comparisons/.",
    )
