"""A UE's side of masked sums: it checks its team, and masks every reply that tells of its rows."""

import hashlib
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedbeam.federation.messages import (
    ClientStats,
    EvaluateRequest,
    Masked,
    Share,
    TeamRequest,
    TrainRequest,
)
from fedbeam.federation.sums import ScoreLayout, SumLayout, summable_loss
from fedbeam.learning.codecs import NotFiniteError
from fedbeam.learning.codecs.additive import AdditiveCodec
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.model import Model
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.privacy.masks import Card, MaskingKey, RefusedError
from fedbeam.privacy.rules import Rules
from fedbeam.wire.serialization import encode_request

if TYPE_CHECKING:
    from fedbeam.federation.client import UeClient

logger = logging.getLogger(__name__)

Summed = TeamRequest | TrainRequest | EvaluateRequest


class TeamMember:
    """Holds a UE's key for one stream, and the team that it is in.

    Args:
        run: a hash of the bundle and the settings.
    """

    def __init__(self, name: str, model: Model, run: str, rules: Rules) -> None:
        self._model, self._run, self._rules, self._key = model, run, rules, MaskingKey(name)
        card = Card(name, self._key.public_key)
        self.card = rules.signer.sign(card) if rules.signer else card
        self.team: tuple[str, ...] = ()
        self._last_refusal = ""

    def answer(
        self, ue: "UeClient", request: Summed, number: int, version: ModelVersion | None
    ) -> Masked:
        """Return the UE's masked reply, or else say why there is none. It stays connected."""
        try:
            if isinstance(request, TeamRequest):
                return self._join(request, number, ue.status().stats)
            if not self.team or version is None:
                raise RefusedError("was asked for its own results, outside a team")
            self._rules.teams.note_use()
            if isinstance(request, TrainRequest):
                return self._update(ue, request, number, version)
            scores = ue.evaluate(version, request.part)
            numbers = ScoreLayout(self._model.task, request.part).numbers(scores)
            return Masked(self._masked(request, number, version, numbers))
        except (RefusedError, NotFiniteError) as error:
            if str(error) != self._last_refusal and isinstance(error, RefusedError):
                logger.warning("%s %s.", self.card.name, error)
            self._last_refusal = str(error)
            return Masked(refusal=str(error))

    def codec(self, request: TrainRequest) -> AdditiveCodec:
        """Return the codec of the sum that a request asks for. A plain request is refused."""
        if request.sum_format is None:
            raise RefusedError("was asked for its own update, outside a sum")
        plan = self._model.sum_plan(request.hyperparameters.bits, request.hyperparameters.keep)
        try:
            return self._model.sum_codec(
                plan, request.sum_format, len(self.team), request.round_key
            )
        except ValueError as error:
            raise RefusedError(f"cannot follow an order: {error}") from None

    def _join(self, request: TeamRequest, number: int, stats: ClientStats) -> Masked:
        self.team = ()
        self._rules.check_team(request.cards, self.card, request.revocations)
        self._key.agree(request.cards)
        self.team = tuple(sorted(card.name for card in request.cards))
        return Masked(self._masked(request, number, None, [stats.num_rows, stats.data_bytes]))

    def _update(
        self, ue: "UeClient", request: TrainRequest, number: int, version: ModelVersion
    ) -> Masked:
        self.codec(request)  # A request that must be refused is refused before any work is done.
        share = ue.train(version, request)
        assert isinstance(share, Share)
        numbers = [summable_loss(share.loss), share.num_samples, *share.statistics.tolist()]
        payload = self._masked(request, number, version, numbers, share.codes, share.codec)
        return Masked(payload, share.compute_s)

    def _masked(
        self,
        request: Summed,
        number: int,
        version: ModelVersion | None,
        numbers: Sequence[float] | FloatArray,
        codes: Array | None = None,
        codec: AdditiveCodec | None = None,
    ) -> bytes:
        """Masks depend on the run, the request and the model that this UE really holds.

        So a server cannot silence all but one member by sending the others something else.
        """
        context = hashlib.sha256(self._run.encode() + encode_request(number, request, None))
        context.update(version.sha256 if version else b"")
        layout = SumLayout(len(numbers), codec)
        integers = layout.integers(numbers, codes)
        self._key.mask(integers, number, context.digest())
        return layout.pack(integers)
