"""`fedbeam.train` and its result: training from Python, with arrays and torch modules."""

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from fedbeam import plugins
from fedbeam.bundle.export import stored_tensors
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.store import write_given
from fedbeam.errors import InputError, require_extra, require_path
from fedbeam.files import MODEL_FILE, SETTINGS_FILE, SUMMARY_FILE
from fedbeam.run.bundles import read_bundle
from fedbeam.run.folder import given_or_fresh, read_rounds, with_stored_settings
from fedbeam.run.planning import CompileModule
from fedbeam.run.root import OnRound
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import load_settings, read_toml
from fedbeam.settings.data import ReadSettings
from fedbeam.settings.task import CUSTOM
from fedbeam.settings.training import PLUGIN_KEYS
from fedbeam.settings.tuning import TunerName

if TYPE_CHECKING:
    from fedbeam.models.objectives import Loss
    from fedbeam.models.user_modules.compiler import Source, StateDict

PathLike = str | os.PathLike[str]
Rows = PathLike | ArrayLike | Mapping[str, ArrayLike]
_TAKE_ARRAYS = ("data", "test", "validation", "codebook")
_TAKE_CODE = {"model": "a name or a torch.nn.Module", "loss": "FILE.py:FUNCTION or a function"}
# threadpoolctl and torch set these for themselves when they are first used.
_LIBRARIES_VARIABLES = ("KMP_DUPLICATE_LIB_OK", "TORCHINDUCTOR_CACHE_DIR")


class TrainResult:
    """A finished run: what `fedbeam.train` returns, or any run folder, opened later.

    Attributes:
        summary: the content of `summary.json` in the run's `folder`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        summary = require_path(self.folder / SUMMARY_FILE)
        self.summary: dict[str, Any] = json.loads(summary.read_bytes())

    def __repr__(self) -> str:
        return f"TrainResult(folder={self.folder!r})"

    def __fspath__(self) -> str:
        """Let a result stand for its folder, as in `init=result`."""
        return str(self.folder)

    @property
    def test(self) -> dict[str, float]:
        """The model's scores on the test rows: `top1`, `top3` and, for beams, `gain`, `loss_db`."""
        return dict(self.summary["test"])

    @property
    def baselines(self) -> dict[str, dict[str, float]]:
        """The same scores of other methods on the same rows, by method."""
        return dict(self.summary["baselines"])

    @functools.cached_property
    def rounds(self) -> list[dict[str, Any]]:
        """The lines of `rounds.jsonl`."""
        return read_rounds(self.folder)

    @functools.cached_property
    def predictor(self) -> BeamPredictor:
        return BeamPredictor(self.folder)

    def state_dict(self) -> "StateDict":
        """Return the trained values, for `load_state_dict` of the module that was trained."""
        require_extra("server", "A state_dict")
        from fedbeam.models.user_modules.compiler import state_dict

        return state_dict(read_bundle(self.folder), stored_tensors(self.folder / MODEL_FILE))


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
    arguments: dict[str, Any] = locals() | more
    given = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in arguments.items()
        if value is not None and key not in ("more", "config", "on_round")
    }
    held = {key: given[key] for key in ("model", "loss") if not isinstance(given.get(key, ""), str)}
    for key, value in held.items():
        if not callable(value):
            raise InputError(f"{key} should be {_TAKE_CODE[key]}, got {value!r:.80}.")
        if "bundle" in given:
            raise InputError(f"Give a torch {key} or a bundle, not both.")
        given[key] = CUSTOM
    given |= _registered_classes(given)
    for column in ("position", "group", "ue"):
        if not isinstance(given.get(f"{column}_from", ""), str):
            raise InputError(
                f"{column}_from takes a name or a path. Give an array with the data, "
                f"as in {{'h': channels, '{column}': array}}."
            )
    arrays = {
        key: given.pop(key) for key in _TAKE_ARRAYS if not isinstance(given.get(key, ""), str)
    }
    settings = load_settings(TrainSettings, Path(config) if config else None, given)
    with (
        _restoring_process(settings),
        given_or_fresh(settings.out) as path,
        _as_files(arrays, folder := path.absolute(), settings) as files,
    ):
        from fedbeam.run import train as job

        module = _compiler(settings, held) if held else None
        job.train(
            TrainSettings.of(settings, out=folder, **files), on_round or job.ignore_round, module
        )
    return TrainResult(folder)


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
    arrays: Mapping[str, object], folder: Path, settings: ReadSettings
) -> Iterator[dict[str, Path]]:
    """Write the caller's arrays into the run folder, so that the run can resume, and yield paths.

    On leaving, delete the files that `run.toml` does not name, as after a refused setting.
    """
    paths: dict[str, Path] = {}
    try:
        for key, value in arrays.items():
            paths[key] = write_given(key, value, folder, settings)
        yield paths
    finally:
        stored = read_toml(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).is_file() else {}
        referred_to = {Path(str(value)).name for value in stored.values()}
        for path in paths.values():
            with suppress(OSError):
                if path.name not in referred_to:
                    path.unlink()
                    path.parent.rmdir()
