"""The commands from Python, with arrays and torch modules: `train`, `evaluate`, `sweep`, `load`."""

import functools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from numpy.typing import ArrayLike

from fedbeam import plugins
from fedbeam.data.store import write_given
from fedbeam.errors import InputError, require_extra, require_path
from fedbeam.files import ROUNDS_FILE, SETTINGS_FILE, SUMMARY_FILE
from fedbeam.report.words import as_text
from fedbeam.run.folder import given_or_fresh, with_stored_settings
from fedbeam.run.planning import CompileModule
from fedbeam.run.results import Evaluation, SweepResult, TrainResult
from fedbeam.run.root import OnRound, ignore_round
from fedbeam.run.sweep.folder import SWEEP_FILE
from fedbeam.run.sweep.grid import DEFAULT
from fedbeam.run.sweep.runs import OnProgress
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import load_settings, read_toml
from fedbeam.settings.data import ReadSettings
from fedbeam.settings.results import EvaluateSettings
from fedbeam.settings.sweep import SweepSettings
from fedbeam.settings.task import CUSTOM
from fedbeam.settings.training import PLUGIN_KEYS
from fedbeam.settings.tuning import TunerName

if TYPE_CHECKING:
    from fedbeam.models.objectives import Loss
    from fedbeam.models.user_modules.compiler import Source

S = TypeVar("S", bound=ReadSettings)
PathLike = str | os.PathLike[str]
Rows = PathLike | ArrayLike | Mapping[str, ArrayLike]
_TAKE_ARRAYS = ("data", "test", "validation", "reference", "codebook")
_TAKE_CODE = {"model": "a name or a torch.nn.Module", "loss": "FILE.py:FUNCTION or a function"}
_TO_COME = "."
"""Stands for a required path that is made only after the settings have been checked."""
# threadpoolctl and torch set these for themselves when they are first used.
_LIBRARIES_VARIABLES = ("KMP_DUPLICATE_LIB_OK", "TORCHINDUCTOR_CACHE_DIR")


def train(
    data: Rows | None = None,
    *,
    out: PathLike | None = None,
    model: "PathLike | Source | None" = None,
    loss: "PathLike | Loss | None" = None,
    init: PathLike | None = None,
    test: Rows | None = None,
    array: int | str | None = None,
    power_unit: Literal["linear", "db"] | None = None,
    beams: int | str | None = None,
    probes: int | None = None,
    snr_db: float | None = None,
    strategy: str | type[plugins.Plugin] | None = None,
    ues: int | None = None,
    edges: int | None = None,
    participants: int | None = None,
    local_steps: int | None = None,
    rounds: int | None = None,
    target: str | None = None,
    bits: int | None = None,
    epsilon: float | None = None,
    seed: int | None = None,
    tuner: TunerName | None = None,
    prefer: Sequence[float] | None = None,
    in_process: bool | None = None,
    resume: bool | None = None,
    config: PathLike | None = None,
    on_round: OnRound | None = None,
    **more: object,
) -> TrainResult:
    """Train, evaluate and export, as `fedbeam train` does. None leaves a setting to its default.

    Args:
        data: a path; complex channels [rows, antennas] or beam powers [rows, beams]; a pandas or
            polars DataFrame; or a dict of a table's columns, or of arrays by the names of an .npz
            file, such as `h`, `position` and `group`.
        model: a name, "FILE.py:FUNCTION", a `torch.nn.Module`, or a function that builds one from
            the shape of a row and the number of classes.
        loss: "FILE.py:FUNCTION", or a function from the model's outputs and a batch to a tensor.
        strategy: a name, "FILE.py:NAME" or a subclass of `Strategy`. So too `codec`, and each of
            `transforms`.
        config: a TOML file of settings, which the arguments override.
        on_round: is given each round's line of `rounds.jsonl`, and the number of rounds at most.
        more: any other flag of the command, with _ for -.

    Raises:
        InputError: a setting, the data or the model is wrong.
        FedbeamError: training has failed.
    """
    given = _given(locals() | more)
    held = {key: given[key] for key in ("model", "loss") if not isinstance(given.get(key, ""), str)}
    for key, value in held.items():
        if not callable(value):
            raise InputError(f"{key} should be {_TAKE_CODE[key]}, got {value!r:.80}.")
        if "bundle" in given:
            raise InputError(f"Give a torch {key} or a bundle, not both.")
        given[key] = CUSTOM
    given |= _registered_classes(given)
    settings, arrays = _settings_and_arrays(TrainSettings, config, given)
    with (
        _restoring_process(settings),
        given_or_fresh(settings.out) as path,
        _as_files(arrays, (folder := path.absolute()) / SETTINGS_FILE, settings) as files,
    ):
        from fedbeam.run import train as job

        module = _compiler(settings, held) if held else None
        job.train(TrainSettings.of(settings, out=folder, **files), on_round or ignore_round, module)
    return TrainResult(folder)


