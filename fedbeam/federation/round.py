"""The federated algorithm: select, collect, aggregate, apply.

`train_round` is the first three steps, which the root and the edges have in common. `run_rounds`
is the root's loop, which also applies the result to the model.
"""

import copy
import functools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedbeam.data.split import Part
from fedbeam.errors import DivergedError, InputError
from fedbeam.federation.clients import ConnectedClient, Contributor, SentRequest
from fedbeam.federation.messages import Counts, EdgeEpoch, Masked, TrainRequest, Update
from fedbeam.federation.server import Server
from fedbeam.federation.validation import codec_of
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.schedule import Schedule
from fedbeam.learning.selection import ClientInfo, assign
from fedbeam.learning.state import State
from fedbeam.learning.strategy import RoundInfo
from fedbeam.learning.updates import Aggregate, Claim, ClientUpdate, averaging_weights
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.commands import RunSettings
from fedbeam.tuning.analytics import UeTimes
from fedbeam.tuning.costs import Costs, EdgeWork, UeWork
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport

logger = logging.getLogger(__name__)

# Multiples of the loss at chance. Adam's first steps can overshoot it a few times over.
_EXPLODED_LOSS = 100.0
_FAILED_FINAL_LOSS = 2.0
# The difference of two such values is still a float32.
_LARGEST_PARAMETER = 1e37
# A round with more values than this decodes each update twice, so as not to hold them all.
_MAX_DECODED_VALUES = 1 << 23
# One hard batch may be bounded, so only the client's third is worth a warning.
_BOUNDED_WARNING = 3
# So often, UEs are told the usual loss, by which they check their own data.
_CHECK_DATA_EVERY = 5


@dataclass(frozen=True, kw_only=True)
class History:
    """The totals of a run since round 1. The field names are the keys of its checkpoints.

    Attributes:
        tuner: the state of the root's tuner.
        edge_tuners, edge_states: what each edge needs in order to go on, by the edge's name.
        ue_names: all the UEs that have ever taken part.
    """

    num_rounds: int = 0
    costs: Costs = field(default_factory=Costs)
    counts: Counts = field(default_factory=Counts)
    train_seconds: float = 0.0
    first_loss: float = 0.0
    untrained: Metrics | None = None
    validation: Metrics | None = None
    reached_target: bool = False
    schedule: Schedule = field(default_factory=Schedule)
    tuner: bytes = b""
    edge_tuners: Mapping[str, bytes] = field(default_factory=dict)
    edge_states: Mapping[str, bytes] = field(default_factory=dict)
    ue_names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Progress:
    """A run between two rounds: all that is needed to go on from there.

    Attributes:
        version: the model that clients hold, and that is scored and exported.
        master_weights: the exact model. It differs from `version` by what the encoding of the last
            change has lost, which the next change makes up for.
        server_state: the strategy's attributes, and the rest of `Server.state`.
    """

    version: ModelVersion
    master_weights: FloatArray
    server_state: State = field(default_factory=dict)
    history: History = field(default_factory=History)


@dataclass(frozen=True)
class FinishedRound:
    """`loss` is None if any UE is under differential privacy, and so withholds its own."""

    progress: Progress
    report: RoundReport
    loss: float | None
    validation: Metrics | None


@dataclass(frozen=True)
class RoundResult:
    """What a round has produced. `report` has its costs, but as yet no score and no traffic."""

    aggregate: Aggregate
    report: RoundReport
    edge_epochs: Mapping[str, EdgeEpoch]
    started_at: float


