"""The part of a search that holds on any site: how it weighs powers, and where it looks next.

The belief is a distribution over directions, kept in the frame of the latest probes. Most of the
work is done by evidence that needs no learning, such as how well a single path from each direction
fits all powers so far. A small network weighs that evidence, and corrects it near the anchor.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbeam.bundle.manifest import ModelSpec, SimulationSpec
from fedbeam.models.network import Inputs
from fedbeam.models.probe import rounded
from fedbeam.models.search import evidence
from fedbeam.models.search.evidence import NUM_SUMS
from fedbeam.models.search.schedule import NUM_LEVELS, Schedule

NOT_HEARD_DB = -1000.0
NUM_HIDDEN = 64
_NEPERS_PER_DB = math.log(10) / 20
_RANGE_NEPERS = (-5.5, 5.0)
_LEAST_LOGIT = -15.0
# This share of the belief is spread evenly, whatever the position says.
_DISTRUST = 0.02
# A direction's share in the choice of the next anchor falls by e to this power for each probe that
# has pointed straight at it. So the search turns to the rivals of a beam that it has heard.
_NOVELTY = 6.0

_PRIOR, _BELIEF, NUM_MAPS = NUM_SUMS, NUM_SUMS + 1, NUM_SUMS + 2
NUM_WEIGHTS = NUM_MAPS + 3
"""The network gives a weight for each map, two for the expected loss and one for the power."""


class State(NamedTuple):
    """What a search carries from one call to the next. All have a batch axis first.

    Attributes:
        maps: [NUM_MAPS, num_directions] in the frame of `anchor`: the sums; the prior, which is the
            logits from position or else those after the first stage; and the belief's logits.
        request: the number of the request whose answers are due.
        reference_db: [1], the strongest power of the first stage. Amplitudes are relative to it.
        first: [most_probes], the amplitudes of the first stage.
    """

    maps: Tensor
    request: Tensor
    anchor: Tensor
    reference_db: Tensor
    first: Tensor
    totals: Tensor
    hidden: Tensor


class Belief(NamedTuple):
    """The state once the answers are in, and what they say of the beams."""

    state: State
    probabilities: Tensor
    beam: Tensor
    expected_loss_db: Tensor
    power_db: Tensor


class Adaptation(Protocol):
    """What the UEs have learned of their site, as the policy takes it."""

    def biases(self) -> Tensor:
        """Return [num_requests, NUM_HIDDEN + NUM_WEIGHTS], to add to the policy's own."""

    def logits(self, first: Tensor, anchor: Tensor) -> Tensor | None:
        """Return [batch, num_directions] in the anchor's frame, to add to the belief."""


