"""Failures that the command line reports in one message, without a traceback."""

import difflib
import importlib.util
import signal
from collections.abc import Iterable
from pathlib import Path

_EXTRA_MODULES = {
    "service": (
        "zmq",
        "prometheus_client",
        "grpc_health",
        "grpc_reflection",
        "jinja2",
        "matplotlib",
    ),
    "tables": ("pandas", "tabulate"),
    "server": ("torch", "onnxscript"),
    "ray": ("ray",),
}


class FedbeamError(Exception):
    """The work failed for a reason that the message explains."""

    exit_status = 1


class InputError(FedbeamError, ValueError):
    """A setting or a file is wrong, and the user can correct it."""

    exit_status = 2


class NotInstalledError(FedbeamError):
    """The work needs an extra that this install lacks."""


class TransientError(FedbeamError):
    """The cause may pass by itself, as a full disk does, so the same work is worth another try."""


class QuorumLostError(TransientError):
    """A server has given up waiting for its UEs."""


class StoppedError(FedbeamError):
    """The server has ended the run, because it has failed."""


class DivergedError(FedbeamError):
    """Training has diverged: the loss or the parameters have grown without bound."""

    @classmethod
    def because(cls, sign: str) -> "DivergedError":
        return cls(f"Training diverged: {sign}. Try a lower --rate or --local-rate.")


class Terminated(BaseException):
    """SIGTERM arrived. Like KeyboardInterrupt, it passes every handler of ordinary errors."""


def is_transient(error: BaseException) -> bool:
    """Return whether trying again may help, as it may after any OSError but a missing file."""
    return isinstance(error, TransientError | OSError) and not isinstance(error, FileNotFoundError)


def raise_on_sigterm() -> None:
    """Let SIGTERM unwind the main thread, so that what is open gets saved and closed."""

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Terminated

    signal.signal(signal.SIGTERM, unwind)


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that names the nearest choice; or nothing."""
    nearest = difflib.get_close_matches(wrong, list(choices), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def require_path(path: Path) -> Path:
    """Return `path` if it exists. Otherwise refuse it, naming the nearest one that does."""
    if path.exists():
        return path
    missing = next(part for part in (*reversed(path.parents), path) if not part.exists())
    names = [entry.name for entry in missing.parent.glob("*")]
    nearest = difflib.get_close_matches(missing.name, names, n=1)
    hint = f" Did you mean '{missing.with_name(nearest[0])}'?" if nearest else ""
    raise InputError(f"{path} does not exist.{hint}")


def entries_of(folder: Path) -> list[Path]:
    """Return what a folder holds, without the hidden files that Finder and Explorer leave there."""
    hidden = ".DS_Store", "Thumbs.db", "desktop.ini"
    return [entry for entry in folder.iterdir() if entry.name not in hidden]


def require_empty(out: Path) -> Path:
    """Return `out` if it does not exist or is an empty folder. Otherwise refuse it."""
    if out.exists() and not (out.is_dir() and not entries_of(out)):
        raise InputError(f"{out} is not an empty folder. Choose another --out.")
    return out


def require_extra(extra: str, purpose: str) -> None:
    """Refuse to go on unless the packages of an optional extra are installed."""
    missing = [name for name in _EXTRA_MODULES[extra] if importlib.util.find_spec(name) is None]
    if missing:
        raise NotInstalledError(
            f"{purpose} needs the [{extra}] extra: {missing[0]} is not installed. "
            "In fedbeam's source folder, run:\n"
            f"  pip install -c constraints.txt '.[{extra}]'\n"
            f"Or, with a wheel: pip install 'FILE.whl[{extra}]'"
        )
