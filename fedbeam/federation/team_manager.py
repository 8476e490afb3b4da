"""A server's side of masked sums. To the rest of the server, a team is one client of several UEs.

A request to a team goes to each member. It has a reply once all of them have answered and their
masks have cancelled, and none if any member fails.
"""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedbeam.federation.clients import ClientManager, Contributor, SentRequest
from fedbeam.federation.messages import (
    ClientStats,
    Done,
    EvaluateRequest,
    Masked,
    Reply,
    Request,
    TeamRequest,
    TrainRequest,
    Update,
)
from fedbeam.federation.sums import ScoreLayout, SumLayout, mean_loss
from fedbeam.federation.teams import Members, Roster
from fedbeam.learning.codecs import NotFiniteError
from fedbeam.learning.codecs.additive import SumFormat, SumPlan, followed
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.model import Model
from fedbeam.learning.state import State
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.privacy.masks import Card
from fedbeam.settings.training import MIN_TEAM

logger = logging.getLogger(__name__)

_NOT_FINITE = str(NotFiniteError())


@dataclass(eq=False, kw_only=True)
class Team(Contributor):
    """Some UEs whose replies the server can only read as a sum.

    Attributes:
        cards: those with which the members have agreed on their masks.
        mean_squares: what each layer of its next sum is expected to have, once there has been one.
    """

    cards: tuple[Card, ...] = ()
    mean_squares: FloatArray | None = None
    num_sums: int = 0


@dataclass(eq=False)
class _OpenSum:
    """A request to a team that its members are at work on. `whole.parts` has their requests."""

    team: Team
    key: int
    whole: SentRequest
    layout: SumLayout
    num_retries: int
    num_awaited: int


