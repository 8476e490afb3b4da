"""The parts of a run's files that reports use. Checking them here finds any damage early."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, TypeVar
from zipfile import BadZipFile

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from fedbeam.errors import InputError
from fedbeam.tuning.costs import Costs


def _is_complete(scores: dict[str, float | None]) -> dict[str, float | None]:
    if scores.get("rows") is None or scores.get("top1") is None:
        raise ValueError("scores need rows and top1")
    return scores


Scores = Annotated[dict[str, int | float | None], AfterValidator(_is_complete)]


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class Tables(_Stored):
    test: Scores | None
    baselines: dict[str, Scores]

    @property
    def methods(self) -> dict[str, Scores]:
        return {"model": self.test} | self.baselines if self.test else {}


class Summary(Tables):
    format_version: Literal[1]
    parameters: int
    ues: int
    uplink_bytes: int
    downlink_bytes: int
    data_bytes: int
    late: int
    rejected: int
    train_seconds: float
    reached_target: bool | None
    untrained: Scores | None
    by_snr: dict[str, Tables] = {}
    sum_rate: dict[str, float] = {}
    link_snr_db: float = 0.0
    noise: str | None = None
    split: str = "held back from training by each UE"
    test_sha256: str | None = None
    job: str | None = None
    run: int = 1


class RoundLine(_Stored):
    round: int
    loss: float
    participants: int
    local_steps: int
    edge_rounds: int
    costs: Costs
    uplink_bytes: int
    downlink_bytes: int
    validation: Scores | None


class MemberLine(_Stored):
    format_version: Literal[1]
    round: int = 0
    validation: dict[str, float] = {}
    test: dict[str, dict[str, Scores]] = {}
    are_edges: bool = False


L = TypeVar("L", bound=_Stored)


def read_lines(path: Path, kind: type[L]) -> Iterator[L]:
    """Yield the whole lines. A run that is going, or was killed, may have left half of one."""
    with path.open("rb") as file:
        yield from (kind.model_validate_json(text) for text in file if text.endswith(b"\n"))


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Blame the file for whatever goes wrong."""
    try:
        yield path
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"][:3])
        raise InputError(
            f"{path} is damaged or of another release: {place}{first['msg']}."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (ValueError, KeyError, IndexError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from None
