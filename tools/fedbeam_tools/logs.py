"""Sets up a command's log: bare messages for a person, and time and level for a service."""

import json
import logging
import sys
from datetime import UTC, datetime

import click

_PACKAGES = "fedbeam", "fedbeam_tools", "bs_server", "ue_agent", "edge_optimizer"


def log_options(is_service: bool) -> list[click.Option]:
    return [
        click.Option(
            ["--log-format"],
            type=click.Choice(["plain", "text", "json"]),
            default="text" if is_service else "plain",
            envvar="FEDBEAM_LOG_FORMAT",
            show_default=True,
            help="Log bare messages, text with time and level, or a JSON object on each line.",
        ),
        click.Option(
            ["--log-level"],
            type=click.Choice(["info", "warning", "error"], case_sensitive=False),
            default="info",
            envvar="FEDBEAM_LOG_LEVEL",
            help="Leave out less serious messages.",
        ),
    ]


def start_logging(log_format: str, level: str) -> None:
    logging.basicConfig(handlers=[_StderrHandler(log_format)])
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(level.upper())


def say(message: str, level: int = logging.INFO) -> None:
    """Write a line of progress or an error to stderr, as a record if the log is not plain."""
    if is_plain():
        click.echo(message, err=True)
    else:
        logging.getLogger("fedbeam_tools").log(level, "%s", message.removeprefix("Error: "))


def is_plain() -> bool:
    return all(getattr(each, "log_format", "plain") == "plain" for each in logging.root.handlers)


class _StderrHandler(logging.Handler):
    """Logs to whatever `sys.stderr` is at the time, so that a progress bar stays below the log."""

    def __init__(self, log_format: str) -> None:
        super().__init__()
        self.log_format = log_format
        self.setFormatter(logging.Formatter("%(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        time, level = time.replace("+00:00", "Z"), record.levelname
        if self.log_format == "json":
            line = json.dumps(
                {"time": time, "level": level, "logger": record.name, "message": line}
            )
        elif self.log_format == "text":
            # Further lines are indented, so that no text from a device can pass for a record.
            line = f"{time} {level} " + "\n    ".join(line.splitlines())
        print(line + "\n", end="", file=sys.stderr, flush=True)  # One write keeps threads apart.