def run_rounds(server: Server, progress: Progress) -> Iterator[FinishedRound]:
    """Yield each round from `progress` on, until the target or the schedule's last round."""
    settings, history = server.settings, progress.history
    server.restore(copy.deepcopy(progress.server_state))
    server.edge_states = history.edge_states
    tuner = server.open_tuner(first_hyperparameters(settings), history.tuner)
    earlier, began_at = history, server.clock() - history.train_seconds
    if history.untrained is None:
        history = replace(history, untrained=server.validate(progress.version))
    if not history.num_rounds:
        history = replace(history, schedule=_first_schedule(server))

    while not is_finished(history, settings):
        number = history.num_rounds + 1
        request = _request(server, number, tuner.hyperparameters)
        selection = Selection(server, request.round_key)
        result = train_round(server, progress.version, request, selection, history)

        weights = _apply(server, progress.master_weights, result, number, history.schedule)
        version = server.model.downlink.towards(progress.version, weights, at_edge=False)

        is_due = number == last_round(history, settings) or number % settings.eval_every == 0
        validation = server.validate(version) if is_due else None
        report = report_round(server, result, validation)
        epochs, loss = result.edge_epochs, result.aggregate.loss
        history = replace(
            history,
            num_rounds=number,
            costs=history.costs + report.costs,
            counts=earlier.counts + server.clients.counts,
            train_seconds=server.clock() - began_at,
            first_loss=history.first_loss or loss,
            validation=validation or history.validation,
            reached_target=server.meets_target(validation),
            schedule=history.schedule.after(settings, number, report.accuracy),
            tuner=tuner.state(),
            edge_tuners={**history.edge_tuners, **{n: e.tuner_state for n, e in epochs.items()}},
            edge_states={**history.edge_states, **{n: e.edge_state for n, e in epochs.items()}},
            ue_names=earlier.ue_names | server.clients.ue_names,
        )
        server.edge_states = history.edge_states
        _check_loss(server, loss, _EXPLODED_LOSS, history)
        progress = Progress(version, weights, copy.deepcopy(server.state()), history)
        is_withheld = server.clients.stats().num_private > 0
        yield FinishedRound(progress, report, None if is_withheld else loss, validation)


def train_round(
    server: Server,
    version: ModelVersion,
    request: TrainRequest,
    selection: "Selection",
    history: History | None = None,
) -> RoundResult:
    """Have the selected clients train on this version, and aggregate their updates."""
    started_at, lost_before = server.clock(), server.collector.num_lost
    server.round_number = request.round_key[0]
    server.name_model(version, f"round {server.round_number - 1}")
    if sum(request.round_key) % _CHECK_DATA_EVERY == 0:
        request = replace(request, usual_loss=server.usual_loss)

    history = history or History()
    schedule, select = history.schedule, functools.partial(selection.requests, request, history)
    collected = server.collector.updates(version, select, request.hyperparameters.participants)

    replies = {sent: sent.reply for sent in collected if isinstance(sent.reply, Update)}

    def combine(updates: Sequence[ClientUpdate]) -> FloatArray:
        step_length, num_rows = averaging_weights(updates).sum(), sum(u.num_rows for u in updates)
        info = _info(
            server, request.round_key, request.hyperparameters, step_length, num_rows, schedule
        )
        change = server.strategy.aggregate(updates, info)
        return server.model.as_vector(change, "The strategy's aggregate")

    updates, ready = _decoded(server, replies), server.collector.contributors.ready()
    claims = {c.name: _claim(c) for c in ready}
    aggregate = server.aggregator.aggregate(updates, claims, combine)
    server.usual_loss = 0.0 if server.clients.stats().num_private else round(aggregate.loss, 1)
    if server.harm:
        team_size = server.settings.team_size
        divisible = {n for n, claim in claims.items() if claim.has_several_contributors(team_size)}
        server.harm.review(version.parameters, updates, server.round_number, divisible)
    server.clients.counts.num_bounded += len(aggregate.clipped)
    for name, reason in aggregate.clipped.items():
        if server.clients.incidents.note_of_sum("bounded", name, reason) == _BOUNDED_WARNING:
            logger.warning("The updates of %s keep being bounded. %s", name, reason)

    epochs = {sent.client.name: update.edge for sent, update in replies.items() if update.edge}
    report = _costs(server, request, replies, server.collector.num_lost - lost_before)
    return RoundResult(aggregate, report, epochs, started_at)


