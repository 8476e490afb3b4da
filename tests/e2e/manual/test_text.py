"""What can be checked without running a page: commands, configs, links and the reference."""

import functools
import itertools
import re
import shlex

import click
import pytest
from manual_pages import PAGES, Block, Page

import settings_page
from fedbeam.errors import InputError
from fedbeam.settings.commands import AgentSettings, ServerSettings, TrainSettings
from fedbeam.settings.config import load_settings
from fedbeam.settings.network import OptimizerSettings
from fedbeam_tools.cli import main

SHOWN_ONLY = {"text", "json", "yaml", "js", "kotlin", "swift"}
every_page = pytest.mark.parametrize("name", PAGES)


def fedbeam_calls(script):
    """Yield the arguments of each `fedbeam` in a script."""
    script = script.replace("$FINGERPRINT", "0" * 64)  # No shell is here to fill it in.
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, words in itertools.groupby(lexer, lambda word: word.strip("();<>|&") == ""):
            first, *arguments = words
            if re.fullmatch(r"(.*/)?fedbeam", first):
                yield arguments


def parse(arguments, command=main):
    """Do what the command does with its arguments before it touches a file."""
    if "--help" in arguments or "--version" in arguments:
        return
    if isinstance(command, click.Group):
        _, child, rest = command.resolve_command(click.Context(command), arguments)
        parse(rest, child)
        return
    flags = command.make_context(command.name, arguments).params
    del flags["as_json"], flags["log_format"], flags["log_level"]
    if flags.pop("config") is None:
        command.kind.parse({key: flags[key] for key in flags if flags[key] not in (None, ())})


def check(block, folder):
    if block.language == "sh":
        for arguments in fedbeam_calls(block.text):
            parse(arguments)
    elif block.language == "python":
        compile(block.text, "example", "exec")
    elif block.language == "toml":
        (config := folder / "example.toml").write_text(block.text)
        faults = []
        for kind in (TrainSettings, ServerSettings, AgentSettings, OptimizerSettings):
            try:
                load_settings(kind, config, {})
                return
            except InputError as error:
                faults.append(str(error))
        raise InputError(faults)
    else:
        assert block.language in SHOWN_ONLY, "Mark commands as sh, and their output as text."


@every_page
def test_commands_and_configs_are_understood(name, tmp_path):
    for block in Page(name).blocks:
        check(block, tmp_path)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "pip install . && .venv/bin/fedbeam train --probs 8"),
        ("sh", "ID=$(fedbeam job submit \\\n --bits 9) &"),
        ("sh", "fedbeam certs phone a"),
        ("toml", "probs = 8"),
    ],
)
def test_a_wrong_example_is_noticed(language, text, tmp_path):
    with pytest.raises((click.UsageError, InputError)):
        check(Block(language, text, "an excuse"), tmp_path)


@every_page
def test_links_lead_somewhere(name):
    page, anchors = Page(name), functools.cache(lambda path: Page(path).anchors)
    for link in page.links:
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.path.parent / path if path else page.path
            assert target.exists(), link
            assert not anchor or anchors(target).count(anchor) == 1, link


def test_the_settings_page_is_current():
    is_current = settings_page.PAGE.read_text() == settings_page.current_page()
    assert is_current, "docs/settings.md is out of date. Run: python tools/settings_page.py"
