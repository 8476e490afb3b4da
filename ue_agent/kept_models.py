"""The models in an agent's --out, and which of them are deployed.

jobs/ID/TICKET.trained       the model that came at the end of a run, until it is released
jobs/ID/run-N/model.onnx     a released model; the last few are kept
jobs/ID/model.onnx           the job's deployed model
submitters/NAME/model.onnx   that operator's deployed model
submitters/NAME/models.json  which of that operator's models are kept
model.onnx, model.json       links to the first submitter's deployed model and its metadata

Each deployed file is replaced in one step, and only once its successor is whole on disk.
"""

import logging
import math
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from google.protobuf.message import DecodeError
from pydantic import BaseModel, ConfigDict

from fedbeam.bundle.export import write_model
from fedbeam.errors import TransientError
from fedbeam.files import MODEL_FILE, write_whole
from fedbeam.jobs.releases import ModelId, Release, Releases, check_file_names
from fedbeam.wire.limits import LONGEST_WAIT_S

logger = logging.getLogger(__name__)


def job_folder(out: Path, job: str) -> Path:
    return out / "jobs" / job


def keep_trained(folder: Path, ticket: str, onnx: bytes) -> None:
    """Store a run's model in its job's folder, and delete any job's that was never released.

    If one of those is released after all, the agent asks its server for it.
    """
    for earlier in folder.parent.glob("*/*.trained"):
        earlier.unlink(missing_ok=True)
    write_whole(folder / f"{ticket}.trained", onnx)


class _Record(BaseModel):
    """`models.json`.

    Attributes:
        kept: one submitter's models, in the order in which they were last deployed.
        is_copied: whether the agent's own `model.onnx` is a copy of this submitter's, because the
            file system has no links.
    """

    model_config = ConfigDict(defer_build=True)

    format_version: Literal[1] = 1
    kept: list[ModelId] = []
    is_copied: bool = False