class Selection:
    """Asks the strategy who trains, with randomness from `key`.

    Asked again about the same clients, it selects the same ones. So an edge can keep its cohort for
    a whole epoch.
    """

    def __init__(self, server: Server, key: tuple[int, ...]) -> None:
        self._server, self._key = server, key
        self._shares: dict[object, dict[str, int]] = {}

    def requests(
        self, request: TrainRequest, history: History, idle: list[Contributor], count: int
    ) -> dict[str, TrainRequest]:
        """Return the selected clients' requests. Equal ones are one object, and encoded once."""
        if set_aside := self._server.set_aside:
            idle = [client for client in idle if client.name not in set_aside]
        question = count, tuple((client.name, client.stats.num_ues) for client in idle)
        if question not in self._shares:
            self._shares[question] = self._select(idle, count, request.hyperparameters.local_steps)
        requests: dict[str, TrainRequest] = {}
        distinct: dict[tuple[int, bytes, bytes], TrainRequest] = {}
        for name, share in self._shares[question].items():
            own = share, history.edge_tuners.get(name, b""), history.edge_states.get(name, b"")
            if own not in distinct:
                asked = replace(request.hyperparameters, participants=share)
                distinct[own] = replace(
                    request, hyperparameters=asked, tuner_state=own[1], edge_state=own[2]
                )
            requests[name] = distinct[own]
        return requests

    def _select(self, idle: list[Contributor], count: int, local_steps: int) -> dict[str, int]:
        clients = {
            c.name: ClientInfo(c.name, c.stats.num_ues, c.stats.num_rows, c.is_edge, c.step_s)
            for c in idle
            if c.stats.num_ues
        }
        if not clients:
            return {}
        info = RoundInfo(self._server.settings, self._key, local_steps)
        ranking = self._server.strategy.select(list(clients.values()), count, info)
        names = [getattr(client, "name", None) for client in ranking or ()]
        if not names or len(names) != len(clients.keys() & names):
            raise InputError(
                "The strategy's select must return some of the clients it is given, each once, "
                f"not {ranking!r:.80}."
            )
        return assign(ranking, count, info.settings.spares, info.settings.team_size or 1)


def report_round(server: Server, result: RoundResult, validation: Metrics | None) -> RoundReport:
    round_s, accuracy = server.clock() - result.started_at, server.accuracy(validation)
    return server.report(replace(result.report, accuracy=accuracy, round_s=round_s))


def first_hyperparameters(settings: RunSettings) -> Hyperparameters:
    everyone = math.ceil(settings.ues / 2) if settings.asynchronous else settings.ues
    participants = settings.participants or everyone
    return Hyperparameters(participants, settings.local_steps, settings.edge_rounds)


def is_finished(history: History, settings: RunSettings) -> bool:
    return history.reached_target or history.num_rounds >= last_round(history, settings)


def last_round(history: History, settings: RunSettings) -> int:
    """Return the round with which the run will end, as far as is known now."""
    return history.schedule.last_round(settings)


def _first_schedule(server: Server) -> Schedule:
    """A UE under differential privacy has sized its noise for all the rounds, so none is saved."""
    server.collector.form_teams()  # Under masks, only a team can tell its number of rows.
    settings, stats = server.settings, server.clients.stats()
    if stats.num_private:
        return Schedule()
    if server.is_fitting:
        return Schedule.for_fitting(settings, stats.num_rows)
    if num_sites := sum(client.is_site for client in server.clients.ready()):
        return Schedule.for_sites(settings, stats.num_rows, num_sites)
    return Schedule.for_rows(settings, stats.num_rows)


def score_on_test_rows(server: Server, progress: Progress) -> Metrics:
    """Test the trained model, unless it has diverged: a round's loss is from before its step."""
    test = server.evaluate(progress.version, Part.TEST)
    if test.loss is not None and not progress.history.reached_target:
        _check_loss(server, test.loss, _FAILED_FINAL_LOSS, progress.history)
    return test


def _request(server: Server, number: int, advised: Hyperparameters) -> TrainRequest:
    """Unless the user or a tuner has chosen K, UEs that have joined late take part too."""
    settings = server.settings
    if not (settings.participants or settings.active_tuner or settings.asynchronous):
        advised = replace(advised, participants=max(settings.ues, server.clients.stats().num_ues))
    if (broadcast := server.strategy.broadcast()) is not None:
        broadcast = np.array(broadcast, dtype=np.float32).ravel()
    return TrainRequest((number,), advised, broadcast)


def _claim(contributor: Contributor) -> Claim:
    is_site = isinstance(contributor, ConnectedClient) and contributor.is_site
    return Claim(
        contributor.stats.num_rows, contributor.stats.num_ues, contributor.is_edge, is_site
    )


def _decoded(server: Server, replies: Mapping[SentRequest, Update]) -> list[ClientUpdate]:
    model = server.model
    fits_in_memory = len(replies) * model.codec.num_values <= _MAX_DECODED_VALUES
    return [
        ClientUpdate(
            name=sent.client.name,
            num_rows=update.num_rows,
            step_length=update.step_length,
            loss=update.loss,
            staleness=server.collector.staleness(sent),
            is_edge=sent.client.is_edge,
            payload=update.payload,
            codec=codec_of(sent, model),
            keeps_decoded=fits_in_memory,
        )
        for sent, update in replies.items()
    ]


