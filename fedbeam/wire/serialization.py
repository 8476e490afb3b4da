"""The federation's protobuf messages: a client's hello, the server's requests, and the replies."""

from dataclasses import asdict, dataclass
from typing import cast, get_args

import numpy as np

from fedbeam.data.dataset import DataShape, Kind
from fedbeam.data.split import Part
from fedbeam.errors import InputError
from fedbeam.federation.messages import (
    ClientStats,
    Counts,
    Done,
    EdgeEpoch,
    EdgeStatus,
    EvaluateRequest,
    FinishRequest,
    Masked,
    Reply,
    Request,
    SaveRequest,
    TeamRequest,
    TrainRequest,
    Update,
)
from fedbeam.learning.codecs.additive import SumFormat
from fedbeam.learning.downlink import Delta
from fedbeam.learning.metrics import Metrics
from fedbeam.ndarrays import FloatArray
from fedbeam.pki.credentials import Identity
from fedbeam.privacy.masks import Card
from fedbeam.settings.commands import NAME_PATTERN
from fedbeam.settings.data import ArraySettings
from fedbeam.tasks.metrics import MetricSums
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters
from fedbeam.wire.v1 import federation_pb2 as pb

METHOD = "/fedbeam.wire.v1.FederationService/Join"
PROTOCOL_VERSION = 1
_MAX_NAME_CHARS = 200
_RELAYED_COUNTS = ("uplink_bytes", "downlink_bytes", "num_late", "num_rejected", "num_bounded")


@dataclass(frozen=True)
class Received:
    """A server's message, decoded once so that simulated UEs can share it."""

    message: pb.JoinResponse
    request: Request | None
    delta: Delta | None


def encode_request(request_id: int, request: Request, delta: Delta | None) -> bytes:
    message = pb.JoinResponse(order_id=request_id)
    if delta:
        message.route.checksum, message.route.from_base = delta.checksum, delta.from_base
        message.route.whole = _packed(delta.whole)
        message.route.root_changes.extend(delta.root_changes)
        message.route.edge_changes.extend(delta.edge_changes)
    if isinstance(request, TrainRequest):
        train = message.train
        train.round_key.extend(request.round_key)
        train.schedule.CopyFrom(pb.Schedule(**vars(request.hyperparameters)))
        train.broadcast = _packed(request.broadcast)
        train.unused_since.extend(request.unused_since)
        train.tuner_state, train.edge_state = request.tuner_state, request.edge_state
        train.usual_loss = request.usual_loss
        if request.sum_format:
            train.sum_format.CopyFrom(pb.SumFormat(**request.sum_format._asdict()))
    elif isinstance(request, TeamRequest):
        message.team.cards.extend(map(card_message, request.cards))
        message.team.revocations = request.revocations
    elif isinstance(request, EvaluateRequest):
        message.score.is_test = request.part == Part.TEST
        message.score.edge_state = request.edge_state
    else:
        (message.keep if isinstance(request, SaveRequest) else message.finish).SetInParent()
    return message.SerializeToString()


def decode_request(encoded: bytes) -> Received:
    message = pb.JoinResponse.FromString(encoded)
    request: Request | None = None
    match message.WhichOneof("body"):
        case "train":
            train, form = message.train, message.train.sum_format
            request = TrainRequest(
                tuple(train.round_key),
                _hyperparameters(train.schedule),
                _vector(train.broadcast),
                tuple(train.unused_since),
                train.tuner_state,
                train.edge_state,
                SumFormat(form.team_rows, form.scales, form.is_wide, form.cycle, form.is_sample)
                if form.team_rows
                else None,
                train.usual_loss,
            )
        case "team":
            request = TeamRequest(
                tuple(map(read_card, message.team.cards)), message.team.revocations
            )
        case "score":
            part = Part.TEST if message.score.is_test else Part.VALIDATION
            request = EvaluateRequest(part, message.score.edge_state)
        case "finish":
            request = FinishRequest()
        case "keep":
            request = SaveRequest()
    return Received(message, request, _delta(message.route) if message.HasField("route") else None)


def reply_message(request_id: int, reply: Reply) -> pb.JoinRequest:
    message = pb.JoinRequest(order_id=request_id)
    if isinstance(reply, Update):
        for name, value in vars(reply).items():
            if name != "edge":
                setattr(message.update, name, value)
        if epoch := reply.edge:
            stated = message.update.edge_epoch
            stated.costs.extend(epoch.costs.as_tuple())
            stated.schedule.CopyFrom(pb.Schedule(**vars(epoch.hyperparameters)))
            stated.tuner_state, stated.edge_state = epoch.tuner_state, epoch.edge_state
    elif isinstance(reply, Metrics):
        scores = pb.Scores(num_ues=reply.num_ues, loss=reply.loss, ue_names=reply.ue_names)
        message.scores.CopyFrom(scores)
        for method, each in reply.sums.items():
            message.scores.tallies[method].num_rows = each.num_rows
            message.scores.tallies[method].sums.extend(each.totals())
    elif isinstance(reply, Masked):
        message.masked.CopyFrom(pb.Masked(**vars(reply)))
    else:
        message.done.SetInParent()
    return message


