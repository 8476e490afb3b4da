"""The priced tuner: jump to the knobs of least predicted cost, and grow cautious on a stall.

What an epoch costs is known beforehand; only the number of epochs is not. So assume an easy task,
take the candidate with the least price × epochs, and raise the difficulty when accuracy stalls.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedbeam.settings.tuning import MAX_KNOB
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.knobs import Knobs, RoundReport
from fedbeam.tuning.pricing import geometric_grid
from fedbeam.tuning.state import State

Floats = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class PricedConstants:
    """Every fitted number of the tuner. `log_epochs` shows where the first four enter."""

    noise_steps: float = 2.0
    drift_steps: float = 4.0
    overshoot_steps: float = 600.0
    min_edge_drift: float = 0.1
    first_difficulty: float = 0.01
    difficulty_growth: float = 2.0
    max_difficulty: float = 100.0
    # A round is progress if it closes this share of the gap to the target.
    progress_share: float = 0.05
    # A stall has at least this many rounds and steps, and this share of the price paid so far.
    stall_rounds: int = 2
    stall_steps: int = 40
    stall_price_share: float = 0.15
    # The grids' ends, where the config leaves a knob unbounded.
    max_local_steps: int = 128
    max_edge_rounds: int = 32


CONSTANTS = PricedConstants()


class PricedState(State):
    difficulty: float = Field(gt=0, le=1e9)
    best_accuracy: float = 0.0
    price_paid: float = 0.0
    stall_rounds: int = 0
    stall_steps: int = 0
    stall_price: float = 0.0


def log_epochs(knobs: Floats, difficulty: float, num_edges: int, fit: PricedConstants) -> Floats:
    """Return the logarithm of the epochs needed, up to a constant, for knobs [num_settings, 3].

        epochs ∝ exp(h·(D + 2)/K) · (1 + h·D/4 + E_c·E_b/600) / (E_c·E_b)

    The terms are sampling noise, drift and overshoot, at difficulty h. D = E_c·(1 + (E_b − 1)/k)
    counts the steps of drift: an edge that averages k UEs drifts k times less than one UE does.
    """
    participants, local_steps, edge_rounds = knobs.T
    edge_drift = np.clip(num_edges / participants, fit.min_edge_drift, 1)
    drift = local_steps * (1 + (edge_rounds - 1) * edge_drift)
    steps = local_steps * edge_rounds
    noise = difficulty * (drift + fit.noise_steps) / participants
    waste = difficulty * drift / fit.drift_steps + steps / fit.overshoot_steps
    return np.asarray(noise + np.log1p(waste) - np.log(steps))


class Priced:
    def __init__(
        self, config: TunerConfig, saved: bytes = b"", fit: PricedConstants = CONSTANTS
    ) -> None:
        self._config, self._fit = config, fit
        self._start_costs = config.pricing.costs(np.array([config.start.as_tuple()], float))
        first = PricedState(difficulty=fit.first_difficulty)
        self.state = PricedState.load(saved) if saved else first
        self.knobs = self._cheapest()

    def candidates(self) -> Floats:
        """Return every setting that the tuner may choose: [num_settings, 3]."""
        config, fit = self._config, self._fit
        ends = (config.start.participants, fit.max_local_steps, fit.max_edge_rounds)
        bounds = zip(config.lowest.as_tuple(), config.highest.as_tuple(), ends, strict=True)
        grids = [
            geometric_grid(low, end if high == MAX_KNOB else high) for low, high, end in bounds
        ]
        if not config.tunes_edge_rounds:
            grids[2] = [config.start.edge_rounds]
        return np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1).reshape(-1, 3).astype(float)

    def update(self, report: RoundReport) -> None:
        state, used = self.state, report.knobs
        price = report.num_rounds * float(self._price(np.array([used.as_tuple()], float))[0])
        steps = report.num_rounds * used.local_steps * used.edge_rounds
        state = PricedState(
            difficulty=state.difficulty,
            best_accuracy=state.best_accuracy,
            price_paid=state.price_paid + price,
            stall_rounds=state.stall_rounds + (report.accuracy is not None),
            stall_steps=state.stall_steps + steps,
            stall_price=state.stall_price + price,
        )
        previous = state.difficulty
        self.state = state if report.accuracy is None else self._judge(state, report.accuracy)
        if self.state.difficulty != previous:
            self.knobs = self._cheapest()

    def _judge(self, state: PricedState, accuracy: float) -> PricedState:
        """End the stretch without progress: by progress, or by calling it a stall."""
        fit, best, difficulty = self._fit, state.best_accuracy, state.difficulty
        if accuracy > best + fit.progress_share * max(self._config.target - best, 0):
            best = accuracy
        elif (
            state.stall_rounds >= fit.stall_rounds
            and state.stall_steps >= fit.stall_steps
            and state.stall_price >= fit.stall_price_share * state.price_paid
        ):
            difficulty = min(difficulty * fit.difficulty_growth, fit.max_difficulty)
        else:
            return state
        return PricedState(difficulty=difficulty, best_accuracy=best, price_paid=state.price_paid)

    def _price(self, knobs: Floats) -> Floats:
        """Return Σ w·cost / (the cost at the starting knobs)."""
        relative = self._config.pricing.costs(knobs) / self._start_costs
        return np.asarray((relative * self._config.preferences).sum(axis=1))

    def _cheapest(self) -> Knobs:
        knobs, num_edges = self.candidates(), self._config.pricing.num_edges
        epochs = log_epochs(knobs, self.state.difficulty, num_edges, self._fit)
        # Rounded, so that the last bit of a logarithm, which varies by processor, breaks no tie.
        totals = np.round(np.log(self._price(knobs)) + epochs, 9)
        return Knobs(*map(int, knobs[np.argmin(totals)]))
