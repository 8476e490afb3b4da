"""Finds the strategies, codecs and update transforms that users have written.

Only a plug-in's name crosses the wire. Each process looks that name up among the classes that it
was given: in a file (`--plugins`), as an object in Python, or by an installed package.
"""

import difflib
import functools
import importlib.metadata
import inspect
import runpy
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, TypeVar

from fedbeam.errors import FedbeamError, InputError, require_path, suggest


class Plugin:
    """The base of `Strategy`, `Codec` and `UpdateTransform`."""

    kind: ClassVar[str]
    """Its name in error messages. Its entry points are in the group `fedbeam.<kind>`."""
    built_in: ClassVar[dict[str, type]]
    """The classes of this kind that come with fedbeam, by name."""
    options: ClassVar[Mapping[str, float]] = {}
    """The numbers that `--options NAME=VALUE` can set, with their defaults."""


P = TypeVar("P", bound=Plugin)

_registered: dict[tuple[str, str], type[Plugin]] = {}
_loaded_files: set[str] = set()


def register(plugin: type[Plugin]) -> str:
    """Make a class known in this process, and return the name by which settings refer to it."""
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
        raise InputError(
            f"{plugin!r:.80} is no subclass of Strategy, Codec or UpdateTransform. Give the class."
        )
    _registered[plugin.kind, plugin.__name__] = plugin
    return plugin.__name__


def registered() -> list[type[Plugin]]:
    return list(_registered.values())


def load(files: Iterable[Path]) -> None:
    """Run Python files, and register the plug-in classes that they define."""
    for file in files:
        _loaded_files.add(path := str(require_path(file).resolve()))
        try:
            with errors_explained():
                defined = runpy.run_path(path, run_name=file.stem)
        except SyntaxError as error:
            raise InputError(f"{file}, line {error.lineno}: {error.msg}.") from None
        for value in defined.values():
            is_own = isinstance(value, type) and value.__module__ == file.stem
            if is_own and issubclass(value, Plugin):
                register(value)


def names(base: type[Plugin]) -> list[str]:
    """Return the names of all the plug-ins of one kind that this process can use."""
    own = [name for kind, name in _registered if kind == base.kind]
    return sorted({*base.built_in, *own, *_installed().select(group=f"fedbeam.{base.kind}").names})


def find(base: type[P], name: str, options: Mapping[str, float]) -> type[P]:
    """Return the class of this name, with those of `options` that it declares filled in."""
    found = base.built_in.get(name.lower()) or _registered.get((base.kind, name))
    if not found and (installed := _installed().select(group=f"fedbeam.{base.kind}", name=name)):
        found = installed[name].load()
    if not (isinstance(found, type) and issubclass(found, base)):
        for kind in (kind for kind, other in _registered if other == name):
            raise InputError(f"{name} is a {kind}, not a {base.kind}.")
        raise InputError(
            f"There is no {base.kind} '{name}' here.{suggest(name, names(base))} Choose from "
            f"{', '.join(names(base)) or 'none'}; or give FILE.py:NAME, where NAME is a subclass "
            f"of fedbeam.{base.__name__}. To resume a run, give the class or --plugins FILE.py."
        )
    _check_class(found, base)
    chosen = {key: options.get(key, default) for key, default in found.options.items()}
    return type(found.__name__, (found,), {"options": chosen}) if chosen else found


def _check_class(plugin: type[Plugin], base: type[Plugin]) -> None:
    """Refuse a method that would never be called, or that could not take its arguments."""
    expected: dict[str, Callable[..., object]] = {"__init__": lambda self: None}
    expected |= {name: each for name, each in vars(base).items() if inspect.isfunction(each)}
    for name, method in inspect.getmembers(plugin, inspect.isfunction):
        if name in expected:
            arguments = list(inspect.signature(expected[name]).parameters)
            try:
                inspect.signature(method).bind(*arguments)
            except TypeError:
                raise InputError(
                    f"{plugin.__name__}.{name} must take ({', '.join(arguments)})."
                    + " Numbers go in its `options`." * (name == "__init__")
                ) from None
        elif not name.startswith("_"):
            inherited = [each for each in expected if getattr(plugin, each) is expected[each]]
            for meant in difflib.get_close_matches(name, inherited, n=1, cutoff=0.85):
                raise InputError(
                    f"{plugin.__name__}.{name} would never be called. Did you mean '{meant}'? "
                    "If it is a helper, begin its name with an underscore."
                )


@contextmanager
def errors_explained() -> Iterator[None]:
    """Turn an exception in a plug-in's file into an `InputError` that names the line.

    It surrounds whole runs, so an exception that passed through no plug-in's file is left as it is.
    """
    try:
        yield
    except FedbeamError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if not (own := [frame for frame in frames if frame.filename in _loaded_files]):
            raise
        raise InputError(
            f"{own[-1].filename}, line {own[-1].lineno}, in {own[-1].name}: "
            f"{type(error).__name__}: {error}"
        ) from None


_installed = functools.cache(importlib.metadata.entry_points)
