"""Reports a failure inside a user's model or loss by the user's own line and layer."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import nn

from fedbeam.errors import InputError

_NOT_THE_USERS = (
    f"{Path(__file__).parents[2]}/",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *("<frozen", "<eval_with_key"),
)
_MAX_REASON = 400


@contextmanager
def user_errors(failure: str, module: nn.Module | None = None) -> Iterator[None]:
    """Turn any error into an InputError that starts with `failure`, and shows the user's lines."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        lines = [f"{failure}{_layer(error, module)}: {_reason(error)}", *_users_line(error)]
        raise InputError("\n".join(lines)) from None


def describe_layer(name: str, layer: nn.Module) -> str:
    return f"layer '{name}' ({type(layer).__name__})" if name else type(layer).__name__


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    first_line = text.strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:_MAX_REASON]}"


def _layer(error: BaseException, module: nn.Module | None) -> str:
    """Name the innermost layer of `module` that was running when the error was raised."""
    if module is None:
        return ""
    layers = {id(layer): (name, layer) for name, layer in module.named_modules()}
    owners = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__))
    entered = [layers[owner] for owner in owners if owner in layers]
    return f", in {describe_layer(*entered[-1])}" if entered else ""


def _users_line(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno, frame.line) for frame in frames]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno, error.text))
    return [
        f"  {file}, line {number}: {(line or '').strip()}"
        for file, number, line in places
        if not file.startswith(_NOT_THE_USERS)
    ][-3:]
