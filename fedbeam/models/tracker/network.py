"""The tracker's whole policy, and its loss."""

import torch
from torch import Tensor

from fedbeam.bundle.manifest import ModelSpec, SearchSpec
from fedbeam.bundle.readings import NOT_HEARD, NUM_STATE_PARTS, OFFSET_DB, WEAKEST_DB
from fedbeam.models.network import Inputs, Outputs, Port, SearchNetwork, search_ports
from fedbeam.models.tracker.belief import BeamFilter, Belief, History
from fedbeam.models.tracker.choice import Choice
from fedbeam.models.tracker.forecast import MOTION_SIZES, Forecast, extrapolate
from fedbeam.models.tracker.losses import Truth
from fedbeam.models.tracker.requests import FixedProbes, Stages


class Tracker(SearchNetwork):
    """Keeps the readings, asks for more of them, and answers with the beam that is wanted."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._search = search = spec.search or SearchSpec()
        grid, num_beams = spec.output_grid, spec.num_classes
        self.filter = BeamFilter(grid, search)
        self.forecast = Forecast(grid, search) if search.ahead else None
        self.stages = Stages(spec) if search.stages == "many" else None
        self.fixed = FixedProbes(spec) if search.stages == "one" else None

        self._history_sizes = History.sizes(num_beams) if "history" in search.use else []
        self._has_motion = bool(search.ahead) and len(search.use) == 2
        self._history_sizes += [sum(MOTION_SIZES)] * self._has_motion
        ports = search_ports(spec, NUM_STATE_PARTS * num_beams, sum(self._history_sizes))
        by_beam = ["readings", *Truth._fields]
        by_beam += [f"later_{name}" for name in Truth._fields if search.ahead]
        tables, for_drawing = (self.fixed.tables, self.fixed.ports) if self.fixed else ((), ())
        self.ports = (*ports, *tables)
        self.training_ports = (
            *(Port(name, (num_beams,)) for name in by_beam),
            Port("best", (1,)),
            *(port for port in self.ports if port.name not in ("power_db", "state", "accept_db")),
            *for_drawing,
        )

    def step(self, inputs: Inputs) -> Outputs:
        readings, order, is_asked = inputs["state"].chunk(NUM_STATE_PARTS, 1)
        power_db = inputs["power_db"]
        answers = torch.where(power_db > WEAKEST_DB, power_db + OFFSET_DB, NOT_HEARD)
        readings = readings.scatter_add(1, order.long(), answers * is_asked)
        belief, choice, history = self._choose(readings, inputs)

        is_silent = belief.strongest < OFFSET_DB + WEAKEST_DB
        if self.stages:
            order, count = self.stages(readings, belief, is_silent, inputs["accept_db"])
        elif self.fixed:
            order, count = self.fixed(inputs, belief.num_read)
        else:
            order, count = readings.long(), belief.num_read.long()
        is_asked = torch.arange(readings.shape[1]) < count

        loss_db = choice.log_loss.exp()
        # Where nothing was heard, a map can still name the beam, but only for a step yet to come.
        goes_by_map = self._search.stages == "none" or (self.forecast and "position" in inputs)
        beam = choice.beam if goes_by_map else torch.where(is_silent, -1, choice.beam)
        power_db = torch.where(is_silent, -torch.inf, belief.best - loss_db - OFFSET_DB)
        outputs = {
            "num_probes": count.squeeze(1),
            "probe_beams": order,
            "beam": beam.squeeze(1),
            "probabilities": choice.probabilities,
            "beam_power_db": power_db.squeeze(1),
            "expected_loss_db": loss_db.squeeze(1),
            "next_state": torch.cat([readings, order.float(), is_asked.float()], 1),
        }
        if history:
            # A search that has heard no beam at all leaves nothing to remember.
            kept = torch.cat(history, 1)
            outputs["next_history"] = kept * ~is_silent if self.stages else kept
        return outputs

    def loss(self, inputs: Inputs) -> Tensor:
        truth, readings = Truth.of(inputs), inputs["readings"]
        if self.fixed:
            usual_cost = truth.cost(self._choose(readings, inputs)[0].choice).detach()
            readings, log_chance = self.fixed.draw(inputs)
        belief, choice, _ = self._choose(readings, inputs)
        loss = truth.choice_loss(belief.choice) + 0.3 * truth.map_loss(belief.log_map)
        if belief.below_best_db is not None:
            misses = truth.power_loss(belief.below_best_db + (belief.best - inputs["best"]))
            loss = loss + 0.1 * misses * (belief.strongest[:, 0] > NOT_HEARD).float()
        if self.forecast:
            loss = loss + Truth.of(inputs, "later_").choice_loss(choice)
        if self.fixed:
            # This adds nothing to the loss, but its gradient favours the draws that cost less.
            regret = truth.cost(belief.choice).detach() - usual_cost
            loss = loss + regret * (log_chance - log_chance.detach())
        return loss.mean()

    def _choose(self, readings: Tensor, inputs: Inputs) -> tuple[Belief, Choice, list[Tensor]]:
        """Return the belief about this step, the wanted step's choice, and the next history."""
        kept = (
            [*torch.split(inputs["history"], self._history_sizes, 1)] if "history" in inputs else []
        )
        last = History(*kept[: len(History._fields)]) if kept else None
        metres = self.filter.map.metres(inputs["position"]) if "position" in inputs else None
        belief: Belief = self.filter(readings, metres, last)
        history = belief.history_parts(last) if last else []
        if not self.forecast:
            return belief, belief.choice, history
        later_log_map = belief.log_map
        if self._has_motion and metres is not None:
            later_metres, motion = extrapolate(metres, kept[-1], self._search.ahead)
            later_log_map, history = self.filter.map(later_metres, readings), [*history, motion]
        return belief, self.forecast(belief, later_log_map, last), history