def _info(
    server: Server,
    key: tuple[int, ...],
    asked: Hyperparameters,
    step_length: float,
    num_rows: float,
    schedule: Schedule,
) -> RoundInfo:
    share = num_rows / max(num_rows, server.clients.stats().num_rows)
    steps, shapes = asked.local_steps, server.model.shapes
    return RoundInfo(server.settings, key, steps, float(step_length), share, schedule, shapes)


@np.errstate(all="ignore")  # A model that overflows is reported below.
def _apply(
    server: Server, weights: FloatArray, result: RoundResult, number: int, schedule: Schedule
) -> FloatArray:
    aggregate, model = result.aggregate, server.model
    ran_with = result.report.hyperparameters
    info = _info(server, (number,), ran_with, aggregate.step_length, aggregate.num_rows, schedule)
    # The copy lets a strategy work in place: `weights` may still go into a checkpoint.
    applied = server.strategy.apply(weights.copy(), aggregate.change.copy(), info)
    applied = model.as_vector(applied, "The strategy's apply")
    if model.statistics is not None:  # Running statistics are averaged, whatever the strategy.
        applied = np.where(model.statistics, weights - aggregate.change, applied)
    if np.isnan(applied).any() and np.isfinite(aggregate.change).all():
        raise DivergedError(
            f"The strategy's apply has made NaN of finite values in round {number}."
        )
    if not np.abs(applied).max() < _LARGEST_PARAMETER:
        raise _diverged(server, f"the model has overflowed in round {number}")
    return applied


def _check_loss(server: Server, loss: float, most: float, history: History) -> None:
    at_chance = max(history.first_loss, server.model.bundle.manifest.loss_at_chance)
    if loss >= most * at_chance:
        change = f"a loss of {history.first_loss:.3g} became {loss:.3g}"
        raise _diverged(server, f"{change} in round {history.num_rounds}")


def _diverged(server: Server, sign: str) -> DivergedError:
    """Blame the rate, unless a minority of the clients has had to be bounded in most rounds."""
    incidents, num_clients = server.clients.incidents.by_name.copy(), len(server.clients.connected)
    counts = (own["bounded"].count for own in incidents.values() if "bounded" in own)
    num_often = sum(count >= max(_BOUNDED_WARNING, server.round_number / 2) for count in counts)
    if not 0 < 2 * num_often <= num_clients:
        return DivergedError.because(sign)
    return DivergedError(
        f"Training diverged: {sign}. Some updates had to be bounded in most rounds, so a faulty UE "
        "may be the cause. The log names them, and with --validation the server sets it aside."
    )


def _costs(
    server: Server, request: TrainRequest, replies: Mapping[SentRequest, Update], num_lost: int
) -> RoundReport:
    """Return a round's costs, and the hyperparameters that it really ran with."""
    ues, edges, epochs = [], [], []
    for sent, update in replies.items():
        parts = sent.parts or [sent]  # Of a team's samples, the server knows only the sum.
        for part in parts:
            reply = part.reply if isinstance(part.reply, Masked) else update
            name, num_bytes = part.client.name, len(reply.payload)
            transfer_s = max(0.0, part.took_s - reply.compute_s)
            if update.edge:
                edges.append(EdgeWork(name, update.edge.costs, num_bytes, transfer_s))
                epochs.append(update.edge.hyperparameters)
            else:
                num_samples = update.num_samples // len(parts)
                ues.append(UeWork(name, num_samples, num_bytes, reply.compute_s, transfer_s))
    if server.is_edge or edges:
        costs = server.cost_model.edge_round(request.round_key, ues) + server.cost_model.epoch(
            edges
        )
    else:
        costs = server.cost_model.flat_round(request.round_key, ues)
    local_steps = request.hyperparameters.local_steps
    ran_with = replace(
        request.hyperparameters,
        participants=len(ues) + sum(epoch.participants for epoch in epochs),
        local_steps=max((epoch.local_steps for epoch in epochs), default=local_steps),
        edge_rounds=max((epoch.edge_rounds for epoch in epochs), default=1),
    )
    return RoundReport(
        accuracy=None,
        costs=costs,
        hyperparameters=ran_with,
        num_lost=num_lost,
        ue_times=UeTimes.of(ues, local_steps),
    )
