"""Lays a fleet's status out as headlines and tables, for the terminal and the page alike."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from fedbeam.plurals import counted

Status = dict[str, Any]
MAX_MEMBERS = 40
"""Unless all are asked for, only so many members are listed, those with a trouble first."""


class Table(NamedTuple):
    """A titled table of plain text. `note` goes below it."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


def headline(status: Status) -> str:
    if status["is_limited"]:
        return "The server's --admins do not list you, so its members are not shown."
    ues = [member for member in status["members"] if not member["is_edge"]]
    present = f"{sum(ue['connected'] for ue in ues):,} of {counted(len(ues), 'UE')} connected"
    if not status["troubles"]:
        return f"All is well: {present}."
    return f"{counted(len(status['troubles']), 'trouble')}; {present}."


def troubles(status: Status) -> list[tuple[str, str]]:
    """Return what is wrong, with the server that has seen it if there are several, and advice."""
    has_edges = len(status["servers"]) > 1
    return [
        (printable(f"At {each['server']}: " * has_edges + each["text"]), printable(each["advice"]))
        for each in status["troubles"]
    ]


def latest_scores(status: Status) -> str:
    """Return the last point of the run's curve in words, or nothing if there is no curve."""
    names = {"score": f"validation {status['servers'][0]['metric']}", "loss": "loss"}
    latest = {key: [point for point in status["curve"] if key in point][-1:] for key in names}
    return ", ".join(
        f"{names[key]} {point[key]:.3f} in round {point['round']}"
        for key, points in latest.items()
        for point in points
    )


def tables(status: Status, lists_all: bool) -> list[Table]:
    every = _servers(status), _members(status, lists_all), _jobs(status)
    return [table for table in every if table.rows]


def printable(text: object) -> str:
    """Devices write some of this text, so nothing in it may steer a terminal."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def _servers(status: Status) -> Table:
    connected = Counter(each["server"] for each in status["members"] if each["connected"])
    return _table(
        "Servers",
        (
            {
                "server": each["name"],
                "parent": each["parent"],
                "doing": each["activity"],
                "round": "/".join(str(n) for n in (each["round"], each["rounds"]) if n),
                "connected": "" if status["is_limited"] else str(connected[each["name"]]),
                "free disk": f"{free / 1e9:,.1f} GB"
                if (free := each.get("disk_free_bytes"))
                else "",
            }
            for each in status["servers"]
        ),
    )


def _members(status: Status, lists_all: bool) -> Table:
    members = sorted(status["members"], key=lambda member: member["state"] == "ok")
    listed = members if lists_all else members[:MAX_MEMBERS]
    rest = Counter(member["state"].replace("_", " ") for member in members[len(listed) :])
    note = ", ".join(f"{count:,} {state}" for state, count in rest.items())
    return _table(
        "Members",
        (
            {
                "name": each["name"] + " (edge)" * each["is_edge"],
                "state": each["state"].replace("_", " "),
                "server": each["server"] if len(status["servers"]) > 1 else "",
                "team": each["team"],
                "model": each["model"],
                **{kind: each[f"num_{kind}"] for kind in ("late", "refused", "bounded")},
            }
            for each in listed
        ),
        note and f"Not listed: {note}. --all lists them.",
    )


def _jobs(status: Status) -> Table:
    return _table(
        "Jobs",
        (
            {
                "job": job["id"],
                "state": job["state"],
                "owner": job["owner"],
                "model": job["model"],
                "round": f"{job['round']}/{job['rounds']}",
                "runs finished": f"{job['runs']}/{job['repeat']}",
                "on the UEs": _current_runs(job),
                "remarks": f"{job['setback']} {job['reason']}".strip(),
            }
            for job in status["jobs"]
        ),
    )


def _current_runs(job: dict[str, Any]) -> str:
    roles = {job["canary_run"]: " (canary)", job["pinned_run"]: " (pinned)"}
    return ", ".join(f"run {run}{roles.get(run, '')}" for run in job["current_runs"])


def _table(title: str, records: Iterable[dict[str, Any]], note: str = "") -> Table:
    """Columns that would be empty are left out."""
    rows = list(records)
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in keys if any(row.get(key) for row in rows)]
    cells = [[printable(row.get(key) or "") for key in columns] for row in rows]
    return Table(title, list(map(printable, columns)), cells, note)
