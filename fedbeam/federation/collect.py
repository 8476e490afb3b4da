"""Collects the clients' replies: a quorum by a deadline, or the next ones to arrive.

A straggler, which is a client that has missed a deadline, is not waited for again until it replies.
"""

import itertools
import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from fedbeam.data.split import Part
from fedbeam.errors import QuorumLostError
from fedbeam.federation.clients import ClientManager, Contributor, SentRequest
from fedbeam.federation.messages import EvaluateRequest, TrainRequest, Update
from fedbeam.federation.team_manager import TeamManager
from fedbeam.federation.validation import ReplyValidator
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.settings.training import RoundSettings

logger = logging.getLogger(__name__)

POLL_S = 0.25
_SLACK = 3.0
# The first request of a kind has no measurement to go by, and also warms the devices up.
_FIRST_ROUND_FACTOR = 4.0
_ROUNDS_REMEMBERED = 20
FIRST_NOTICE_S, _NOTICE_EVERY_S = 2.0, 15.0
_OVERDUE = "An answer has missed its deadline."
_TOO_STALE = "An update was older than --max-staleness."

Select = Callable[[list[Contributor], int], Mapping[str, TrainRequest]]
"""Given the idle clients and how many more UEs should train, returns the requests to send."""


class TooFewUesError(Exception):
    """An edge has too few UEs left for its request, so its parent must select again."""


