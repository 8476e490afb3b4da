"""What the tracker asks to be measured next.

A request is all beams in the order in which they are wanted, and how many of them to measure.
"""

import torch
from torch import Tensor, nn

from fedbeam.bundle import set_b
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import Inputs, Port
from fedbeam.models.tracker.belief import Belief

_MAX_SINGLE_STAGES = 16
_FULL_COUNT = 7
# A sweep is only worth its cost if the expected loss is still this many times what is accepted.
_SWEEP_SHARE = 1.5


class Stages(nn.Module):
    """One beam at a time, until the expected loss is accepted. After the last stage, a sweep.

    The first measurements remove the most doubt, so until there are `_FULL_COUNT` of them the
    search ends only below a part of the accepted loss.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        counts = torch.arange(spec.num_classes + 1)[:, None]
        is_single = counts < min(_MAX_SINGLE_STAGES, spec.num_classes)
        self._sizes = torch.where(is_single, 1, spec.num_classes - counts)
        self._shares = torch.where(is_single, (counts / _FULL_COUNT).clamp(max=1), _SWEEP_SHARE)

    def forward(
        self, readings: Tensor, belief: Belief, is_silent: Tensor, accept_db: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A beam is wanted if it may be the best, and more so if that would be a surprise."""
        choice, stage = belief.choice, belief.num_read.long().squeeze(1)
        promise = choice.probabilities * (choice.losses_db + 1) - readings
        limit_db = accept_db[:, None] * nn.functional.embedding(stage, self._shares)
        is_unsure = (choice.log_loss.exp() > limit_db) | is_silent
        size = nn.functional.embedding(stage, self._sizes)
        return promise.topk(promise.shape[1]).indices, torch.where(is_unsure, size, 0)


class FixedProbes(nn.Module):
    """Set B, in one stage.

    Each probe has a learned probability for each beam, and Set B is the likeliest beams. Training
    draws other probes by these probabilities, and compares them with Set B on the same row.

    Attributes:
        tables: the constant inputs that it needs.
        ports: what else `draw` reads.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        shape = spec.input_shape[0], spec.num_classes
        self.logits = nn.Parameter(torch.zeros(shape))
        self.tables = (Port("first_logits", shape, is_table=True),)
        self.ports = Port("all_readings", shape[1:]), Port("draws", (shape[0], 1))
        self._weights = 1 - set_b.TIE_BREAK * torch.arange(shape[0])

    def forward(self, inputs: Inputs, count: Tensor) -> tuple[Tensor, Tensor]:
        shares = self._weights @ self._logits(inputs).softmax(1)
        order = shares.topk(len(shares)).indices.expand(count.shape[0], -1)
        return order, (count == 0).long() * len(self._weights)

    def draw(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the readings of the probes that each row draws, and the draw's log-chance."""
        log_shares = self._logits(inputs).log_softmax(1)
        shares = log_shares.detach().exp()
        ends = shares.cumsum(1)
        is_drawn = ((ends > inputs["draws"]) & (ends - shares <= inputs["draws"])).float()
        return inputs["all_readings"] * is_drawn.amax(1), is_drawn.flatten(1) @ log_shares.flatten()

    def _logits(self, inputs: Inputs) -> Tensor:
        return inputs["first_logits"] + set_b.GAIN * self.logits
