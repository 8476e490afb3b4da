"""The priced tuner: choose the hyperparameters of least predicted cost.

What an epoch costs can be modelled or measured; the number of epochs is harder to know. So take
the candidate with the least price × predicted epochs, and raise the task's difficulty when
accuracy stalls.
"""

import math
from dataclasses import replace

import numpy as np
from pydantic import Field

from fedbeam.settings.training import bits_per_value
from fedbeam.settings.tuning import MAX_HYPERPARAMETER
from fedbeam.tuning.config import State, TunerConfig
from fedbeam.tuning.convergence import MAX_DIFFICULTY, SPARSE_BELOW_BITS, with_compression
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.measured_pricing import LARGEST, MAX_TIMINGS, SMALLEST, MeasuredPricing, Timing
from fedbeam.tuning.pricing import Compression, Floats, Pricing, geometric_grid

# The grids' ends, where the config leaves a hyperparameter unbounded.
_MAX_LOCAL_STEPS, _MAX_EDGE_ROUNDS = 128, 16
# Edge rounds never take an epoch past this many steps, or the root would validate too seldom.
MAX_EPOCH_STEPS = 512
# A round is progress if it closes this share of the gap to the target.
_PROGRESS_SHARE = 0.05
# A stall has at least this many scores and steps, and this share of the price paid so far.
_STALL_SCORES, _STALL_STEPS, _STALL_PRICE_SHARE = 2, 40, 0.15
_DIFFICULTY_GROWTH = 2.0
# After this share of the rounds allowed, a run must learn as fast as it would have untuned.
_SLACK_SHARE = 0.25


class PricedState(State):
    difficulty: float = Field(gt=0, le=MAX_DIFFICULTY)
    num_rounds: int = Field(default=0, ge=0, lt=2**128)
    best_accuracy: float = 0.0
    price_paid: float = 0.0
    stall_scores: int = 0
    stall_steps: int = 0
    stall_price: float = 0.0
    timings: tuple[Timing, ...] = Field(default=(), max_length=MAX_TIMINGS)


def candidates(config: TunerConfig) -> Floats:
    """Return every setting that the tuner may choose, the start first: [num_settings, 3]."""
    ends = (config.start.participants, _MAX_LOCAL_STEPS, _MAX_EDGE_ROUNDS)
    bounds = zip(config.lowest.as_tuple(), config.highest.as_tuple(), ends, strict=True)
    grids = [
        geometric_grid(low, end if high == MAX_HYPERPARAMETER else high)
        for low, high, end in bounds
    ]
    size, most = config.team_size, config.highest.participants
    grids[0] = sorted({min(math.ceil(count / size) * size, most) for count in grids[0]})
    if not config.tunes_edge_rounds:
        grids[2] = [config.start.edge_rounds]
    grid = np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1).reshape(-1, 3)
    is_short = (grid[:, 1] * grid[:, 2] <= MAX_EPOCH_STEPS) | (grid[:, 2] == 1)
    return np.vstack([config.start.as_tuple(), grid[is_short]]).astype(float)