def evaluate(
    model: PathLike,
    data: Rows,
    *,
    rows: Literal["unseen", "test", "all"] | None = None,
    reference: Rows | None = None,
    snr_db: float | None = None,
    central: bool | None = None,
    config: PathLike | None = None,
    **more: object,
) -> Evaluation:
    """Score a model beside the baselines, as `fedbeam evaluate` does.

    Args:
        model: a model.onnx, a run folder or a `TrainResult`.
        data, reference: a path or rows in memory, as for `train`.
        more: any other flag of the command, with _ for -.
    """
    given = _given(locals() | more)
    if not isinstance(given.get("model"), str):
        raise InputError(f"model should be a path or the result of a run, got {model!r:.80}.")
    rows_given = {} if isinstance(given.get("data", ""), str) else {"data": given["data"]}
    settings, arrays = _settings_and_arrays(
        EvaluateSettings, config, given | dict.fromkeys(rows_given, _TO_COME)
    )
    from fedbeam.evaluation import evaluate as job

    with tempfile.TemporaryDirectory() as folder:
        arrays |= rows_given
        files = {key: write_given(key, arrays[key], Path(folder), settings) for key in arrays}
        return Evaluation(job.evaluate(EvaluateSettings.of(settings, **files)))


def sweep(
    data: Rows | None = None,
    *,
    vary: Mapping[str, Iterable[object]] | Sequence[str] | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    baseline: str | None = None,
    cross_sites: bool | None = None,
    out: PathLike | None = None,
    resume: bool | None = None,
    config: PathLike | None = None,
    on_run: OnProgress | None = None,
    **more: object,
) -> SweepResult:
    """Simulate a grid of settings, folds and seeds, as `fedbeam sweep` does.

    Args:
        data: a path or rows in memory, as for `train`.
        vary: the values of each setting, as in {"bits": [2, 4, None]}, where None is the default.
        out: the sweep's folder. Default: a new one under runs/.
        on_run: is given the number of runs that have ended, the number of all, and the outcome of
            the latest, which is None in the first call.
        more: any other flag of the command, with _ for -.
    """
    given = _given(locals() | more)
    for extra in ("server", "tables"):
        require_extra(extra, "A sweep")
    has_out = out or (config and "out" in read_toml(Path(config)))
    if resume and not has_out:
        raise InputError("resume needs out, the folder of the sweep.")
    for key, value in given.items():
        if isinstance(vary, Mapping) and key == "vary":
            given[key] = [f"{name}={_listed(name, values)}" for name, values in vary.items()]
        elif key not in _TAKE_ARRAYS:
            _refuse_code(key, value)
    given |= {} if has_out else {"out": _TO_COME}
    settings, arrays = _settings_and_arrays(SweepSettings, config, given)
    from fedbeam.run.sweep import sweep as job

    with (
        given_or_fresh(settings.out if has_out else None) as path,
        _as_files(arrays, (folder := path.absolute()) / SWEEP_FILE, settings) as files,
    ):
        job.sweep(SweepSettings.of(settings, out=folder, **files), on_run or (lambda *_: None))
    return SweepResult(folder)


def load(folder: PathLike) -> TrainResult | SweepResult:
    """Open the folder of a finished run or sweep."""
    path = require_path(Path(folder))
    if (path / SWEEP_FILE).is_file():
        return SweepResult(path)
    if (path / SUMMARY_FILE).is_file() and (path / ROUNDS_FILE).is_file():
        return TrainResult(path)
    if (path / SETTINGS_FILE).is_file():
        raise InputError(f"The run in {path} has not ended. To finish it, resume it.")
    raise InputError(f"{path} is the folder of neither a run nor a sweep.")


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings among a call's arguments, with paths as text."""
    return {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in arguments.items()
        if value is not None and key not in ("more", "config", "on_round", "on_run")
    }


