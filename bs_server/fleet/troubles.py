"""Puts what is wrong with a fleet into words, and says what to do about it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fedbeam.federation.collect import some_of
from fedbeam.wire.v1.fleet_pb2 import Trouble


class Wording(NamedTuple):
    """What is said of one member, what is said of several, and what the operator can do."""

    of_one: str
    of_many: str
    advice: str


WORDINGS = {
    "set_aside": Wording(
        "has been set aside",
        "have been set aside",
        "Check its data and its software. `fedbeam exclude NAME` keeps a UE out altogether, and "
        "`fedbeam readmit NAME` gives it a new chance.",
    ),
    "refused": Wording("was refused", "were refused", "The device's own log may say more."),
    "missing": Wording(
        "is missing", "are missing", "Check the device and its link. It rejoins by itself."
    ),
    "flagged": Wording(
        "has raised a flag",
        "have raised flags",
        "Each agent's log says what it has seen. Look first at any UE or team that is set aside. "
        "If there is none, check the unit of the powers and the order of the beams.",
    ),
    "late": Wording(
        "is late",
        "are late",
        "Check the device's load and its link. If it is slow in rounds, raise --min-deadline-s.",
    ),
    "bounded": Wording(
        "has had updates bounded",
        "have had updates bounded",
        "Check its data. If it is right, raise the bound that is named.",
    ),
    "excluded": Wording(
        "is excluded by an operator",
        "are excluded by an operator",
        "`fedbeam readmit NAME` undoes it.",
    ),
}
"""For each state of a member other than "ok", the most serious first."""

_ORDER = ["disk", *list(WORDINGS)[:-1], "no_report", "waiting", "worse", "excluded"]
_MAX_REASONS = 5


class Finding(NamedTuple):
    """One thing that is wrong with a member. With a `team`, it may be any teammate's doing."""

    kind: str
    reason: str = ""
    team: str = ""


def describe(server: str, findings: Iterable[tuple[str, Finding]]) -> list[Trouble]:
    """Return one trouble for all the members, given by name, that have the same finding.

    Past a few different reasons of one kind, the remaining members share a trouble with none.
    """
    groups = defaultdict[str, dict[Finding, list[str]]](dict)
    for name, finding in findings:
        alike = groups[finding.kind]
        is_too_many = finding not in alike and len(alike) >= _MAX_REASONS
        alike.setdefault(Finding(finding.kind) if is_too_many else finding, []).append(name)
    return [_trouble(server, *group) for alike in groups.values() for group in alike.items()]


def in_order(troubles: Iterable[Trouble]) -> list[Trouble]:
    """Sort by seriousness. Kinds that other parts of the server have added come first."""
    return sorted(troubles, key=lambda each: _ORDER.index(each.kind) if each.kind in _ORDER else -1)


def duration(seconds: float) -> str:
    for unit, length_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def _trouble(server: str, finding: Finding, names: list[str]) -> Trouble:
    wording = WORDINGS[finding.kind]
    if finding.team:
        subject = f"The team {finding.team} {wording.of_one}"
        advice = f"Masks hide which member is the cause. {wording.advice}"
    else:
        subject = f"{some_of(names)} {wording.of_one if len(names) == 1 else wording.of_many}"
        advice = wording.advice
    text = f"{subject}. {finding.reason}".strip()
    return Trouble(kind=finding.kind, names=names, server=server, text=text, advice=advice)