def read_reply(message: pb.JoinRequest) -> Reply:
    """Decode a client's reply. Raise TypeError or ValueError if it is malformed, or no reply."""
    match message.WhichOneof("body"):
        case "update":
            return _update(message.update)
        case "scores":
            return _metrics(message.scores)
        case "masked":
            masked = message.masked
            refusal = "".join(filter(str.isprintable, masked.refusal[:200]))
            return Masked(masked.payload, masked.compute_s, refusal)
        case "done":
            return Done()
        case other:
            raise ValueError(f"{other} is no answer")


def status_message(status: EdgeStatus) -> pb.EdgeStatus:
    counts = {name: getattr(status.counts, name) for name in _RELAYED_COUNTS}
    census = pb.Census(**asdict(status.stats))
    return pb.EdgeStatus(census=census, new_ues=sorted(status.ue_names), **counts)


def read_status(status: pb.EdgeStatus) -> EdgeStatus:
    counts = Counts(**{name: getattr(status, name) for name in _RELAYED_COUNTS})
    return EdgeStatus(read_stats(status.census), counts, frozenset(status.new_ues))


def read_stats(census: pb.Census) -> ClientStats:
    if census.num_private and not 0 < census.epsilon < 1e6:
        raise ValueError("its epsilon is out of range")
    counts = census.num_ues, census.num_rows, census.data_bytes
    return ClientStats(*counts, census.num_private, census.epsilon if census.num_private else 0.0)


def card_message(card: Card) -> pb.Card:
    return pb.Card(**card._asdict())


def read_card(card: pb.Card) -> Card:
    return Card(card.name, card.public_key, card.certificate, card.signature)


def _packed(vector: FloatArray | None) -> bytes:
    return b"" if vector is None else vector.astype("<f4", copy=False).tobytes()


def _vector(packed: bytes) -> FloatArray | None:
    return np.frombuffer(packed, dtype="<f4") if packed else None


def _delta(route: pb.Route) -> Delta:
    whole = _vector(route.whole)
    return Delta(route.checksum, whole, route.from_base, route.root_changes, route.edge_changes)


def _hyperparameters(schedule: pb.Schedule) -> Hyperparameters:
    counts = schedule.participants, schedule.local_steps, schedule.edge_rounds
    return Hyperparameters(*counts, schedule.bits or None, schedule.keep or None)


def _metrics(scores: pb.Scores) -> Metrics:
    sums = {name: MetricSums.of(t.num_rows, t.sums) for name, t in sorted(scores.tallies.items())}
    loss = scores.loss if scores.HasField("loss") else None
    return Metrics(sums, scores.num_ues, loss, tuple(scores.ue_names))


def _update(update: pb.Update) -> Update:
    epoch, edge = update.edge_epoch, None
    if update.HasField("edge_epoch"):
        ran_with = _hyperparameters(epoch.schedule)
        edge = EdgeEpoch(Costs(*epoch.costs), ran_with, epoch.tuner_state, epoch.edge_state)
    return Update(
        payload=update.payload,
        step_length=update.step_length,
        num_rows=update.num_rows,
        num_samples=update.num_samples,
        loss=update.loss,
        compute_s=update.compute_s,
        edge=edge,
    )


def hello_message(
    name: str, shape: DataShape, is_edge: bool, bundle_sha256: bytes
) -> pb.JoinRequest:
    hello = pb.Hello(
        protocol_version=PROTOCOL_VERSION,
        name=name,
        is_edge=is_edge,
        shape=shape_message(shape),
        bundle_sha256=bundle_sha256,
    )
    return pb.JoinRequest(hello=hello)


def shape_message(shape: DataShape) -> pb.Shape:
    return pb.Shape(
        kind=shape.kind,
        row_shape=shape.row_shape,
        conventions=shape.conventions.stated(),
        has_direction=shape.has_direction,
        in_degrees=shape.in_degrees,
        beam_names=shape.beam_names,
    )


def read_shape(shape: pb.Shape) -> DataShape:
    is_row_shape = 1 <= len(shape.row_shape) <= 3 and 0 not in shape.row_shape
    if shape.kind not in get_args(Kind) or not is_row_shape:
        raise InputError("It announces data of an unknown kind or shape.")
    names = tuple(shape.beam_names)
    are_plain = all(name.isprintable() and len(name) <= _MAX_NAME_CHARS for name in names)
    if names and not (are_plain and len(names) == len(set(names)) == shape.row_shape[-1]):
        raise InputError("It announces names that are not one plain name for each beam.")
    return DataShape(
        kind=cast(Kind, shape.kind),
        row_shape=tuple(shape.row_shape),
        conventions=ArraySettings.parse(dict(shape.conventions)),
        has_direction=shape.has_direction,
        in_degrees=shape.in_degrees,
        beam_names=names or None,
    )


def check_greeting(greeting: pb.Hello | pb.Presence, identity: Identity | None) -> None:
    """Refuse another protocol, and a name or role that is not the certificate's."""
    if greeting.protocol_version != PROTOCOL_VERSION:
        raise InputError(
            f"It speaks protocol {greeting.protocol_version}, and the server {PROTOCOL_VERSION}."
        )
    if not NAME_PATTERN.match(greeting.name):
        raise InputError(f"{greeting.name!r:.80} is not a valid name.")
    claimed = Identity(greeting.name, "edge" if greeting.is_edge else "ue")
    if identity and identity != claimed:
        raise InputError(
            f"The certificate is that of {identity.role} '{identity.name}', "
            f"not of {claimed.role} '{claimed.name}'."
        )
