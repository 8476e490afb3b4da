"""How large the experiments are."""

from dataclasses import dataclass, replace

from pydantic import Field

from fedbeam.settings.study import StudySettings


class FlhbSettings(StudySettings):
    """Its size"""

    rounds: int | None = Field(
        None, ge=1, le=10**9, description="Rounds of the paper's models. Default: 37,500."
    )
    rows_per_ue: int | None = Field(
        None, ge=1, le=50_000, description="Training channels of each UE. Default: 500."
    )
    batch_size: int | None = Field(
        None, ge=8, le=65536, multiple_of=8, description="Rows in a round, in all. Default: 128."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Fixes the channels, the noise and the runs.")


@dataclass(frozen=True, kw_only=True)
class Size:
    """The defaults are the paper's. Its 960,000 training samples pass five times in `rounds`.

    Attributes:
        batch_size: the rows of one round, of all UEs together.
        num_scored: rows behind each score, both of noisy copies and of new channels.
        array_sizes: the antennas along figure 5.
    """

    num_antennas: int = 100
    num_beams: int = 360
    rows_per_ue: int = 500
    rounds: int = 37_500
    batch_size: int = 128
    rate: float = 0.001
    bit_widths: tuple[int, ...] = (1, 2, 4, 8)
    array_sizes: tuple[int, ...] = (25, 50, 100, 200)
    num_scored: int = 2000

    def shrunk(self) -> list[str]:
        """Say in words how this differs from the paper's size."""
        return [
            f"{title} {_in_words(own)} in place of {_in_words(full)}"
            for key, title in _TITLES.items()
            if (own := getattr(self, key)) != (full := getattr(Size(), key))
        ]


_TITLES = {
    "num_antennas": "antennas",
    "num_beams": "beams",
    "rows_per_ue": "channels of each UE",
    "rounds": "rounds",
    "batch_size": "rows in a round",
    "rate": "learning rate",
    "bit_widths": "figure 6's bits",
    "array_sizes": "figure 5's antennas",
    "num_scored": "rows behind a score",
}
_QUICK = Size(
    num_antennas=36,
    num_beams=128,
    rows_per_ue=8,
    rounds=150,
    batch_size=32,
    rate=0.01,
    bit_widths=(1, 4),
    array_sizes=(16, 36),
    num_scored=400,
)


def size_of(settings: FlhbSettings) -> Size:
    given = {key: value for key, value in settings.given().items() if key in _TITLES and value}
    return replace(_QUICK if settings.quick else Size(), **given)


def _in_words(value: float | tuple[int, ...]) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else f"{value:,}"
