"""The search on channels as the compiler takes it: one call of the model, and its loss."""

from torch import Tensor

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import Inputs, Outputs, Port, SearchNetwork, search_ports
from fedbeam.models.search.loss import search_loss, soft_cross_entropy
from fedbeam.models.search.policy import NOT_HEARD_DB, Policy
from fedbeam.models.search.simulation import train_policy
from fedbeam.models.search.site import Site
from fedbeam.radio.codebooks import CODEBOOK_FAMILIES, dft_codebook

# After a sweep, a beam that was heard this much weaker is e times less likely to be the best.
_SWEEP_DB = 0.2


class ChannelSearch(SearchNetwork):
    """Building one trains its policy on simulated paths, which takes about a minute."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        if not (spec.array and spec.search and spec.search.simulation):
            raise ValueError("a search on channels needs an array and a simulation")
        self.policy = policy = Policy(spec, spec.search.simulation)
        if spec.codebook in CODEBOOK_FAMILIES:
            codebook = CODEBOOK_FAMILIES[spec.codebook](spec.array, spec.output_grid)
        else:  # The policy knows only directions, so any fine codebook stands in for a user's own.
            codebook = dft_codebook(spec.array, tuple(2 * size for size in spec.array.grid))
        train_policy(policy, codebook.astype("complex64"))
        self.site = Site(policy, spec.search.position_unit)

        num_beams, num_directions = spec.num_classes, policy.grid.num_directions
        tables = (
            Port("beam_shares", (num_directions, num_beams), is_table=True),
            Port("far_loss_db", (num_beams, num_directions), is_table=True),
        )
        _, state, _, *position = inputs = search_ports(spec, policy.state_size)
        self.ports = (*inputs, *tables)
        self.training_ports = (
            state,
            Port("channel", (spec.num_subcarriers, spec.array.num_antennas, 2)),
            Port("noise", (policy.schedule.most_probes, spec.num_subcarriers, 2)),
            Port("offset_db", (spec.most_probes,)),
            Port("beam_db", (num_beams,)),
            *((*position, Port("beam_db_at_position", (num_beams,))) if position else ()),
            *tables,
        )

    def step(self, inputs: Inputs) -> Outputs:
        policy, schedule = self.policy, self.policy.schedule
        state, phases = policy.unpack(inputs["state"]), policy.phases(self.site.shift())
        if self.site.map is not None:
            state = policy.started(state, self.site.map(inputs["position"]))
        power_db = inputs["power_db"].clamp(min=NOT_HEARD_DB)
        belief = policy.listen(
            state, power_db[:, : schedule.most_probes], phases, inputs, self.site
        )
        planned = policy.plan(belief.state)

        was_sweep = state.request == schedule.sweep
        swept = (power_db / _SWEEP_DB).softmax(1)
        probabilities = swept.where(was_sweep[:, None], belief.probabilities)
        beam_power_db = power_db.amax(1).where(was_sweep, belief.power_db)
        is_heard = beam_power_db > NOT_HEARD_DB / 2
        limit_db = inputs["accept_db"] * schedule.stop_shares.index_select(0, state.request)
        is_sure = (belief.expected_loss_db <= limit_db) & is_heard
        return {
            "num_probes": schedule.num_probes.index_select(0, planned.request) * ~is_sure,
            "probes": policy.probes(planned, phases),
            "sweep": (planned.request == schedule.sweep).long(),
            "beam": probabilities.argmax(1).where(is_heard, -1),
            "probabilities": probabilities,
            "beam_power_db": beam_power_db,
            "expected_loss_db": belief.expected_loss_db,
            "next_state": policy.pack(planned),
        }

    def loss(self, inputs: Inputs) -> Tensor:
        """Answer the request of each state from its channel. The map has rows of its own."""
        policy = self.policy
        state, phases = policy.unpack(inputs["state"]), policy.phases(self.site.shift())
        power_db = policy.measure(
            state, phases, inputs["channel"], inputs["noise"], inputs["offset_db"]
        )
        belief = policy.listen(state, power_db, phases, inputs, self.site)
        loss = search_loss(belief, inputs["beam_db"])
        if self.site.map is None:
            return loss
        shares = self.site.map(inputs["position"]) + 0.02 / policy.grid.num_directions
        by_beam = shares @ inputs["beam_shares"]
        return loss + soft_cross_entropy(by_beam, inputs["beam_db_at_position"]).mean()