def _settings_and_arrays(
    kind: type[S], config: PathLike | None, given: dict[str, Any]
) -> tuple[S, dict[str, Any]]:
    """Check the settings, and return them beside the rows that were given in place of a path."""
    for column in ("position", "group", "ue", "site"):
        if not isinstance(given.get(f"{column}_from", ""), str):
            raise InputError(
                f"{column}_from takes a name or a path. Give an array with the data, "
                f"as in {{'h': channels, '{column}': array}}."
            )
    arrays = {key: given[key] for key in _TAKE_ARRAYS if not isinstance(given.get(key, ""), str)}
    named = {key: value for key, value in given.items() if key not in arrays}
    return load_settings(kind, Path(config) if config else None, named), arrays


def _listed(key: str, values: Iterable[object]) -> str:
    """Return the values of a varied setting as `--vary` takes them."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"vary should hold a list of values for '{key}', got {values!r:.80}.")
    texts = []
    for value in values:
        _refuse_code(key, value)
        plain = os.fspath(value) if isinstance(value, os.PathLike) else value
        plain = list(plain) if isinstance(plain, tuple) else plain
        texts.append(DEFAULT if value is None else as_text(plain))
    return "".join(f"{text};" for text in texts)


def _refuse_code(key: str, value: object) -> None:
    if any(map(callable, value if isinstance(value, list | tuple) else [value])):
        raise InputError(
            f"A sweep's runs have processes of their own, which cannot be given a class, a module "
            f"or a function. Put the {key} in a file, and give 'FILE.py:NAME'."
        )


def _registered_classes(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that name the plug-ins which were given as classes.

    A class from a notebook cannot be sent to another process, so its run is simulated in this one.
    """
    named: dict[str, Any] = {}
    for key in given.keys() & PLUGIN_KEYS:
        is_list = isinstance(given[key], list | tuple)
        references = given[key] if is_list else [given[key]]
        if not all(isinstance(each, str) for each in references):
            names = [
                each if isinstance(each, str) else plugins.register(each) for each in references
            ]
            named |= {key: names if is_list else names[0], "in_process": True}
    if named and given.get("in_process") is False:
        raise InputError("A plug-in that is given as a class needs in_process. Give FILE.py:NAME.")
    return named


def _compiler(settings: TrainSettings, held: Mapping[str, Any]) -> CompileModule:
    """Return a function that compiles the caller's module or loss, which no child could import."""
    require_extra("server", "Compiling a model")
    from fedbeam.models.user_modules.compiler import compile_user_code

    code = {"model": settings.own_model, "loss": settings.own_loss, **held}
    return functools.partial(compile_user_code, **code)


@contextmanager
def _restoring_process(settings: TrainSettings) -> Iterator[None]:
    """Undo, on leaving, what training does to the caller's environment and to its torch."""
    with ExitStack() as stack:
        for name in set(_LIBRARIES_VARIABLES).difference(os.environ):
            stack.callback(os.environ.pop, name, None)
        if with_stored_settings(settings).device:
            require_extra("server", "--device")
            from fedbeam.models.batched import restoring_torch_settings

            stack.enter_context(restoring_torch_settings())
        yield


@contextmanager
def _as_files(
    arrays: Mapping[str, object], settings_file: Path, settings: ReadSettings
) -> Iterator[dict[str, Path]]:
    """Write the caller's arrays beside `settings_file`, for resuming, and yield their paths.

    On leaving, delete the files that `settings_file` does not name, as after a refused setting.
    """
    paths: dict[str, Path] = {}
    try:
        for key, value in arrays.items():
            paths[key] = write_given(key, value, settings_file.parent, settings)
        yield paths
    finally:
        stored = read_toml(settings_file) if settings_file.is_file() else {}
        referred_to = {Path(str(value)).name for value in stored.values()}
        for path in paths.values():
            with suppress(OSError):
                if path.name not in referred_to:
                    path.unlink()
                    path.parent.rmdir()
