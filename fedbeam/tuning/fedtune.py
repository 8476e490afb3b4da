"""FedTune: move each hyperparameter by 1, in the direction that the preferred costs seem to want.

Zhang, Zhang, Liu, Mohapatra and DeLucia, "FedTune: Automatic Tuning of Federated Learning
Hyper-Parameters from System Perspective"; with the edge rounds of Khan, An and Dressler.

Rounds are gathered into a window until accuracy has risen by more than a threshold. The window's
costs per unit of accuracy, x, are then compared with those of the last two windows, y and u.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import Field

from fedbeam.tuning.config import State, TunerConfig
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

Row = Annotated[tuple[float, ...], Field(min_length=4, max_length=4)]
"""One number for each of the four costs."""

_PARTICIPANT_SIGNS = (+1, +1, -1, -1)
_LOCAL_STEP_SIGNS = (-1, +1, -1, +1)
_FIRST_SLOPES = (1e9,) * 4
_MAX_SLOPE = 1e200


class FedTuneState(State):
    """The costs of the open window, those of the last two, and the slopes of K, E_c and E_b."""

    hyperparameters: Hyperparameters
    open_costs: Costs = Costs()
    accuracy: float = Field(default=0.0, ge=0)
    last_window: Row = (0.0,) * 4
    window_before: Row = (0.0,) * 4
    last_hyperparameters: Hyperparameters | None = None
    slopes: tuple[Row, ...] = Field(default=(_FIRST_SLOPES,) * 3, min_length=3, max_length=3)


class FedTune:
    def __init__(self, config: TunerConfig, saved: bytes = b"") -> None:
        self._config = config
        self._signs = (_PARTICIPANT_SIGNS, _LOCAL_STEP_SIGNS, config.edge_signs)
        first = FedTuneState(hyperparameters=config.start)
        self.state = FedTuneState.load(saved) if saved else first

    @property
    def hyperparameters(self) -> Hyperparameters:
        # A resumed run may have fewer UEs than it had.
        return self.state.hyperparameters.clipped(self._config.lowest, self._config.highest)

    def update(self, report: RoundReport) -> None:
        state = self.state
        costs = state.open_costs + report.costs
        accuracy = state.accuracy if report.accuracy is None else report.accuracy
        rise = accuracy - state.accuracy
        if not rise > self._config.threshold:
            self.state = state.model_copy(update={"open_costs": costs})
            return
        window = tuple(cost / rise for cost in costs.as_tuple())
        hyperparameters, slopes = self.hyperparameters, state.slopes
        if state.last_hyperparameters is not None:
            slopes = self._learn_slopes(window, state.last_hyperparameters)
            hyperparameters = self._move(window, slopes)
        self.state = FedTuneState(
            hyperparameters=hyperparameters,
            accuracy=accuracy,
            last_window=window,
            window_before=state.last_window,
            last_hyperparameters=self.hyperparameters,
            slopes=slopes,
        )

    def _got_worse(self, x: Row) -> bool:
        """Return whether G = Σ w·(x − y)/y > 0.

        The authors' program divides by x instead, and its fourth term mixes two costs.
        """
        y, w = self.state.last_window, self._config.preferences
        if self._config.comparison == "paper":
            return _total(_ratio(w[i] * (x[i] - y[i]), y[i]) for i in range(4)) > 0
        terms = [_ratio(w[i] * (x[i] - y[i]), x[i]) for i in range(3)]
        return _total([*terms, _ratio(w[3] * (x[1] - x[3]), x[3])]) > 0

    def _learn_slopes(self, x: Row, last_hyperparameters: Hyperparameters) -> tuple[Row, ...]:
        """Update the slopes of costs that favoured the last move. If it hurt, scale up the rest."""
        y, u = self.state.last_window, self.state.window_before
        factor = self._config.penalty if self._got_worse(x) else 1.0

        def learn(slope: float, was_wanted: bool, i: int) -> float:
            if not was_wanted:
                return slope * factor
            return abs(x[i] - y[i]) / abs(y[i] - u[i]) if y[i] != u[i] else slope

        # A hyperparameter that stayed counts as having moved down.
        pairs = zip(self.hyperparameters.as_tuple(), last_hyperparameters.as_tuple(), strict=True)
        moves = [+1 if now > before else -1 for now, before in pairs]
        return tuple(
            tuple(min(learn(row[i], signs[i] == move, i), _MAX_SLOPE) for i in range(4))
            for row, signs, move in zip(self.state.slopes, self._signs, moves, strict=True)
        )

    def _move(self, x: Row, slopes: Sequence[Row]) -> Hyperparameters:
        """Step each value by the sign of Δ = Σ s·w·η·|x − y|/x, with signs s and slopes η."""
        config, y, w = self._config, self.state.last_window, self._config.preferences
        values = list(self.hyperparameters.as_tuple())
        for p in range(3 if config.tunes_edge_rounds else 2):
            s, eta = self._signs[p], slopes[p]
            delta = _total(_ratio(s[i] * w[i] * eta[i] * abs(x[i] - y[i]), x[i]) for i in range(4))
            moved = values[p] + (1 if delta > 0 else -1) * (config.team_size if p == 0 else 1)
            values[p] = min(max(moved, config.lowest.as_tuple()[p]), config.highest.as_tuple()[p])
        return Hyperparameters(*values)


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0


def _total(terms: Iterable[float]) -> float:
    """Add from left to right. `sum` would round differently before and since Python 3.12."""
    total = 0.0
    for term in terms:
        total += term
    return total
