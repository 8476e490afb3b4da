"""Carries out a sweep's runs as Ray tasks. Nodes need none of the driver's files."""

import shutil
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from threadpoolctl import threadpool_limits

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import DivergedError, FedbeamError
from fedbeam.files import SETTINGS_FILE, pack_files, unpack_files
from fedbeam.quiet import only_warnings
from fedbeam.report.writing import add_report
from fedbeam.run.federation import Federation
from fedbeam.run.folder import Summary, claim_folder
from fedbeam.run.planning import prepare_bundle
from fedbeam.run.train import carry_out, plan
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation.ray_cluster import MAX_RETRIES, worker_slots

Ending = Summary | DivergedError


class RayWorkers:
    """Carries out runs on a Ray cluster. This process reads the data and compiles the model.

    A node trains, and sends the files back. If it is lost, Ray starts the run again on another.
    """

    def __init__(self, device: str | None) -> None:
        self._device = device
        self._going: dict[Any, tuple[str, TrainSettings]] = {}
        self._refused: deque[tuple[str, Exception]] = deque()

    @property
    def capacity(self) -> int:
        """One run more than the cluster holds, so that no node idles while data is being read."""
        return worker_slots(self._device)[0] + 1

    def start(self, name: str, settings: TrainSettings) -> None:
        try:
            with threadpool_limits(1):
                with only_warnings():
                    settings, federation = plan(settings)
                bundle = prepare_bundle(settings, federation.rows.shape)
            task = _train.options(**worker_slots(settings.device)[1])
        except (FedbeamError, OSError) as error:
            self._refused.append((name, error))
        else:
            self._going[task.remote(name, settings, federation, bundle)] = name, settings

    def next_ended(self) -> tuple[str, Summary | Exception]:
        if self._refused:
            return self._refused.popleft()
        (call,), _ = ray.wait(list(self._going))
        name, settings = self._going.pop(call)
        try:
            return name, _keep(settings, *ray.get(call))
        except RayTaskError as error:
            return name, error.cause if isinstance(error.cause, Exception) else error
        except RayError as error:
            return name, FedbeamError(f"Ray gave the run up ({type(error).__name__}).")


def _keep(settings: TrainSettings, ending: Ending, files: dict[str, bytes]) -> Ending:
    """Write the run folder that a node has sent. That of a diverged run has its log so far."""
    with only_warnings(), claim_folder(settings) as folder:
        unpack_files(files, folder.path)
        folder.write_settings(settings)
        if isinstance(ending, DivergedError):
            return ending
        folder.write_summary(summary := ending | {"out": str(folder.path)})
        add_report(folder, settings)
    return summary


def _train_on_node(
    name: str, settings: TrainSettings, federation: Federation, bundle: Bundle
) -> tuple[Ending, dict[str, bytes]]:
    with (
        threadpool_limits(1),
        tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch,
        claim_folder(TrainSettings.of(settings, out=Path(scratch, name))) as folder,
    ):
        try:
            ending: Ending = carry_out(settings, federation, bundle, folder)
        except DivergedError as error:
            ending = error
        for needed_only_to_resume in (folder.checkpoints, folder.ue_states):
            shutil.rmtree(needed_only_to_resume, ignore_errors=True)
        (folder.path / SETTINGS_FILE).unlink()  # Its paths mean something only to the driver.
        return ending, pack_files(folder.path.rglob("*"), folder.path)


_train: Any = ray.remote(max_retries=MAX_RETRIES)(_train_on_node)
