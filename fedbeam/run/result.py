"""A finished run, as Python sees it."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.run.folder import Summary


@dataclass(frozen=True)
class TrainResult:
    """`summary` is the content of `summary.json` in the run's `folder`."""

    folder: Path
    summary: Summary = field(repr=False)

    def __fspath__(self) -> str:
        """Let a result stand for its folder, as in `init=result`."""
        return str(self.folder)

    @property
    def test(self) -> dict[str, float]:
        """The model's scores on the test rows: `top1`, `top3` and, for beams, `gain`, `loss_db`."""
        return dict(self.summary["test"])

    @property
    def baselines(self) -> dict[str, dict[str, float]]:
        """The same scores of other methods on the same rows, by method."""
        return dict(self.summary["baselines"])

    @functools.cached_property
    def rounds(self) -> list[dict[str, Any]]:
        """The lines of `rounds.jsonl`."""
        return list(map(json.loads, (self.folder / "rounds.jsonl").read_bytes().splitlines()))

    @functools.cached_property
    def predictor(self) -> BeamPredictor:
        return BeamPredictor(self.folder)
