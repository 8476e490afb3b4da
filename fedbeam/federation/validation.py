"""Refuses replies that cannot be right, and tells a faulty UE from a run that has diverged."""

import logging
import math
import sys
from collections.abc import Callable, Sequence

from fedbeam.data.split import Part
from fedbeam.errors import DivergedError
from fedbeam.federation.clients import ClientManager, Contributor, SentRequest
from fedbeam.federation.messages import Done, EvaluateRequest, TrainRequest, Update
from fedbeam.learning.codecs import Codec, NotFiniteError
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.tasks.metrics import BOUNDS, MetricSums

logger = logging.getLogger(__name__)

_NOT_FINITE = str(NotFiniteError())
_ROUNDING = 1 + 1e-6


class ReplyValidator:
    """Checks each reply. `refused` names those whose latest update was refused, and says why."""

    def __init__(
        self,
        contributors: Callable[[], Sequence[Contributor]],
        clients: ClientManager,
        model: Model,
    ) -> None:
        self._contributors, self._clients, self._model = contributors, clients, model
        self.refused: dict[str, str] = {}

    def validate(self, sent: SentRequest) -> None:
        """Replace an unusable reply by None. Each is counted, and the first of a series logged."""
        name = sent.client.name
        if sent.client.is_edge and isinstance(sent.request, TrainRequest) and sent.reply == Done():
            sent.reply = None  # The edge has lost its UEs, which is no fault of its own.
        if fault := sent.fault or (sent.reply is not None and self._fault(sent)):
            sent.reply = None
            self._clients.counts.num_rejected += 1
            if name not in self.refused:
                logger.warning("Refused an answer from %s: it %s.", name, fault)
            self.refused[name] = fault
            self._note_refusal(sent, fault)
            self._check_divergence()
        elif isinstance(sent.reply, Update):
            self.refused.pop(name, None)

    def _note_refusal(self, sent: SentRequest, fault: str) -> None:
        """Name the members that are at fault, if their own replies show it, and else the team."""
        incidents = self._clients.incidents
        for part in (faulty := [part for part in sent.parts if part.fault]):
            incidents.note("refused", [part.client.name], f"It {part.fault}.")
        if not faulty:
            incidents.note_of_sum("refused", sent.client.name, f"An answer {fault}.")

    def _check_divergence(self) -> None:
        """If the latest updates of most clients overflow, the model itself is at fault."""
        faults = [self.refused.get(client.name) for client in self._contributors()]
        if 2 * faults.count(_NOT_FINITE) > len(faults):
            raise DivergedError.because("most gradients are no longer finite")

    def _fault(self, sent: SentRequest) -> str | None:
        match sent.request, sent.reply:
            case EvaluateRequest(part), Metrics(sums):
                senders = (each.client for each in sent.parts or [sent])
                is_noised = part == Part.TEST and any(each.stats.num_private for each in senders)
                are_possible = all(_is_possible(each, is_noised) for each in sums.values())
                return None if are_possible else "has impossible scores"
            case TrainRequest(), Update(edge=edge) as update if edge and sent.client.is_edge:
                return _fault_in(update, codec_of(sent, self._model), sys.float_info.max)
            case TrainRequest(_, asked), Update(edge=None) as update if not sent.client.is_edge:
                longest = self._model.settings.local_rate * asked.local_steps * _ROUNDING
                return _fault_in(update, codec_of(sent, self._model), longest)
            case TrainRequest() | EvaluateRequest(), _:
                return "is of the wrong kind"
        return None


def codec_of(sent: SentRequest, model: Model) -> Codec:
    """Return the codec of the update that answers a request: an edge's, a team's or a UE's."""
    if sent.client.is_edge:
        return model.edge_codec
    return model.team_codec if sent.client.members else model.codec


def _fault_in(update: Update, codec: Codec, max_step_length: float) -> str | None:
    try:
        codec.check(update.payload)
    except ValueError as error:
        return str(error)
    if not math.isfinite(update.loss):
        return _NOT_FINITE
    if not 0 < update.step_length <= max_step_length or update.num_rows < 1:
        return f"has a step length of {update.step_length:g} and {update.num_rows} rows"
    if not 0 <= update.compute_s < 1e9:
        return f"claims to have taken {update.compute_s:g} s"
    return None


def _is_possible(sums: MetricSums, is_noised: bool) -> bool:
    if is_noised:
        return sums.num_rows > 0 and all(map(math.isfinite, sums.totals()))
    most = sums.num_rows * _ROUNDING
    return sums.num_rows > 0 and all(
        -1e-3 <= total <= most * bound
        for total, bound in zip(sums.totals(), BOUNDS.values(), strict=False)
    )