class Collector:
    """Sends requests, and decides how long to wait for their replies.

    Attributes:
        contributors: those whom it asks: the teams and edges or, with no masks, the clients.
        latest_validation: each client's newest validation scores, by name.
        num_lost: the UEs' updates that were waited for, but came late, never, or unusable.
        unused_since: for UEs with a state, the first round whose update has not been used.
    """

    def __init__(
        self,
        clients: ClientManager,
        teams: TeamManager | None,
        model: Model,
        settings: RoundSettings,
        is_edge: bool,
    ) -> None:
        self._clients, self._teams, self.contributors = clients, teams, teams or clients
        self._settings, self._is_edge = settings, is_edge
        self._clock, self._ues_have_state = clients.clock, model.ues_have_state
        self._deadlines = Deadlines(settings.min_deadline_s)
        self._validator = ReplyValidator(self.contributors.ready, clients, model)
        self.latest_validation: dict[str, Metrics] = {}
        self.num_lost = 0
        self.unused_since: dict[str, tuple[int, ...]] = {}
        self._buffer: deque[SentRequest] = deque()
        self._num_steps = 0
        self._dispatches = itertools.count()

    def updates(self, version: ModelVersion, select: Select, count: int) -> list[SentRequest]:
        """Return the updates of `count` UEs, or of a quorum of them, in the order of names."""
        self._num_steps += 1
        self.form_teams()
        collect = self._next_to_arrive if self._settings.asynchronous else self._by_deadline
        used = collect(version, select, count)
        self._deadlines.learn(used)
        self._clients.incidents.waiting = None
        for sent in used:
            sent.client.step_s = sent.took_s / _steps_in(sent)
        return sorted(used, key=lambda sent: sent.client.name)

    def staleness(self, sent: SentRequest) -> int:
        """Return how many rounds old the model behind an update is."""
        if self._settings.asynchronous and isinstance(sent.request, TrainRequest):
            return self._num_steps - sent.request.round_key[-1]
        return 0

    def replies(self, requests: list[SentRequest], quorum: float) -> list[SentRequest]:
        """Return the replies once all are in, or once a share `quorum` is by the deadline."""
        if not requests:
            return []
        answered: list[SentRequest] = []
        waiting, due, timeout = set(requests), self._deadlines.due(requests), self._timeout()
        while waiting:
            if self._clock() >= due:
                if len(answered) >= quorum * (len(answered) + len(waiting)):
                    break
                timeout.check()
                self._arrange(True, answered)
                if self._teams and self._teams.needs_new_round:
                    break
            answered += self._take_replies(waiting)
        self._deadlines.learn(answered)
        self._give_up_on(waiting)
        return answered

    def is_responsive(self, client: Contributor) -> bool:
        """Return whether a client is no straggler."""
        return not any(map(self._is_late, client.pending.values()))

    def responsive(self) -> list[Contributor]:
        return list(filter(self.is_responsive, self.contributors.ready()))

    def form_teams(self, is_last_chance: bool = False) -> None:
        """Take in the news, and let teams that have changed agree on their masks.

        At the last chance to hear from a team, it waits for its absent members or is regrouped.
        """
        self.poll(0)
        self.replies(self._arrange(is_last_chance), quorum=0)
        while is_last_chance and self._teams and self._teams.awaits_members:
            self.poll(POLL_S)
            self.replies(self._arrange(is_stuck=True), quorum=0)

    def poll(self, timeout_s: float, awaited: Collection[SentRequest] = ()) -> list[SentRequest]:
        """Take in what has arrived, and return those of the awaited requests that have ended."""
        ended = self.contributors.poll(timeout_s)
        for sent in ended:
            self._validator.validate(sent)
            if isinstance(sent.reply, Metrics) and sent.request == EvaluateRequest(Part.VALIDATION):
                self.latest_validation[sent.client.name] = sent.reply
            if isinstance(sent.reply, Update) and self._settings.asynchronous:
                self._buffer.append(sent)
            if self._settings.asynchronous or sent in awaited:
                self.num_lost += _ues_lost(sent)
        return [sent for sent in ended if sent in awaited]

    def _by_deadline(self, version: ModelVersion, select: Select, count: int) -> list[SentRequest]:
        """While the quorum is out of reach or overdue, whoever else is idle is selected too."""
        answered: list[SentRequest] = []
        waiting: set[SentRequest] = set()
        asked: set[str] = set()
        filled, due, timeout = 0, 0.0, self._timeout()
        quorum = math.ceil(self._settings.quorum * count)
        while filled < quorum or (waiting and filled < count and self._clock() < due):
            if not waiting or self._clock() >= due:
                ready = self.contributors.ready()
                idle = [each for each in ready if not each.pending and each.name not in asked]
                if sent := self._ask(version, select(idle, count - filled)):
                    if not asked:
                        count = self._expected(count, sent, idle)
                        quorum = math.ceil(self._settings.quorum * count)
                    asked.update(each.client.name for each in sent)
                    waiting.update(sent)
                    due = self._deadlines.due(sent)
                elif filled < quorum:
                    self._wait_below_quorum(timeout, quorum, answered)
                    if self._teams and self._teams.needs_new_round:
                        break  # No round may have two sums that overlap.
                    # An edge replies once a round, so to add more UEs it must work again.
                    answered = [s for s in answered if s.client.stats.num_ues <= _num_ues([s])]
                    filled = _num_ues(answered)
                    # Those who left or were refused get another chance, after a pause.
                    asked = {each.client.name for each in answered}
            arrived = self._take_replies(waiting)
            answered += arrived
            filled += _num_ues(arrived)
        if filled < count:
            self._give_up_on(waiting)
        return [self._use(sent) for sent in _first_to_fill(answered, count)]

    def _expected(self, count: int, sent: list[SentRequest], idle: list[Contributor]) -> int:
        """Return K as the first selection has made it: whole teams, or fewer by the strategy."""
        if (num_asked := _num_ues(sent)) > count:
            return count if self._settings.spares else num_asked
        return num_asked if num_asked < sum(each.stats.num_ues for each in idle) else count

    def _next_to_arrive(
        self, version: ModelVersion, select: Select, count: int
    ) -> list[SentRequest]:
        """Keep every client at work, and take updates as they come (FedBuff's buffer)."""
        taken: list[SentRequest] = []
        filled, timeout = 0, self._timeout()
        while filled < count:
            if not self._buffer:
                self._ask_all_idle(version, select)
                at_work = (c for c in self.responsive() if c.name not in self._validator.refused)
                if not any(client.stats.num_ues for client in at_work):
                    self._wait_below_quorum(timeout, quorum=1)
                self.poll(POLL_S)
            elif self.staleness(sent := self._buffer.popleft()) <= self._settings.max_staleness:
                taken.append(self._use(sent))
                filled += _num_ues([sent])
            else:
                self._clients.counts.num_late += 1
                self._clients.incidents.note_of_sum("late", sent.client.name, _TOO_STALE)
                self.num_lost += _num_ues([sent])
        return taken

    def _ask_all_idle(self, version: ModelVersion, select: Select) -> None:
        """Add two numbers to the round's key: one for a new batch, and one to date the update."""
        idle = [
            client
            for client in self.contributors.ready()
            if not any(isinstance(sent.request, TrainRequest) for sent in client.pending.values())
        ]
        requests = select(idle, sum(client.stats.num_ues for client in idle))
        suffix = next(self._dispatches), self._num_steps
        dated = {r: replace(r, round_key=r.round_key + suffix) for r in set(requests.values())}
        self._ask(version, {name: dated[request] for name, request in requests.items()})

    def _ask(
        self, version: ModelVersion, requests: Mapping[str, TrainRequest]
    ) -> list[SentRequest]:
        """A UE with a state is told if its last update went unused, so that it can undo it."""
        requests = dict(requests)
        for name, request in requests.items() if self._ues_have_state else ():
            if name in self.unused_since:
                requests[name] = replace(request, unused_since=self.unused_since[name])
            elif not ((client := self._clients.connected.get(name)) and client.is_edge):
                self.unused_since[name] = request.round_key
        return self.contributors.ask(version, requests)

    def _arrange(self, is_stuck: bool, answered: Sequence[SentRequest] = ()) -> list[SentRequest]:
        if self._teams is None:
            return []
        return self._teams.arrange(self._num_steps, self._is_late, is_stuck, answered)

    def _is_late(self, sent: SentRequest) -> bool:
        return self._clock() >= self._deadlines.due([sent])

    def _use(self, sent: SentRequest) -> SentRequest:
        self.unused_since.pop(sent.client.name, None)
        if self._teams:
            self._teams.note_use(sent)
        return sent

    def _take_replies(self, waiting: set[SentRequest]) -> list[SentRequest]:
        ended = self.poll(POLL_S, waiting)
        waiting.difference_update(ended)
        return [sent for sent in ended if sent.reply is not None]

    def _give_up_on(self, late: Collection[SentRequest]) -> None:
        if late:
            self._clients.counts.num_late += len(late)
            self.num_lost += sum(map(_ues_lost, late))
            logger.warning("Going on without %s.", some_of([sent.client.name for sent in late]))
            parts = (part for sent in late for part in sent.parts or [sent])
            silent = [part.client.name for part in parts if part.reply is None]
            self._clients.incidents.note("late", silent, _OVERDUE)

    def _wait_below_quorum(
        self, timeout: "QuorumTimeout", quorum: int, answered: Sequence[SentRequest] = ()
    ) -> None:
        """Only the root waits for UEs that have left."""
        if self._is_edge and self.contributors.stats().num_ues < quorum:
            raise TooFewUesError
        timeout.check()
        self._arrange(True, answered)

    def _timeout(self) -> "QuorumTimeout":
        def describe_missing() -> str:
            silent = [client.name for client in self._clients.ready() if client.pending]
            names = some_of({*silent, *self._clients.departed, *self._validator.refused})
            connected = self._clients.stats().num_ues
            return f"{names or 'more UEs'} to make a quorum ({connected} connected)"

        return QuorumTimeout(self._clients, self._settings.patience_s, describe_missing)


