"""The file in which a UE records the privacy that it has spent, across restarts, runs and jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from fedbeam.errors import FedbeamError, InputError
from fedbeam.files import make_private_folder, write_whole
from fedbeam.privacy.accounting import ORDERS, Budget, Cost, epsilon_of

Release = Literal["update", "scores"]
# Where less than this share of a run's budget is left, its noise would be too great.
_LEAST_SHARE = 0.5


class OpenRun(BaseModel):
    """A run that has begun.

    Attributes:
        share: of the run's own budget that it may spend, which is less than 1 near the limit.
        num_rows: the noised count of the UE's training rows.
        num_left: the releases of each kind that it has not yet made.
    """

    share: float
    num_rows: int
    num_left: dict[Release, int]


class _Content(BaseModel):
    """`epsilon` is there for people to read. It follows from `cost`."""

    format_version: Literal[1] = 1
    epsilon: float = 0.0
    cost: list[Annotated[float, Field(ge=0)]] = Field(
        min_length=len(ORDERS), max_length=len(ORDERS)
    )
    runs: dict[str, OpenRun] = {}


@dataclass(frozen=True)
class Ledger:
    """Each change is made under a lock, and is on disk before the method returns.

    Attributes:
        limit: what all runs together may spend, if there is a limit.
        is_of_one_run: whether it lies in a run's folder. That run can resume even once it is over.
    """

    path: Path
    limit: Budget | None = None
    is_of_one_run: bool = False

    def open_run(
        self, run: str, budget: Budget, num_updates: int, count: Callable[[float], tuple[int, Cost]]
    ) -> OpenRun:
        """Admit a run if enough is left for it. One that is already open goes on as it is.

        Args:
            count: given the run's `share`, returns a noised count of rows and what that costs.
        """
        with self._changing() as content:
            if run not in content.runs:
                spent, whole = np.array(content.cost), budget.whole
                self._check(content, _LEAST_SHARE * whole, f"a run at ε = {budget.epsilon:g}")
                share = min(1.0, self.limit.room_for(whole, spent)) if self.limit else 1.0
                num_rows, cost = count(share)
                self._spend(content, cost)
                left: dict[Release, int] = {"update": num_updates, "scores": 1}
                content.runs[run] = OpenRun(share=share, num_rows=num_rows, num_left=left)
            return content.runs[run]

    def charge(self, run: str, release: Release, cost: Cost) -> bool:
        """Record one release. Return False, and record nothing, if the run has no such one left."""
        with self._changing() as content:
            if run not in content.runs or content.runs[run].num_left.get(release, 0) < 1:
                return False
            self._spend(content, cost)
            content.runs[run].num_left[release] -= 1
            return True

    def close_run(self, run: str) -> None:
        """From now on, a run with the same key is a new one."""
        if not self.is_of_one_run:
            with self._changing() as content:
                content.runs.pop(run, None)

    def epsilon(self) -> float:
        return epsilon_of(np.array(self._read().cost))

    def _check(self, content: _Content, cost: Cost, purpose: str) -> None:
        if self.limit and not self.limit.covers(content.cost + cost):
            raise InputError(
                f"This UE has spent ε = {epsilon_of(np.array(content.cost)):.3g}, so {purpose} "
                f"would pass its --max-epsilon of {self.limit.epsilon:g}."
            )

    def _spend(self, content: _Content, cost: Cost) -> None:
        self._check(content, cost, "another answer")
        total = content.cost + cost
        content.cost, content.epsilon = total.tolist(), epsilon_of(total)

    @contextmanager
    def _changing(self) -> Iterator[_Content]:
        from filelock import FileLock  # Agents with no ledger are spared its import.

        try:
            make_private_folder(self.path.parent)
            with FileLock(self.path.with_suffix(".lock"), mode=0o600):
                yield (content := self._read())
                write_whole(self.path, content.model_dump_json().encode())
        except OSError as error:
            raise FedbeamError(f"{self.path} cannot be kept: {error.strerror}.") from None

    def _read(self) -> _Content:
        try:
            return _Content.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return _Content(cost=[0.0] * len(ORDERS))
        except ValidationError:
            raise InputError(
                f"{self.path} is damaged, so this UE cannot tell what privacy it has spent. "
                "Restore it from a copy."
            ) from None
