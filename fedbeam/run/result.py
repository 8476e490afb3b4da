"""A finished run, as Python sees it."""

import functools
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedbeam.bundle.export import stored_tensors
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.errors import require_extra, require_path
from fedbeam.run.bundles import read_bundle

if TYPE_CHECKING:
    from fedbeam.models.user_modules.compiler import StateDict


class TrainResult:
    """A finished run: what `fedbeam.train` returns, or any run folder, opened later.

    Attributes:
        summary: the content of `summary.json` in the run's `folder`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        summary = require_path(self.folder / "summary.json")
        self.summary: dict[str, Any] = json.loads(summary.read_bytes())

    def __repr__(self) -> str:
        return f"TrainResult(folder={self.folder!r})"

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

    def state_dict(self) -> "StateDict":
        """Return the trained values, for `load_state_dict` of the module that was trained."""
        require_extra("server", "A state_dict")
        from fedbeam.models.user_modules.compiler import state_dict

        return state_dict(read_bundle(self.folder), stored_tensors(self.folder / "model.onnx"))