class TeamManager:
    """Forms teams of a server's UEs, and stands in for its `ClientManager`. Edges pass through.

    Args:
        has_keys: whether UEs have certificates. Without, one user owns every process, and so even
            one or two UEs go on as a team.
    """

    def __init__(
        self,
        clients: ClientManager,
        model: Model,
        size: int,
        has_keys: bool,
        revocations: Callable[[], bytes],
    ) -> None:
        self._clients, self._model, self._revocations = clients, model, revocations
        self._roster = Roster(size, smallest=MIN_TEAM if has_keys else 1)
        self._teams: dict[str, Team] = {}
        self._sums: dict[SentRequest, _OpenSum] = {}
        self._keys, self._ended = itertools.count(), list[SentRequest]()
        self._present: set[str] = set()
        self._is_restored = False
        self._num_too_few = 0

    def ready(self) -> list[Contributor]:
        """Return the edges, and the teams that are whole and have their masks, by name."""
        teams = [team for team in self._teams.values() if team.cards == self._cards(team) != ()]
        edges = [client for client in self._clients.ready() if client.is_edge]
        return sorted([*teams, *edges], key=lambda each: each.name)

    def stats(self) -> ClientStats:
        """UEs that are too few for a team count for nothing."""
        stats = self._clients.stats()
        if stats.num_ues >= self._roster.smallest:
            return stats
        self._note_too_few(stats.num_ues)
        return ClientStats()

    @property
    def awaits_members(self) -> bool:
        return bool(self._roster.awaited(self._present))

    @property
    def needs_new_round(self) -> bool:
        """Whether the run can go on only by changing a team whose sum this round has."""
        return self._roster.is_waiting

    def by_member(self) -> dict[str, str]:
        """Return the name of each UE's team. Any thread may call this."""
        return {name: "&".join(team) for team in self._roster.teams for name in team}

    def note_use(self, sent: SentRequest) -> None:
        self._roster.note_use(sent.client.members)

    # Forming teams

    def arrange(
        self,
        round_number: int,
        is_late: Callable[[SentRequest], bool],
        is_stuck: bool,
        answered: Iterable[SentRequest] = (),
    ) -> list[SentRequest]:
        """Regroup if that is due, and send cards to each whole team that lacks the present ones."""
        ues = {client.name: client for client in self._clients.ready() if not client.is_edge}
        self._present = {n for n, ue in ues.items() if not any(map(is_late, ue.pending.values()))}
        fixed = [sent.client.members for sent in answered if sent.client.members]
        when = round_number, self._clients.clock()
        staying = self._present | (self._clients.expected() & self._roster.awaited(self._present))
        self._roster.review(ues.keys(), staying, when, is_stuck, fixed)
        self._adopt(self._roster.teams)
        self._note_too_few(len(ues) if len(ues) < self._roster.smallest else 0)
        requests = {
            name: TeamRequest(cards, self._revocations())
            for name, team in self._teams.items()
            if (cards := self._cards(team)) not in ((), team.cards)
            and not any(isinstance(sent.request, TeamRequest) for sent in team.pending.values())
        }
        return self.ask(None, requests)

    def _adopt(self, teams: list[Members]) -> None:
        earlier, had_teams, self._teams = self._teams, bool(self._teams), {}
        for members in teams:
            name = "&".join(members)
            if name not in earlier:
                earlier[name] = Team(name=name, members=members)
                if len(members) < MIN_TEAM:
                    logger.warning("Too few UEs are here to hide %s in a sum.", name)
                elif had_teams:
                    logger.warning("Regrouping: %s. Sums tell of those who came or went.", name)
            self._teams[name] = earlier.pop(name)
        for team in earlier.values():  # What was under way must never be completed.
            self._ended += team.pending.values()
            team.pending.clear()

    def _note_too_few(self, num_ues: int) -> None:
        if num_ues not in (0, self._num_too_few):
            logger.info("Masked sums need %d UEs here, or else --plain-updates.", MIN_TEAM)
        self._num_too_few = num_ues

    def _cards(self, team: Team) -> tuple[Card, ...]:
        """Return the present cards of a team's members, or none unless all of them are ready."""
        members = map(self._clients.connected.get, team.members)
        cards = tuple(each.card for each in members if each and each.is_ready and each.card)
        return cards if len(cards) == len(team.members) else ()

    def begin_with(self, teams: Iterable[Members]) -> None:
        """Take up teams that were formed earlier, in place of dealing new ones."""
        self.restore({"&".join(members): (None, 0) for members in teams})

    def state(self) -> State:
        return {name: (team.mean_squares, team.num_sums) for name, team in self._teams.items()}

    def restore(self, state: State) -> None:
        """Only the first state decides on the teams: later ones may predate a regrouping."""
        if state and not self._is_restored:
            self._is_restored, self._roster.teams = (
                True,
                sorted(tuple(name.split("&")) for name in state),
            )
            self._adopt(self._roster.teams)
        for team in self._teams.values():
            team.mean_squares, team.num_sums = state.get(team.name, (None, 0))

    # Asking for sums

    def ask(
        self, version: ModelVersion | None, requests: Mapping[str, Request]
    ) -> list[SentRequest]:
        of_edges = {name: each for name, each in requests.items() if name not in self._teams}
        sent = self._clients.ask(version, of_edges)
        for name in sorted(requests.keys() - of_edges.keys()):
            team, key = self._teams[name], next(self._keys)
            team.pending[key] = SentRequest(team, requests[name], version, self._clients.clock())
            sent.append(team.pending[key])
            self._ask_members(team, key, num_retries=0)
        return sent

    def poll(self, timeout_s: float) -> list[SentRequest]:
        """Simulated UEs answer a repeated request in the same call, so no clock can cut it off."""
        has_repeated = False
        for part in self._clients.poll(0 if self._ended else timeout_s):
            if (open_sum := self._sums.pop(part, None)) is None:
                self._ended.append(part)
            elif open_sum.key in open_sum.team.pending:
                open_sum.num_awaited -= 1
                if part.reply is None:
                    self._end(open_sum, None)
                elif not open_sum.num_awaited:
                    self._close(open_sum)
                    has_repeated |= open_sum.key in open_sum.team.pending
        ended, self._ended = self._ended, []
        return ended + self.poll(0) if has_repeated else ended

    def _ask_members(self, team: Team, key: int, num_retries: int) -> None:
        whole = team.pending[key]
        request, layout = whole.request, SumLayout(2)
        if isinstance(request, EvaluateRequest):
            layout = SumLayout(ScoreLayout(self._model.task, request.part).size)
        elif isinstance(request, TrainRequest):
            plan, attempt = self._plan(request), self._attempt(team, request, num_retries)
            assert attempt
            # Under differential privacy, a UE may have to pay for a request that is repeated.
            is_first = team.mean_squares is None and not self._clients.stats().num_private
            is_sample = is_first and plan.saves_by_sampling
            form = SumFormat(team.stats.num_rows, *attempt, team.num_sums, is_sample)
            codec = self._model.sum_codec(plan, form, len(team.members), request.round_key)
            request = replace(request, sum_format=form)
            layout = SumLayout(2 + self._model.num_statistics, codec)
        whole.parts = self._clients.ask(whole.version, dict.fromkeys(team.members, request))
        open_sum = _OpenSum(team, key, whole, layout, num_retries, len(whole.parts))
        self._sums |= dict.fromkeys(whole.parts, open_sum)

    def _plan(self, request: TrainRequest) -> SumPlan:
        return self._model.sum_plan(request.hyperparameters.bits, request.hyperparameters.keep)

    def _attempt(self, team: Team, request: TrainRequest, number: int) -> tuple[bytes, bool] | None:
        attempts = self._plan(request).attempts(team.mean_squares)
        return next(itertools.islice(attempts, number, None), None)

    def _close(self, open_sum: _OpenSum) -> None:
        team, whole, layout = open_sum.team, open_sum.whole, open_sum.layout
        whole.took_s += max(part.took_s for part in whole.parts)
        faults = dict(_members_faults(whole.parts, layout))
        for part in whole.parts if faults else ():
            part.fault = faults.get(part.client.name, "")
        if isinstance(whole.request, TrainRequest):
            self._roster.note_faults(team.members, faults)
        elif faults and isinstance(whole.request, TeamRequest):
            self._roster.note_refusals(team.members, faults)
        if 2 * [*faults.values()].count(_NOT_FINITE) > len(team.members):
            return self._end(open_sum, None, _NOT_FINITE)
        if faults:
            lacking = (f"lacks {name}, which {fault}" for name, fault in faults.items())
            return self._end(open_sum, None, "; ".join(lacking))
        payloads = [part.reply.payload for part in whole.parts if isinstance(part.reply, Masked)]
        if (total := layout.add_up(payloads)) is None:
            return self._end(open_sum, None, "has masks that do not cancel")
        numbers, codes = total
        match whole.request:
            case TeamRequest(cards) if 1 <= numbers[0] < 2**40 and 0 <= numbers[1] < 2**43:
                team.cards = cards
                self._roster.note_agreement(team.members)
                self._count_rows(team, *map(int, numbers))
                self._end(open_sum, Done())
            case EvaluateRequest(scored):
                metrics = ScoreLayout(self._model.task, scored).metrics(numbers, team.members)
                self._end(open_sum, metrics)
            case TrainRequest() as request if layout.codec:
                codec, num_retries = layout.codec, open_sum.num_retries + 1
                fits = not codec.has_overflowed(codes)
                if fits and codec.is_sample:
                    team.mean_squares, num_retries = codec.mean_squares(codec.decode(codes)), 0
                if fits and not codec.is_sample:
                    self._end(open_sum, self._update(open_sum, request, numbers, codes))
                elif self._attempt(team, request, num_retries) is None:
                    self._end(open_sum, None, _NOT_FINITE)
                elif team.cards == self._cards(team):
                    # The same team gives the same sum again, which tells nothing new.
                    self._ask_members(team, open_sum.key, num_retries)
                else:
                    self._end(open_sum, None)
            case _:
                self._end(open_sum, None, "has an impossible number of rows")
        return None

    def _count_rows(self, team: Team, num_rows: int, data_bytes: int) -> None:
        """Each member stands for an equal part of its team's rows in the server's totals."""
        size = len(team.members)
        team.stats = ClientStats(size, num_rows, data_bytes)
        for index, name in enumerate(team.members):
            if client := self._clients.connected.get(name):
                rows, num_bytes = (num_rows + index) // size, (data_bytes + index) // size
                client.stats = replace(client.stats, num_rows=rows, data_bytes=num_bytes)

    def _update(
        self, open_sum: _OpenSum, request: TrainRequest, numbers: FloatArray, codes: Array
    ) -> Update:
        team, model, codec = open_sum.team, self._model, open_sum.layout.codec
        assert codec
        gradient = codec.decode(codes)
        measured = codec.mean_squares(gradient)
        team.mean_squares = followed(team.mean_squares, measured, open_sum.num_retries > 0)
        team.num_sums += 1
        replies = (part.reply for part in open_sum.whole.parts)
        return Update(
            payload=model.with_statistics(gradient, numbers[2:]).tobytes(),
            step_length=model.settings.local_rate * request.hyperparameters.local_steps,
            num_rows=team.stats.num_rows,
            num_samples=int(np.clip(numbers[1], 0, None)),
            loss=mean_loss(numbers[0], len(team.members)),
            compute_s=max(reply.compute_s for reply in replies if isinstance(reply, Masked)),
        )

    def _end(self, open_sum: _OpenSum, reply: Reply | None, fault: str = "") -> None:
        whole = open_sum.team.pending.pop(open_sum.key)
        whole.reply, whole.fault = reply, fault
        self._ended.append(whole)


def _members_faults(parts: list[SentRequest], layout: SumLayout) -> Iterator[tuple[str, str]]:
    """Yield the name of each member that has given no part of a sum, and why."""
    for part in parts:
        if not isinstance(reply := part.reply, Masked):
            yield part.client.name, "has sent no masked reply"
        elif reply.refusal or len(reply.payload) != layout.num_bytes:
            yield part.client.name, reply.refusal or "has sent a reply of the wrong size"
