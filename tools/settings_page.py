"""Writes the reference in docs/settings.md from the commands' own settings.

Run `python tools/settings_page.py` after changing a setting.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from fedbeam_tools.cli import main
from fedbeam_tools.command import SettingsCommand

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
MARK = "<!-- The rest is written by tools/settings_page.py. -->\n"
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_HEAD = "| setting | values | meaning |\n|---|---|---|\n"


class Group(NamedTuple):
    title: str
    rows: tuple[str, ...]


def current_page() -> str:
    """Return the page: what is written by hand above the mark, and the reference below it."""
    commands = dict(_commands(main, "fedbeam"))
    groups = {name: _groups(command) for name, command in commands.items()}
    uses = Counter(group for own in groups.values() for group in own)
    # The rest stand under each command: a link needs a title of its own, and saves no single row.
    shared = [group for group, count in uses.items() if count > 1 and len(group.rows) > 1]
    titles = Counter(group.title for group in shared)
    shared = [group for group in shared if titles[group.title] == 1]

    parts = [PAGE.read_text().partition(MARK)[0] + MARK, "## Commands\n"]
    for name, own in groups.items():
        parts += [f"### {name}\n", f"{_text(commands[name].help or '').splitlines()[0]}\n"]
        if rows := [row for group in own if group not in shared for row in group.rows]:
            parts.append(_HEAD + "".join(rows))
        if links := [_link(group.title) for group in own if group in shared]:
            parts.append(f"Groups: {', '.join(links)}.\n")
    parts.append("## Groups\n")
    for group in shared:
        parts += [f"### {group.title}\n", _HEAD + "".join(group.rows)]
    return "\n".join(parts)


def _commands(command: click.Command, name: str) -> Iterator[tuple[str, SettingsCommand]]:
    if isinstance(command, SettingsCommand):
        yield name, command
    elif isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            if child := command.get_command(context, word):
                yield from _commands(child, f"{name} {word}")


def _groups(command: SettingsCommand) -> list[Group]:
    """Return the arguments, and then the flags in the sections and order of `--help`."""
    rows: dict[str, list[str]] = {}
    for param in command.params:
        field = command.kind.model_fields.get(param.name or "")
        if field and param.name not in command.kind.refused:
            rows.setdefault(getattr(param, "section", ""), []).append(_row(param, field))
    titles = sorted(rows, key=lambda title: not title)[::-1]
    return [Group(title, tuple(rows[title])) for title in titles]


def _row(param: click.Parameter, field: FieldInfo) -> str:
    if isinstance(param, click.Option):
        names, meaning = [*param.opts, *param.secondary_opts], param.help
        words = [] if param.is_flag or param.metavar == "VALUE" else str(param.metavar).split("|")
    else:
        names, meaning, words = [str(param.name).upper()], field.description, []
    values = [word.lower() if word == "PATH" else f"`{word}`" for word in words]
    cells = ", ".join(f"`{name}`" for name in names), ", ".join([*values, *_bounds(field)])
    return f"| {' | '.join(cells)} | {_text(meaning or '')} |\n"


def _bounds(part: Any) -> Iterator[str]:
    """Yield the bounds of a field, or of a type that may hold fields."""
    if isinstance(part, FieldInfo):
        for rule in part.metadata:
            for key, sign in _BOUNDS.items():
                if (bound := getattr(rule, key, None)) is not None:
                    yield f"{sign} {bound:,}" if isinstance(bound, int) else f"{sign} {bound:g}"
        yield from _bounds(part.annotation)
    else:
        inner = part.__metadata__ if get_origin(part) is Annotated else ()
        for each in (*inner, *get_args(part)[: 1 if inner else None]):
            yield from _bounds(each)


def _text(words: str) -> str:
    """Set flags as code, and keep Markdown from reading anything else as markup."""

    def marked(found: re.Match[str]) -> str:
        return found["code"] or (f"`{found['flag']}`" if found["flag"] else f"\\{found[0]}")

    return re.sub(r"(?P<code>`[^`]*`)|(?P<flag>--[a-z][\w-]*)|[*<|]", marked, words)


def _link(title: str) -> str:
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")  # As GitHub makes it.
    return f"[{title}](#{anchor})"


if __name__ == "__main__":
    PAGE.write_text(current_page())