class Priced:
    def __init__(self, config: TunerConfig, saved: bytes = b"") -> None:
        self._config, self._convergence = config, config.convergence
        self._start = np.array([[*config.start.as_tuple(), 1.0]])
        first = PricedState(difficulty=config.convergence.difficulty)
        self.state = PricedState.load(saved) if saved else first
        self.hyperparameters = self._cheapest()

    def update(self, report: RoundReport) -> None:
        used, state = report.hyperparameters, self.state
        setting = (*used.as_tuple(), self._upload_size(report))
        # A merged report has the settings of only its last round, which do not explain its times.
        if self._learns_prices and report.num_rounds == 1:
            seconds = (min(each, LARGEST) for each in report.costs.as_tuple()[:2])
            timings = (*state.timings, Timing(*setting, *seconds))[-MAX_TIMINGS:]
            self.state = state = state.model_copy(update={"timings": timings})
        price = report.num_rounds * float(self._price(np.array([setting]))[0])
        steps = report.num_rounds * used.local_steps * used.edge_rounds
        state = PricedState(
            difficulty=state.difficulty,
            num_rounds=state.num_rounds + report.num_rounds,
            best_accuracy=state.best_accuracy,
            price_paid=state.price_paid + price,
            stall_scores=state.stall_scores + (report.accuracy is not None),
            stall_steps=state.stall_steps + steps,
            stall_price=state.stall_price + price,
            timings=state.timings,
        )
        self.state = state if report.accuracy is None else self._judge(state, report.accuracy)
        self.hyperparameters = self._cheapest()

    @property
    def _learns_prices(self) -> bool:
        return self._config.measured_costs and not self._config.pricing.is_stated

    def _upload_size(self, report: RoundReport) -> float:
        """Return how large a round's uploads were, where the run's own compression gives 1."""
        if not (compressions := self._config.compressions):
            return 1.0
        used, own_bytes = report.hyperparameters, compressions[0].payload_bytes
        if self._config.measured_costs and report.costs.trans_load:
            num_uploads = report.num_rounds * used.participants * used.edge_rounds
            num_bytes = report.costs.trans_load / num_uploads
        else:
            sizes = {(each.bits, each.keep): each.payload_bytes for each in compressions}
            num_bytes = sizes.get((used.bits or 0, used.keep or 0), own_bytes)
        return min(max(num_bytes / own_bytes, SMALLEST), LARGEST)

    def _judge(self, state: PricedState, accuracy: float) -> PricedState:
        """Record progress if the accuracy shows any. After a long stall, raise the difficulty."""
        ended: dict[str, float] = {"stall_scores": 0, "stall_steps": 0, "stall_price": 0.0}
        gap = max((self._convergence.target or 1.0) - state.best_accuracy, 0)
        if accuracy > state.best_accuracy + _PROGRESS_SHARE * gap:
            return state.model_copy(update=ended | {"best_accuracy": accuracy})
        if (
            state.stall_scores >= _STALL_SCORES
            and state.stall_steps >= _STALL_STEPS
            and state.stall_price >= _STALL_PRICE_SHARE * state.price_paid
        ):
            difficulty = min(state.difficulty * _DIFFICULTY_GROWTH, MAX_DIFFICULTY)
            return state.model_copy(update=ended | {"difficulty": difficulty})
        return state

    def _price(self, settings: Floats) -> Floats:
        """Return Σ w·cost / (the cost at the start), for rows of K, E_c, E_b and upload size."""
        pricing: Pricing | MeasuredPricing = self._config.pricing
        if self._learns_prices:
            has_edges = self._config.pricing.num_edges > 0
            pricing = MeasuredPricing(self._start[0], self.state.timings, has_edges)
        times = pricing.times(settings := np.vstack([self._start, settings]))
        participants, local_steps, edge_rounds, size = settings.T
        uploads = edge_rounds * participants
        costs = np.column_stack([*times, uploads * local_steps, uploads * size])
        return np.asarray((costs[1:] / costs[0] * self._config.preferences).sum(axis=1))

    def _cheapest(self) -> Hyperparameters:
        """Return the candidate with the least price × epochs, of those that learn fast enough.

        A run with a limit and no target takes all its rounds, so there only the price counts.
        """
        config, convergence, choices = self._config, self._convergence, self._config.compressions
        counts = candidates(config)
        # Every row of counts goes with every compression.
        log_epochs = np.concatenate([self._log_epochs(counts, each) for each in choices or [None]])
        choice, row = np.divmod(np.arange(len(log_epochs)), len(counts))
        num_bytes = np.array([each.payload_bytes for each in choices] or [1], dtype=float)
        counts, sizes = counts[row], num_bytes[choice] / num_bytes[0]
        prices = self._price(np.column_stack([counts, sizes]))
        ends_early = convergence.target is not None or convergence.max_rounds is None
        # Rounded, so that the last bit of a logarithm, which varies by processor, breaks no tie.
        totals = np.round(np.log(prices) + ends_early * log_epochs, 9)
        totals[np.round(log_epochs - log_epochs[0], 9) > math.log(self._slack())] = np.inf
        if not ends_early:  # Its score is bound to stall, which is no reason to cut training short.
            steps = counts[:, 1] * counts[:, 2]
            totals[steps < steps[0]] = np.inf
        best = int(np.argmin(totals))
        cheapest = Hyperparameters(*map(int, counts[best]))
        if not choices:
            return cheapest
        return replace(cheapest, bits=choices[choice[best]].bits, keep=choices[choice[best]].keep)

    def _log_epochs(self, counts: Floats, compression: Compression | None) -> Floats:
        """Return the logarithm of the epochs that each row of K, E_c and E_b should take."""
        config, convergence, difficulty = self._config, self._convergence, self.state.difficulty
        if compression is None:
            return convergence.log_epochs(counts, difficulty, config.pricing.num_edges)
        bits = bits_per_value(compression.bits, compression.keep)
        if bits >= SPARSE_BELOW_BITS:
            convergence = replace(convergence, noise=1.0)
        log_epochs = convergence.log_epochs(counts, difficulty, config.pricing.num_edges)
        return with_compression(log_epochs, bits, counts[:, 0] / config.highest.participants)

    def _slack(self) -> float:
        """Return how many times slower than at the start a round may learn."""
        if self._convergence.max_rounds is None:
            return math.inf
        if self._convergence.target is None:
            return 1.0
        return max(1.0, _SLACK_SHARE * self._convergence.max_rounds / (self.state.num_rounds + 1))