class Policy:
    """It is no torch module, so that its weights become constants of the compiled graphs.

    Attributes:
        shapes: [num_probes, num_antennas], cosine coefficients that are added to the probes' first
            phases. The finer ones count less, which keeps the patterns smooth.
        shared_phases: what is added to the phases of a first stage that all UEs share.
    """

    def __init__(self, spec: ModelSpec, simulation: SimulationSpec) -> None:
        self.grid, self.simulation = spec.direction_grid, simulation
        self.schedule = schedule = Schedule(spec, self.grid)
        self.num_near = min(self.grid.num_directions, 20 * self.grid.oversampling)
        self.has_position = bool(spec.search and "position" in spec.search.use)
        self._state_sizes = [
            NUM_MAPS * self.grid.num_directions,
            1,
            1,
            1,
            schedule.most_probes,
            NUM_SUMS,
            NUM_HIDDEN,
        ]
        self.state_size = sum(self._state_sizes)
        self._make_tables()
        num_inputs = 3 * self.num_near + 2 * schedule.most_probes + NUM_SUMS + NUM_MAPS + NUM_HIDDEN
        num_outputs = NUM_WEIGHTS + self.num_near
        self._kinds = torch.cat([schedule.one_hot("kind", "level"), schedule.one_hot("stage")], 1)
        self.weights = {
            "input": torch.randn(num_inputs, NUM_HIDDEN) / math.sqrt(3 * num_inputs),
            "middle": torch.randn(NUM_HIDDEN, NUM_HIDDEN) / math.sqrt(3 * NUM_HIDDEN),
            "output": torch.zeros(NUM_HIDDEN, num_outputs),
            "biases": torch.zeros(self._kinds.shape[1], NUM_HIDDEN + num_outputs),
        }
        self.shapes = 0.02 * torch.randn(schedule.first_phases.shape)
        self.shared_phases = torch.zeros(schedule.requests[1].num_probes, self.grid.num_anchors)

    def _make_tables(self) -> None:
        grid, schedule = self.grid, self.schedule
        self.turned = torch.tensor(grid.turned())
        self._unturned = self.turned.argsort(1)
        self._steering = torch.tensor(grid.phases(grid.anchors)).repeat_interleave(2, 1)[:, None]
        paths = torch.tensor(grid.phases(grid.directions)).T
        cos, sin = paths.cos(), paths.sin()
        self._paths = torch.cat([torch.cat([cos, sin], 1), torch.cat([sin, -cos], 1)]) / len(paths)
        nearness = np.exp(-1.5 * grid.distances() ** 2)
        self._nearness = torch.tensor(nearness * (nearness > 1e-3)).float()
        angles = np.pi * grid.anchors[:, None] * (grid.anchors + 0.5) / grid.shape
        orders = np.maximum(np.linalg.norm(grid.anchors, axis=1, keepdims=True), 1)
        self._cosines = torch.tensor(np.cos(angles).prod(axis=2) / orders).float()
        stage = torch.tensor([request.stage for request in schedule.requests])
        self._is_first = (stage == 1).float()[:, None]
        self._is_new = torch.eye(len(stage))[:, :1]
        # The UEs will reshape a shared first stage, so the network must not learn its probes.
        self._is_learned = (stage > (0 if schedule.is_steered else 1)).float()[:, None]
        self._ceiling_db = torch.where(schedule.selection.any(2), 1e4, NOT_HEARD_DB)
        first = torch.cat([evidence.FIRST_WEIGHTS, torch.tensor([0.2, 0.5, 1.1, -0.7, 0])])
        self._first_weights = first.repeat(len(stage), 1)
        # At the start the belief is the prior, and after a sweep no loss is expected.
        self._first_weights[0, _PRIOR : _BELIEF + 1] = 0.5
        self._first_weights[schedule.sweep, NUM_MAPS : NUM_MAPS + 2] = -20
        rows = grid.num_directions * torch.tensor(
            [[evidence.MISFIT], [evidence.AMPLITUDE], [_BELIEF]]
        )
        self._near = (rows + torch.arange(self.num_near)).flatten()

    def pack(self, state: State) -> Tensor:
        maps, request, anchor, *others = state
        return torch.cat(
            [maps.flatten(1), request[:, None].float(), anchor[:, None].float(), *others], 1
        )

    def unpack(self, packed: Tensor) -> State:
        maps, request, anchor, *others = torch.split(packed, self._state_sizes, 1)
        maps = torch.unflatten(maps, 1, (NUM_MAPS, self.grid.num_directions))
        return State(maps, request.long().squeeze(1), anchor.long().squeeze(1), *others)

    def started(self, state: State, shares: Tensor) -> State:
        """Give the searches that have not begun these shares of the directions as their prior."""
        logits = (shares + _DISTRUST / self.grid.num_directions).log()
        logits = logits * self._is_new.index_select(0, state.request)
        is_belief = (torch.arange(NUM_MAPS) >= _PRIOR).float()[:, None]
        return state._replace(maps=state.maps + is_belief * logits[:, None])

    def phases(self, shift: Tensor | None = None) -> Tensor:
        """Return [num_probes, num_antennas]. `shift` is added to a shared first stage."""
        phases = self.schedule.first_phases + self.shapes @ self._cosines
        if not self.schedule.is_steered:
            shared = self.shared_phases if shift is None else self.shared_phases + shift
            phases = phases + pad(shared, (0, 0, 0, len(phases) - len(shared)))
        return phases

    def probes(self, state: State, phases: Tensor) -> Tensor:
        """Return the probes that are due, [batch, most_probes, num_antennas, 2], of norm 1."""
        selection = self.schedule.selection.index_select(0, state.request)
        turned = selection @ phases.repeat_interleave(2, 1)
        turned = turned + self._steering.index_select(0, state.anchor)
        if bits := self.simulation.phase_bits:
            turned = rounded(turned, torch.tensor(2 * math.pi / 2**bits))
        num_antennas = self.grid.num_anchors
        to_cosine = torch.tensor([math.pi / 2, 0] * num_antennas)
        parts = (turned + to_cosine).sin() / math.sqrt(num_antennas)
        return torch.unflatten(parts, 2, (num_antennas, 2))

    def measure(
        self,
        state: State,
        phases: Tensor,
        channel: Tensor,
        noise: Tensor,
        offset_db: Tensor | float = 0,
    ) -> Tensor:
        """Return the powers in dB that a handset would report, with a gradient for the phases.

        Args:
            channel: [batch, num_subcarriers, num_antennas, 2].
            noise: [batch, most_probes, num_subcarriers, 2].
            offset_db: [batch, most_probes], the channel's own level and any error of measurement.
        """
        real, imag = channel.unbind(3)
        both = torch.stack([channel, torch.stack([imag, -real], 3)], 2).flatten(3).flatten(1, 2)
        signal = self.probes(state, phases).flatten(2) @ both.transpose(1, 2)
        power = (signal + noise.flatten(2)).square().mean(2) * 2
        power_db = power.clamp(min=1e-9).log() / (2 * _NEPERS_PER_DB) + offset_db
        step_db = self.simulation.power_step_db
        return rounded(power_db, torch.tensor(step_db)) if step_db else power_db

    def listen(
        self,
        state: State,
        power_db: Tensor,
        phases: Tensor,
        tables: Inputs,
        site: Adaptation | None = None,
    ) -> Belief:
        """Take in the answers, [batch, most_probes], which are at least `NOT_HEARD_DB`."""
        request, anchor = state.request, state.anchor
        is_first = self._is_first.index_select(0, request)
        power_db = power_db.minimum(self._ceiling_db.index_select(0, request))
        reference_db = state.reference_db + is_first * power_db.amax(1, keepdim=True)
        nepers = ((power_db - reference_db) * _NEPERS_PER_DB).clamp(*_RANGE_NEPERS)
        amplitudes = nepers.exp()
        sums, prior, last_logits = torch.split(state.maps, [NUM_SUMS, 1, 1], 1)
        selection = self.schedule.selection.index_select(0, request)
        to_sums, to_totals = evidence.additions(amplitudes, selection, self._log_patterns(phases))
        sums, totals = sums + to_sums, state.totals + to_totals
        log_totals = totals.clamp(min=1e-9).log()
        maps = torch.cat([evidence.maps(sums, log_totals), prior, last_logits], 1)

        strongest = log_totals @ (torch.eye(NUM_SUMS)[:, evidence.STRONGEST, None] / 4)
        relative = nepers - strongest
        near = maps.flatten(1).index_select(1, self._near)
        believed = (maps * last_logits.exp()).sum(2)
        features = [
            near,
            relative.clamp(min=-4),
            relative.exp(),
            log_totals,
            believed,
            state.hidden,
        ]
        hidden, (weights, losses, extra_db, logits) = self._network(features, request, site)

        first = state.first + is_first * amplitudes
        logits = logits + (weights[..., None] * maps).sum(1)
        if site and (own := site.logits(first, anchor)) is not None:
            logits = logits + own * (1 - self._is_new).index_select(0, request)
        logits = logits.log_softmax(1).clamp(min=_LEAST_LOGIT)
        shares = logits.exp()
        unturned = shares.gather(1, self._unturned.index_select(0, anchor))
        probabilities = unturned @ tables["beam_shares"]
        beam = probabilities.argmax(1)
        doubt = 1.001 - probabilities.detach().amax(1, keepdim=True)
        far_db = (unturned.detach() * tables["far_loss_db"].index_select(0, beam)).sum(1, True)
        expected_loss_db = (torch.cat([doubt, far_db], 1) * losses.exp()).sum(1)
        level = (shares * maps[:, evidence.AMPLITUDE]).sum(1, True) + strongest
        power_db = (reference_db + level.detach() / _NEPERS_PER_DB + extra_db).squeeze(1)
        if not self.has_position:
            prior = prior + (is_first * logits)[:, None]
        maps = torch.cat([sums, prior, logits[:, None]], 1)
        state = State(maps, request, anchor, reference_db, first, totals, hidden)
        return Belief(state, probabilities, beam, expected_loss_db, power_db)

    def _log_patterns(self, phases: Tensor) -> Tensor:
        """Return each probe's log amplitude, [num_probes, num_directions]. A narrow beam has 0."""
        parts = (torch.cat([phases.cos(), phases.sin()], 1) @ self._paths).square()
        return (torch.unflatten(parts, 1, (2, -1)).sum(1) + 1e-6).log() / 2

    def _network(
        self, features: list[Tensor], request: Tensor, site: Adaptation | None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return the hidden layer; and the maps' weights, two losses, the power and the logits."""
        hidden_bias, output_bias = (table.index_select(0, request) for table in self._biases(site))
        hidden = torch.addmm(hidden_bias, torch.cat(features, 1), self._input_weights()).relu()
        hidden = hidden * self._is_learned.index_select(0, request)
        hidden = hidden + (hidden @ self.weights["middle"]).relu()
        outputs = torch.addmm(output_bias, hidden, self._to_all(0.3 * self.weights["output"]))
        return hidden, torch.split(outputs, [NUM_MAPS, 2, 1, self.grid.num_directions], 1)

    def _to_all(self, columns: Tensor) -> Tensor:
        """Widen the columns of the outputs from the near directions to all directions."""
        weights, near = torch.split(columns, [NUM_WEIGHTS, self.num_near], 1)
        return pad(torch.cat([weights, 3 * near], 1), (0, self.grid.num_directions - self.num_near))

    def _input_weights(self) -> Tensor:
        """Scale each input to about 1 in its weights, which costs a compiled graph nothing."""
        most = self.schedule.most_probes
        sizes = torch.tensor([self.num_near] * 3 + [most, most, NUM_SUMS, NUM_MAPS, NUM_HIDDEN])
        scales = torch.tensor([0.3, 0.3, 0.1, 1.5, 4, 0.3, 0.4, 1]).repeat_interleave(sizes)
        return self.weights["input"] * scales[:, None]

    def _biases(self, site: Adaptation | None) -> tuple[Tensor, Tensor]:
        """Return each request's biases of the hidden layer and of the outputs."""
        biases = self._kinds @ self.weights["biases"]
        biases = biases + pad(site.biases(), (0, self.num_near)) if site else biases
        hidden, weights, near = torch.split(biases, [NUM_HIDDEN, NUM_WEIGHTS, self.num_near], 1)
        outputs = torch.cat([weights + self._first_weights, near * self._is_learned], 1)
        return hidden, self._to_all(outputs)

    def plan(self, state: State) -> State:
        """Choose the next request and its anchor, and turn the maps to that."""
        places = self._unturned.index_select(0, state.anchor)
        unheard = torch.eye(NUM_MAPS)[_BELIEF] - _NOVELTY * torch.eye(NUM_MAPS)[evidence.COVERAGE]
        log_shares = (unheard[:, None] * state.maps).sum(1).gather(1, places).log_softmax(1)
        shares = log_shares.exp()
        anchor = (shares @ self._nearness).argmax(1)
        if not self.schedule.is_steered:
            anchor = anchor * state.request.clamp(max=1)
        level = ((shares * log_shares).sum(1, True) < -self.schedule.most_spread).sum(1, True)
        level = level.where(state.reference_db > NOT_HEARD_DB, NUM_LEVELS)
        request = self.schedule.following.index_select(0, state.request).gather(1, level).squeeze(1)
        places = places.gather(1, self.turned.index_select(0, anchor))
        maps = state.maps.gather(2, places[:, None].repeat(1, NUM_MAPS, 1))
        return state._replace(maps=maps, request=request, anchor=anchor)