class Deadlines:
    """Allows three times what the slowest timely reply of recent rounds would need for the work.

    Replies that came too late do not count, so one frozen UE cannot stretch later deadlines.
    """

    def __init__(self, shortest_s: float) -> None:
        self._shortest_s = shortest_s
        self._recent: dict[str, deque[tuple[float, int]]] = defaultdict(
            lambda: deque(maxlen=_ROUNDS_REMEMBERED)
        )

    def due(self, requests: Sequence[SentRequest]) -> float:
        """Return the time by which all of these should have their reply."""
        distinct = {(id(sent.request), sent.client.is_edge): sent for sent in requests}
        return max((sent.sent_at + self._seconds(sent) for sent in distinct.values()), default=0)

    def learn(self, answered: Sequence[SentRequest]) -> None:
        if answered:
            slowest = max(answered, key=lambda sent: sent.took_s)
            self._recent[_kind(slowest)].append((slowest.took_s, _steps_in(slowest)))

    def _seconds(self, sent: SentRequest) -> float:
        recent, request = self._recent[_kind(sent)], sent.request
        # Part of a round's time is fixed, so less work does not shorten the deadline.
        expected_s = max((s * max(1, _steps_in(sent) / steps) for s, steps in recent), default=0)
        shortest_s = self._shortest_s * (1 if recent else _FIRST_ROUND_FACTOR)
        if sent.client.is_edge:  # Each of the edge's own rounds may wait out a deadline.
            is_training = isinstance(request, TrainRequest)
            shortest_s *= 1 + (request.hyperparameters.edge_rounds if is_training else 1)  # type: ignore[union-attr]
        return max(shortest_s, _SLACK * expected_s)


