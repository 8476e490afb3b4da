"""A site: an edge that ends a run by fitting the shared model to its own UEs.

The fitting is an ordinary run, with the edge as its root, in a folder of its own. So it has
checkpoints, resumes after a crash, and ends with a `model.onnx` that the site's agents hold.
"""

import functools
import logging
import shutil
import time
from dataclasses import replace
from pathlib import Path

from fedbeam.bundle.export import write_model
from fedbeam.federation.round import History, Progress
from fedbeam.federation.server import Server
from fedbeam.files import (
    BUNDLE_FILE,
    MODEL_FILE,
    SETTINGS_FILE,
    SITES_FOLDER,
    make_private_folder,
    portable_name,
)
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.state import State
from fedbeam.locks import locked_folder
from fedbeam.run import checkpoint
from fedbeam.run.checkpoint import Checkpoint
from fedbeam.run.folder import RunFolder, Summary, read_summary
from fedbeam.run.planning import implied_settings
from fedbeam.run.root import run_root
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.config import load_settings
from fedbeam.settings.training import RoundSettings, StepSettings, UeSettings
from fedbeam.settings.tuning import CostSettings

logger = logging.getLogger(__name__)

_EARLIER_FOLDER = "earlier"
# What a fitting takes over from the shared run. All of the site's UEs train, and nothing is tuned.
_INHERITED = {"strategy", "local_steps", "eval_every", "plain_updates", "split_rule"}.union(
    *(group.model_fields for group in (UeSettings, RoundSettings, StepSettings, CostSettings))
)


class Site:
    """What the edge `server` keeps for itself, under `out`.

    Attributes:
        is_due: whether it has a shared model to fit, from this run or from before a restart.
        earlier_summary: that of its finished fitting, if it has been sent the same model again.
    """

    def __init__(self, server: Server, out: Path) -> None:
        self._server, self._out = server, out
        self.path = site_path(out, server.name)
        make_private_folder(self.path.parent)
        self.is_due = (self.path / BUNDLE_FILE).exists() and not read_summary(self.path)
        self.earlier_summary: Summary | None = None

    def receive(self, shared: ModelVersion) -> None:
        """Store the shared model, before the parent hears that it has arrived."""
        server, stored = self._server, self.path / BUNDLE_FILE
        bundle = server.model.bundle.starting_from(shared.parameters)
        # At a site that joins a finished run, the UEs have only just been sent the bundle.
        server.wait_for_clients(len(server.clients.connected), num_edges=0, or_at_least=0)
        self.is_due = not server.clients.stats().num_private
        if self.is_due and stored.exists() and stored.read_bytes() == bundle.to_bytes():
            self.earlier_summary = read_summary(self.path)  # The parent has resumed.
            return
        self._set_earlier_model_aside()
        with locked_folder(self.path) as lock:
            folder = RunFolder(self.path, lock)
            # The teams go on, and the strategy starts afresh.
            state: State = server.state() | {"strategy": {}, "unused_since": {}}
            history = History(ue_names=frozenset(server.clients.ue_names))
            first = Checkpoint(Progress(shared, shared.parameters, state, history), 0, "")
            checkpoint.save(folder.checkpoints, first, previous=first)
            if self.is_due:
                folder.lay_out(self._fitting_settings(), bundle)
            else:
                logger.info("%s keeps the shared model: its UEs have spent their ε.", server.name)
                write_model(folder.model, server.model.export(shared.parameters))
                server.finish(shared)

    def fit(self) -> Summary:
        """Carry out or resume the fitting, give the UEs the site's model, and return its scores."""
        server, stored = self._server, load_settings(RunSettings, self.path / SETTINGS_FILE, {})
        local = {key: getattr(server.settings, key) for key in ("validation", "patience_s")}
        server.become_root(RunSettings.of(stored, **local))
        logger.info("%s is fitting the shared model to its own UEs.", server.name)
        with locked_folder(self.path) as lock:
            folder = RunFolder(self.path, lock)
            summary = run_root(server, folder, "", review=functools.partial(self._review, folder))
            shared = ModelVersion.whole(server.model.bundle.first_parameters(stored.seed))
            summary["has_own_model"] = summary["parameters_sha256"] != shared.sha256.hex()
            folder.write_summary(summary)
        self.is_due = False
        return summary

    def _fitting_settings(self) -> RunSettings:
        server, spec = self._server, self._server.model.bundle.manifest.spec
        given = server.settings.given()
        inherited = {key: value for key, value in given.items() if key in _INHERITED}
        own = {"ues": max(1, server.clients.stats().num_ues)}
        return RunSettings.parse(implied_settings(spec) | inherited | own)

    def _review(self, folder: RunFolder, fitted: Progress) -> Progress:
        """Go back to the shared model unless the fitted one has gained on the validation rows."""
        server, history = self._server, fitted.history
        if has_gained(history.untrained, history.validation):
            return fitted
        logger.info("%s keeps the shared model: its own gains nothing in validation.", server.name)
        shared = server.model.bundle.first_parameters(server.settings.seed)
        kept = replace(
            fitted,
            version=ModelVersion.whole(shared),
            master_weights=shared,
            history=replace(history, validation=history.untrained),
        )
        last = Checkpoint(kept, folder.log.stat().st_size, "")
        checkpoint.save(folder.checkpoints, last, previous=last)
        return kept

    def _set_earlier_model_aside(self) -> None:
        if (self.path / MODEL_FILE).exists():
            make_private_folder(earlier := self._out / _EARLIER_FOLDER)
            moved = self.path.replace(earlier / f"{self.path.name}-{time.time_ns() // 10**6}")
            logger.info("The site's model of an earlier run is now in %s.", moved)
        elif self.path.exists():
            shutil.rmtree(self.path)


def site_path(out: Path, name: str) -> Path:
    return out / SITES_FOLDER / portable_name(name)


def has_gained(before: Metrics | None, after: Metrics | None) -> bool:
    """Return whether the mean gain or the top-1 share has risen.

    A site's validation rows are a few drives or areas, so either score alone often falls by chance.
    With no such rows nothing speaks against the fitting, which is nearly always the better model.
    """
    old, new = (metrics.means() if metrics else None for metrics in (before, after))
    if not (old and new):
        return True
    return any((new[score] or 0) > (old[score] or 0) for score in ("gain", "top1"))