class KeptModels:
    """Deploys the models that the server has released, and keeps `num_kept` of each submitter's.

    Attributes:
        releases: this UE's, as last heard.
        deployed, digest: the models that are deployed, and the last releases that all were.
        wanted: the released models that it lacks.
    """

    def __init__(self, out: Path, num_kept: int) -> None:
        self._out, self._num_kept, self._lock = out, num_kept, threading.RLock()
        self.releases = Releases()
        self.deployed, self.digest = frozenset[ModelId](), self.releases.digest
        self.wanted = frozenset[ModelId]()
        self._received: dict[ModelId, bytes] = {}
        self._retry_at = math.inf
        for name in ("jobs", "submitters"):  # A kill may have left these behind.
            for partial in (out / name).rglob(".*.partial"):
                partial.unlink(missing_ok=True)

    def follow(self, releases: Releases) -> None:
        with self._lock:
            self.releases = releases
            self._deploy_all()

    def receive(self, model: ModelId, onnx: bytes) -> None:
        with self._lock:
            if model in self.wanted:
                logger.info("Received the model of %s.", model)
                self._received[model] = onnx
                self._deploy_all()

    def retry(self) -> None:
        """Try again, if it is time, what has failed for a cause such as a full disk."""
        if time.monotonic() > self._retry_at:
            self.follow(self.releases)

    def _deploy_all(self) -> None:
        self._retry_at, models = math.inf, {each.model for each in self.releases}
        self._received = {m: onnx for m, onnx in self._received.items() if m in models}
        try:
            self.wanted = frozenset(each.model for each in self.releases if not self._is_here(each))
            for submitter in {each.submitter for each in self.releases}:
                self._deploy([each for each in self.releases if each.submitter == submitter])
        except (TransientError, OSError, DecodeError) as error:
            logger.warning("A model cannot be deployed yet: %s", error)
            self._retry_at = time.monotonic() + LONGEST_WAIT_S
            return
        awaited = {model.job for model in self.wanted}
        earlier = {model for model in self.deployed if model.job in awaited}
        for model in sorted(models - self.wanted - self.deployed):
            logger.info("Deployed the model of %s.", model)
        self.deployed = frozenset((models - self.wanted) | earlier)
        self.digest = self.digest if self.wanted else self.releases.digest

    def _deploy(self, releases: list[Release]) -> None:
        """Deploy those of one submitter's releases that are here. The first is its model."""
        if not (here := [each for each in releases if each.model not in self.wanted]):
            return
        folder, models = self._out / "submitters" / here[0].submitter, [r.model for r in here]
        record = _read_record(folder)
        record.kept = [model for model in record.kept if model not in models] + models[::-1]
        _write_record(folder, record)  # This comes first, so that no model is ever off the record.
        for release in here:
            onnx = self._store(release)
            _write_model(job_folder(self._out, release.model.job), onnx)
            if release == releases[0]:
                _write_model(folder, onnx)
                self._offer_as_own(folder, onnx, record)
        self._delete_oldest(record, max(self._num_kept, len(releases)))
        _write_record(folder, record)

    def _is_here(self, release: Release) -> bool:
        paths = self._trained(release), self._run_folder(release.model) / MODEL_FILE
        return release.model in self._received or any(path.is_file() for path in paths)

    def _store(self, release: Release) -> bytes:
        """Put a model into the folder of its run, if it is new, and return it."""
        folder, trained = self._run_folder(release.model), self._trained(release)
        onnx = trained.read_bytes() if trained.is_file() else self._received.get(release.model)
        if onnx is None:
            return (folder / MODEL_FILE).read_bytes()
        _write_model(folder, onnx)
        trained.unlink(missing_ok=True)
        self._received.pop(release.model, None)
        return onnx

    def _offer_as_own(self, folder: Path, onnx: bytes, record: _Record) -> None:
        """Make a submitter's model the agent's own `model.onnx`, if that name is free."""
        own = self._out / MODEL_FILE
        try:
            own.symlink_to(folder.relative_to(self._out) / MODEL_FILE)
        except FileExistsError:
            record.is_copied &= not own.is_symlink()
        except OSError:  # The file system has no links.
            record.is_copied |= not own.exists()
            _write_record(folder, record)
        else:
            (metadata := own.with_suffix(".json")).unlink(missing_ok=True)
            metadata.symlink_to(own.readlink().with_suffix(".json"))
        if record.is_copied:
            _write_model(self._out, onnx)
        elif not own.is_symlink():
            logger.warning("The job's model is %s, and not %s.", folder / MODEL_FILE, own)

    def _delete_oldest(self, record: _Record, num_kept: int) -> None:
        """A job's folder goes with its last model, unless the job has a release."""
        old, record.kept = record.kept[:-num_kept], record.kept[-num_kept:]
        in_use = {model.job for model in (*record.kept, *(each.model for each in self.releases))}
        for model in old:
            folder = self._run_folder(model)
            shutil.rmtree(folder if model.job in in_use else folder.parent, ignore_errors=True)

    def _run_folder(self, model: ModelId) -> Path:
        return job_folder(self._out, model.job) / f"run-{model.run}"

    def _trained(self, release: Release) -> Path:
        return job_folder(self._out, release.model.job) / f"{release.ticket}.trained"


def _read_record(folder: Path) -> _Record:
    """A damaged record is begun anew, and the models that it listed are left alone."""
    with suppress(FileNotFoundError, ValueError):
        record = _Record.model_validate_json((folder / "models.json").read_bytes())
        for model in record.kept:
            check_file_names(model.job, "")
        return record
    return _Record()


def _write_record(folder: Path, record: _Record) -> None:
    if record != _read_record(folder):
        write_whole(folder / "models.json", record.model_dump_json().encode())


def _write_model(folder: Path, onnx: bytes) -> None:
    """Leave a file alone if it is right, since an app may reload it at each change."""
    with suppress(FileNotFoundError):
        if (folder / MODEL_FILE).read_bytes() == onnx:
            return
    write_model(folder / MODEL_FILE, onnx)
