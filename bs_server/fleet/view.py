"""Describes one server and its own clients, as they are now.

It runs beside the rounds, in another thread, and takes no lock. So it copies each collection in one
step before it goes through it, and changes nothing.
"""

import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from bs_server.fleet.gate import FORGET_AFTER_S, Gate, Visit
from bs_server.fleet.troubles import WORDINGS, Finding, describe, duration
from fedbeam.federation.incidents import Incident
from fedbeam.federation.server import LOADING_S, Server
from fedbeam.wire.v1 import fleet_pb2 as pb

RECENT_S = 300.0
"""A member counts as late, refused or bounded for this long after it last was."""
_LOW_DISK_SHARE, _LOW_DISK_BYTES = 0.05, 5e9
_STILL_WAITING_S = 3.0
_WELL = Finding("ok")


class ServerView:
    """The status of a server, without that of the edges below it.

    Args:
        server: at a job server, the one that lasts from job to job.
        out: its folder, if it has one.
    """

    def __init__(self, server: Server, gate: Gate, out: Path | None) -> None:
        self._server, self._gate, self._out = server, gate, out
        self._incidents = server.clients.incidents
        self._run, self._now = server.job or server, server.clock()
        self._here = {visit.name: visit for visit in list(gate.links.values())}
        self._teams = self._run.teams.by_member() if self._run.teams else {}
        self._unready = server.job.unready() if server.job else set()

    def status(self, known_below: Collection[str], is_root: bool) -> pb.Status:
        """`known_below` names the members that edges have reported, which are not missed here.

        Only the root lists an excluded UE that it has not seen, since that may be any server's.
        """
        status, findings = pb.Status(servers=[self._describe_server()]), []
        for name, visit in sorted((self._away() | self._here).items()):
            is_elsewhere = visit is None and name in self._gate.excluded and not is_root
            if name in self._here or not (name in known_below or is_elsewhere):
                found = sorted(self._findings(name, visit), key=_seriousness)
                status.members.append(self._member(name, visit, found))
                findings += [(name, finding) for finding in found]
        status.troubles.extend([*describe(self._server.name, findings), *self._own_troubles()])
        return status

    def count_states(self) -> dict[str, int]:
        """Count the members that have been connected to this very server, by their state."""
        counts = dict.fromkeys([*WORDINGS, "ok"], 0)
        for name, visit in (self._away() | self._here).items():
            if visit:
                counts[min(self._findings(name, visit), key=_seriousness, default=_WELL).kind] += 1
        return counts

    def _away(self) -> dict[str, Visit | None]:
        """Return all who are known but may not be here, with their last visit if it is known."""
        away: dict[str, Visit | None] = dict.fromkeys(
            self._gate.excluded | self._run.clients.ue_names.copy()
        )
        for name, own in self._incidents.by_name.copy().items():
            if (refusal := own.get("turned_away")) and self._now < refusal.at + RECENT_S:
                away[name] = None
        for name, visit in self._gate.departed.copy().items():
            if name in away or self._now < visit.at + FORGET_AFTER_S:
                away[name] = visit
        return away

    def _findings(self, name: str, visit: Visit | None) -> Iterator[Finding]:
        if name in self._gate.excluded:
            yield Finding("excluded")
            return
        own = self._incidents.by_name.get(name, {}).copy()
        recent = {kind: each for kind, each in own.items() if self._now < each.at + RECENT_S}
        contributor = self._teams.get(name, name)
        if number := self._run.set_aside.get(contributor):
            reason = f"Until round {number}, its updates kept raising the validation loss."
            yield Finding("set_aside", reason, self._teams.get(name, ""))
        elif verdict := own.get("set_aside"):
            yield Finding("set_aside", verdict.reason, verdict.team)
        if flag := own.get("flagged"):
            yield Finding("flagged", flag.reason)
        if name not in self._here:
            yield self._absence(visit, own.get("turned_away"), own.get("failed"))
            return
        if visit and name in self._unready:
            if (waited_s := self._now - max(visit.at, self._run.began_at)) > LOADING_S:
                yield Finding("late", f"Not ready for the run after {duration(waited_s)}.")
        elif (late := own.get("late")) and (silent_s := self._silent_s(name)) > self._now - late.at:
            recent.pop("late", None)
            yield Finding("late", f"No answer has come for {duration(silent_s)}.")
        if (refusal := recent.get("turned_away")) and visit and visit.at < refusal.at:
            yield Finding("refused", refusal.reason)  # Another device has tried to use its name.
        for kind in recent.keys() & WORDINGS.keys() - {"flagged", "set_aside"}:
            yield Finding(kind, recent[kind].reason, recent[kind].team)

    def _absence(
        self, visit: Visit | None, refusal: Incident | None, failure: Incident | None
    ) -> Finding:
        left_at = visit.at if visit else self._now
        if refusal and refusal.at > left_at - RECENT_S:
            return Finding("refused", refusal.reason)
        reason = f"Last seen {duration(self._now - left_at)} ago." if visit else ""
        if failure and failure.at > left_at - RECENT_S:
            reason += f" It left with this error: {failure.reason}"
        return Finding("missing", reason.strip())

    def _silent_s(self, name: str) -> float:
        """Return for how long the oldest request to a client has had no reply."""
        client = self._run.clients.connected.get(name)
        pending = list(client.pending.values()) if client else []
        return self._now - min((sent.sent_at for sent in pending), default=self._now)

    def _member(self, name: str, visit: Visit | None, found: list[Finding]) -> pb.Member:
        own = self._incidents.by_name.get(name, {}).copy()
        counts = Counter({kind: incident.count for kind, incident in own.items()})
        client = self._run.clients.connected.get(name)
        checksum = client.held.checksum if client else 0
        otherwise = "an old one" if checksum else visit.models if visit else ""
        return pb.Member(
            name=name,
            server=self._server.name,
            is_edge=bool(visit and visit.is_edge),
            connected=name in self._here,
            state=next(iter(found), _WELL).kind,
            team=self._teams.get(name, ""),
            model=self._run.model_names.get(checksum, otherwise),
            num_late=counts["late"],
            num_refused=counts["refused"] + counts["turned_away"],
            num_bounded=counts["bounded"],
        )

    def _describe_server(self) -> pb.ServerStatus:
        run = self._run
        described = pb.ServerStatus(name=self._server.name, round=run.round_number)
        if disk := disk_usage(self._out):
            described.disk_free_bytes = disk.free
        if run.round_number and not run.is_edge:
            described.rounds, described.metric = run.settings.rounds, run.metric
        described.activity = "training" if run.round_number else "waiting for a run to start"
        return described

    def _own_troubles(self) -> Iterator[pb.Trouble]:
        name, waiting = self._server.name, self._incidents.waiting
        if waiting and self._now < waiting[0] + _STILL_WAITING_S:
            text = f"{name} cannot go on. It is waiting for {waiting[1]}."
            yield pb.Trouble(kind="waiting", names=[name], server=name, text=text)
        disk = disk_usage(self._out)
        if disk and disk.free < min(_LOW_DISK_BYTES, _LOW_DISK_SHARE * disk.total):
            text = f"The disk of {name} has only {disk.free / 1e6:,.0f} MB free."
            advice = "Make room on it. No checkpoint or model can be written to a full disk."
            yield pb.Trouble(kind="disk", names=[name], server=name, text=text, advice=advice)


def disk_usage(folder: Path | None) -> "shutil._ntuple_diskusage | None":
    """A site makes its folder only when it needs it, so the nearest one that exists will do."""
    for path in (folder, *folder.absolute().parents) if folder else ():
        with suppress(OSError):
            return shutil.disk_usage(path)
    return None


def _seriousness(finding: Finding) -> int:
    return list(WORDINGS).index(finding.kind)