class QuorumTimeout:
    """One wait for missing UEs, which gives up after `patience_s`.

    After `quiet_s` it tells the status for whom it waits, and now and then the log.
    """

    def __init__(
        self,
        clients: ClientManager,
        patience_s: float | None,
        describe: Callable[[], str],
        quiet_s: float = FIRST_NOTICE_S,
    ) -> None:
        self._clock, self._incidents = clients.clock, clients.incidents
        self._patience_s, self._describe = patience_s or math.inf, describe
        self._started: float | None = None
        self._quiet_s = self._notice_after_s = quiet_s

    def check(self) -> None:
        if self._started is None:
            self._started = self._clock()
        waited_s = self._clock() - self._started
        if waited_s > self._patience_s:
            raise QuorumLostError(
                f"Gave up after {waited_s:.0f} s of waiting for {self._describe()}."
            )
        if waited_s > self._quiet_s:
            self._incidents.note_wait(self._describe)
        if waited_s > self._notice_after_s:
            self._notice_after_s += _NOTICE_EVERY_S
            logger.warning("Waiting for %s.", self._describe())


def some_of(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _first_to_fill(answered: list[SentRequest], count: int) -> list[SentRequest]:
    """Leave out the spares' updates. An edge's update is never left out for a single UE's."""
    edges = [sent for sent in answered if sent.client.is_edge]
    ues = [sent for sent in answered if not sent.client.is_edge]
    filled = itertools.accumulate((_num_ues([sent]) for sent in ues), initial=_num_ues(edges))
    return edges + [sent for sent, before in zip(ues, filled, strict=False) if before < count]


def _num_ues(requests: Sequence[SentRequest]) -> int:
    """Return how many UEs these requests have asked to train."""
    asked = (sent.request for sent in requests)
    return sum(
        each.hyperparameters.participants for each in asked if isinstance(each, TrainRequest)
    )


def _ues_lost(sent: SentRequest) -> int:
    if not isinstance(update := sent.reply, Update):
        return _num_ues([sent])
    return max(0, _num_ues([sent]) - update.edge.hyperparameters.participants) if update.edge else 0


def _steps_in(sent: SentRequest) -> int:
    if not isinstance(sent.request, TrainRequest):
        return 1
    return sent.request.hyperparameters.local_steps * sent.request.hyperparameters.edge_rounds


def _kind(sent: SentRequest) -> str:
    request = sent.request
    return request.part.name if isinstance(request, EvaluateRequest) else type(request).__name__
