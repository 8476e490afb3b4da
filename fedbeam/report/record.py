"""Reads a run folder, finished or not, for a report. Damage is found here, and its file named."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from zipfile import BadZipFile

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.errors import InputError, require_path
from fedbeam.files import BUNDLE_FILE, ROUNDS_FILE, SETTINGS_FILE, SUMMARY_FILE
from fedbeam.report.words import COSTS
from fedbeam.run.folder import CLIENT_SCORES
from fedbeam.settings.config import FORMAT_VERSION, read_toml
from fedbeam.settings.training import Target
from fedbeam.tasks.metrics import MODEL, NUM_CHECKED
from fedbeam.tasks.results import best_unlearned
from fedbeam.tuning.costs import Costs

HYPERPARAMETERS = {
    "participants": "participants",
    "local_steps": "local steps",
    "edge_rounds": "edge rounds",
}
_MAX_POINTS = 500
T = TypeVar("T")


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


class SiteTables(Tables):
    has_own_model: bool | None = None


class Point(_Stored):
    """A point of a method's curve, with the accepted loss or the setting that gives it."""

    measurements: float
    stages: float
    gain: float
    loss_db: float
    accept_db: float | None = None
    setting: str | None = None


class Scoring(Tables):
    """How a model and its baselines score, in a run or in an evaluation."""

    by_snr: dict[str, Tables] = {}
    curves: dict[str, list[Point]] = {}
    searches: dict[str, str] = {}

    def curve(self, method: str) -> tuple[list[float], list[float]]:
        """Return the measurements and dB lost at each setting of a method, cheapest first.

        A model with no curve can still go on to measure its three best beams.
        """
        own = self.methods[method]
        points = {(point.measurements, point.loss_db) for point in self.curves.get(method, ())}
        spent = own.get("measurements") or 0
        if method == MODEL and not points:
            points = {(spent + NUM_CHECKED, own.get("top3_loss_db") or 0)}
        ordered = sorted(points | {(spent, own.get("loss_db") or 0)})
        return [x for x, _ in ordered], [y for _, y in ordered]


class Summary(Scoring):
    """The parts of `summary.json` that a report uses."""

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
    sum_rate: dict[str, float] = {}
    link_snr_db: float = 0.0
    noise: str | None = None
    split: str = "held back from training by each UE"
    missing_ues: list[str] = []
    num_missing_ues: int = 0
    set_aside: list[str] = []
    regrouping: str | None = None
    test_sha256: str | None = None
    epsilon: float | None = None
    private_ues: int = 0
    score_error: float | None = None
    noised_test: Scores | None = None
    sites: dict[str, SiteTables] = {}
    job: str | None = None
    run: int = 1


class RoundLine(_Stored):
    """A line of `rounds.jsonl`."""

    round: int
    loss: float | None
    participants: int
    local_steps: int
    edge_rounds: int
    costs: Costs
    uplink_bytes: int
    downlink_bytes: int
    validation: Scores | None


class MemberLine(_Stored):
    """A line of `members.jsonl`: the validation or test scores of each UE or edge."""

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
    """Turn any failure to read the file into an error that names it."""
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


@dataclass(frozen=True)
class Curves:
    """The log of a run of any length, as a few hundred points of `stride` rounds each.

    Attributes:
        points: the `round`, the mean `loss`, the last hyperparameters, and costs and bytes so far.
        validated: the last validation among those rounds, with its own round and sums.
    """

    points: list[dict[str, float]]
    validated: list[tuple[dict[str, float], Scores]]
    stride: int

    def column(self, key: str) -> list[float]:
        return [point[key] for point in self.points]

    def validation(self, key: str, metric: str) -> tuple[list[float], list[float | None]]:
        return [at[key] for at, _ in self.validated], [s.get(metric) for _, s in self.validated]


def read_curves(path: Path) -> Curves:
    with path.open("rb") as file:
        stride = max(1, math.ceil(sum(1 for _ in file) / _MAX_POINTS))
    curves, lines = Curves([], [], stride), read_lines(path, RoundLine)
    sums = dict.fromkeys((*COSTS, "uplink_bytes", "downlink_bytes"), 0.0)
    while block := list(itertools.islice(lines, stride)):
        validated = []
        for line in block:
            spent = vars(line.costs) | vars(line)
            sums = {key: total + spent[key] for key, total in sums.items()}
            if line.validation:
                validated = [(sums | {"round": line.round}, line.validation)]
        last = {key: getattr(line, key) for key in ("round", *HYPERPARAMETERS)}
        curves.points.append(
            sums | last | {"loss": statistics.fmean(each.loss or 0 for each in block)}
        )
        curves.validated.extend(validated)
    return curves


@dataclass(frozen=True)
class Record:
    """All that a folder tells of its run. Only a finished run has a `summary`."""

    path: Path
    settings: dict[str, Any]
    curves: Curves
    summary: Summary | None
    members: list[MemberLine]
    spec: ModelSpec | None

    @property
    def name(self) -> str:
        if self.summary and self.summary.job:
            return f"job {self.summary.job}, run {self.summary.run}"
        return self.path.resolve().name

    @property
    def num_rounds(self) -> int:
        return int(self.curves.points[-1]["round"])

    @property
    def test(self) -> Scores | None:
        return self.summary.test if self.summary else None

    @property
    def metric(self) -> str:
        """The score that the page leads with: the gain, or top-1 for images."""
        known = [self.test, *(scores for _, scores in self.curves.validated[:1])]
        return "gain" if any(each and each.get("gain") is not None for each in known) else "top1"

    @property
    def goal(self) -> Target | None:
        return Target.parse(self.settings["target"]) if "target" in self.settings else None

    @property
    def baseline(self) -> str | None:
        return best_unlearned([vars(self.summary)]) if self.summary else None

    @property
    def source(self) -> str:
        if "data" in self.settings:
            return Path(str(self.settings["data"])).name
        if "scenario" in self.settings:
            return f"synthetic channels (scenario {self.settings['scenario']})"
        return "the UEs' own rows"


def read_record(path: Path) -> Record:
    _check_is_run(path)
    settings = _read(path / SETTINGS_FILE, _settings) or {}
    curves = _read(path / ROUNDS_FILE, read_curves)
    if not curves or not curves.points:
        raise InputError(f"{path} has no round in its rounds.jsonl, so there is nothing to show.")
    return Record(
        path,
        settings,
        curves,
        _read(path / SUMMARY_FILE, lambda file: Summary.model_validate_json(file.read_bytes())),
        _read(path / CLIENT_SCORES, lambda file: list(read_lines(file, MemberLine))) or [],
        _read(path / BUNDLE_FILE, lambda file: Bundle.from_bytes(file.read_bytes()).manifest.spec),
    )


def _check_is_run(path: Path) -> None:
    if (require_path(path) / SETTINGS_FILE).is_file():
        return
    hint = "Give the --out of `fedbeam train` or `fedbeam server`."
    if inner := next((file for n in (1, 2) for file in path.glob("*/" * n + SETTINGS_FILE)), None):
        hint = f"For the runs in it, give {inner.parent.parent}/*."
    raise InputError(f"{path} is not a run folder: it has no run.toml. {hint}")


def _read(path: Path, read: Callable[[Path], T]) -> T | None:
    with reading(path):
        return read(path) if path.exists() else None


def _settings(path: Path) -> dict[str, Any]:
    settings = read_toml(path)
    if (version := settings.pop("format_version", None)) != FORMAT_VERSION:
        raise ValueError(f"it has format {version!r}; this release reads {FORMAT_VERSION}.")
    if "target" in settings:
        Target.parse(f"{settings['target']}")
    return settings
