"""All that a run folder tells of its run, finished or not."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.errors import InputError, require_path
from fedbeam.report.runs.curves import Curves, read_curves
from fedbeam.report.runs.stored import MemberLine, Scores, Summary, read_lines, reading
from fedbeam.run import members
from fedbeam.settings.config import FORMAT_VERSION, read_toml
from fedbeam.settings.training import Target
from fedbeam.tasks.results import best_unlearned

T = TypeVar("T")
METRICS = {"gain": "gain", "top1": "top-1", "top3": "top-3", "top3_gain": "gain of 3"}


@dataclass(frozen=True)
class Record:
    """`settings` are as `run.toml` has them. Only a finished run has a `summary`."""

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
        """The score that results are told in."""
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
    settings = _read(path / "run.toml", _settings) or {}
    curves = _read(path / "rounds.jsonl", read_curves)
    if not curves or not curves.points:
        raise InputError(f"{path} has no round in its rounds.jsonl, so there is nothing to show.")
    return Record(
        path,
        settings,
        curves,
        _read(path / "summary.json", lambda file: Summary.model_validate_json(file.read_bytes())),
        _read(path / members.FILE, lambda file: list(read_lines(file, MemberLine))) or [],
        _read(
            path / "model.bundle", lambda file: Bundle.from_bytes(file.read_bytes()).manifest.spec
        ),
    )


def _check_is_run(path: Path) -> None:
    if (require_path(path) / "run.toml").is_file():
        return
    hint = "Give the --out of `fedbeam train` or `fedbeam server`."
    if inner := next((file for n in (1, 2) for file in path.glob("*/" * n + "run.toml")), None):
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
