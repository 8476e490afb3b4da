"""Orders and answers as protobuf messages, and back."""

from dataclasses import asdict, dataclass

import numpy as np

from fedbeam.data.split import Part
from fedbeam.learning.cohort import Census, Counts
from fedbeam.learning.versions import Route
from fedbeam.learning.work import (
    Answer,
    Done,
    EdgeEpoch,
    FinishOrder,
    KeepOrder,
    Order,
    ScoreOrder,
    Scores,
    TrainOrder,
    Update,
)
from fedbeam.tasks.tally import Tally
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters
from fedbeam.wire.v1 import federation_pb2 as pb

METHOD = "/fedbeam.wire.v1.FederationService/Join"
_RELAYED_COUNTS = ("uplink_bytes", "downlink_bytes", "num_late", "num_rejected", "num_bounded")


@dataclass(frozen=True)
class Received:
    """A server's message, decoded once so that simulated UEs can share it."""

    message: pb.JoinResponse
    order: Order | None
    route: Route | None


def encode_order(order_id: int, order: Order, route: Route | None) -> bytes:
    message = pb.JoinResponse(order_id=order_id)
    if route:
        message.route.checksum, message.route.from_base = route.checksum, route.from_base
        if route.whole is not None:
            message.route.whole = route.whole.astype("<f4", copy=False).tobytes()
        message.route.root_changes.extend(route.root_changes)
        message.route.edge_changes.extend(route.edge_changes)
    if isinstance(order, TrainOrder):
        message.train.round_key.extend(order.round_key)
        message.train.schedule.CopyFrom(pb.Schedule(**vars(order.hyperparameters)))
        message.train.tuner_state = order.tuner_state
    elif isinstance(order, ScoreOrder):
        message.score.is_test = order.part == Part.TEST
    else:
        (message.keep if isinstance(order, KeepOrder) else message.finish).SetInParent()
    return message.SerializeToString()


def decode_order(encoded: bytes) -> Received:
    message = pb.JoinResponse.FromString(encoded)
    order: Order | None = None
    match message.WhichOneof("body"):
        case "train":
            train = message.train
            order = TrainOrder(
                tuple(train.round_key), _hyperparameters(train.schedule), train.tuner_state
            )
        case "score":
            order = ScoreOrder(Part.TEST if message.score.is_test else Part.VALIDATION)
        case "finish":
            order = FinishOrder()
        case "keep":
            order = KeepOrder()
    return Received(message, order, _route(message.route) if message.HasField("route") else None)


def answer_message(order_id: int, answer: Answer) -> pb.JoinRequest:
    message = pb.JoinRequest(order_id=order_id)
    if isinstance(answer, Update):
        for name, value in vars(answer).items():
            if name != "edge":
                setattr(message.update, name, value)
        if epoch := answer.edge:
            message.update.edge_epoch.costs.extend(epoch.costs.as_tuple())
            message.update.edge_epoch.schedule.CopyFrom(pb.Schedule(**vars(epoch.hyperparameters)))
            message.update.edge_epoch.tuner_state = epoch.tuner_state
    elif isinstance(answer, Scores):
        message.scores.CopyFrom(pb.Scores(num_ues=answer.num_ues, loss=answer.loss))
        for method, tally in answer.tallies.items():
            message.scores.tallies[method].num_rows, *sums = vars(tally).values()
            message.scores.tallies[method].sums.extend(sums)
    else:
        message.done.SetInParent()
    return message


def read_answer(message: pb.JoinRequest) -> Answer:
    """Raises TypeError or ValueError for a message that is no answer, or a malformed one."""
    match message.WhichOneof("body"):
        case "update":
            return _update(message.update)
        case "scores":
            return _scores(message.scores)
        case "done":
            return Done()
        case other:
            raise ValueError(f"{other} is no answer")


def status_message(census: Census, counts: Counts) -> pb.EdgeStatus:
    relayed = {name: getattr(counts, name) for name in _RELAYED_COUNTS}
    return pb.EdgeStatus(census=pb.Census(**asdict(census)), **relayed)


def read_counts(status: pb.EdgeStatus) -> Counts:
    return Counts(**{name: getattr(status, name) for name in _RELAYED_COUNTS})


def read_census(census: pb.Census) -> Census:
    return Census(census.num_ues, census.num_rows, census.data_bytes)


def _route(route: pb.Route) -> Route:
    packed = route.whole
    whole = np.frombuffer(packed, dtype="<f4") if packed else None
    return Route(route.checksum, whole, route.from_base, route.root_changes, route.edge_changes)


def _hyperparameters(schedule: pb.Schedule) -> Hyperparameters:
    return Hyperparameters(schedule.participants, schedule.local_steps, schedule.edge_rounds)


def _scores(scores: pb.Scores) -> Scores:
    tallies = {method: Tally(t.num_rows, *t.sums) for method, t in sorted(scores.tallies.items())}
    return Scores(tallies, scores.num_ues, scores.loss if scores.HasField("loss") else None)


def _update(update: pb.Update) -> Update:
    epoch, edge = update.edge_epoch, None
    if update.HasField("edge_epoch"):
        edge = EdgeEpoch(Costs(*epoch.costs), _hyperparameters(epoch.schedule), epoch.tuner_state)
    return Update(
        payload=update.payload,
        step_length=update.step_length,
        num_rows=update.num_rows,
        num_samples=update.num_samples,
        loss=update.loss,
        compute_s=update.compute_s,
        edge=edge,
    )
