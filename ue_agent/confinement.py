"""Serves one run of a job in a child process, whose time and memory the kernel limits."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

from fedbeam import plugins
from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part
from fedbeam.errors import FedbeamError, InputError, is_transient
from fedbeam.federation.client import ClientSession
from fedbeam.federation.messages import Share, TrainRequest, Update
from fedbeam.jobs.calls import Call
from fedbeam.learning.codecs import NotFiniteError
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.privacy.masks import RefusedError
from fedbeam.run.confinement import limited
from fedbeam.run.processes import Children, Tell, serve_parent
from fedbeam.settings.commands import AgentSettings
from fedbeam.wire.grpc_client import take_part
from ue_agent.agent import introduce
from ue_agent.job_client import JobClient

logger = logging.getLogger(__name__)

_SUPERVISE_EVERY_S = 0.05


def require_confinement() -> None:
    """Refuse to serve jobs where nothing would limit their time. Warn if their memory is free."""
    if sys.platform == "win32":
        raise FedbeamError(
            "This server runs jobs, and on Windows an agent cannot limit a job's time and memory. "
            "Run this agent under WSL 2 or on Linux, or use a server without --jobs."
        )
    if sys.platform != "linux":
        logger.warning("Only Linux can hold a job to --max-memory-mb, so here it has no effect.")


def serve_confined(
    name: str, rows: Dataset, call: Call, settings: AgentSettings, supervise: Callable[[], None]
) -> None:
    """Return when the run is over. If `supervise` raises meanwhile, the child is killed."""
    if sys.platform == "win32":
        raise NotImplementedError
    with Children() as children, ThreadPoolExecutor(1) as waiter:
        children.spawn(call.job, "ue_agent.confinement")
        try:
            children.instruct(call.job, name=name, rows=rows, call=call, settings=settings)
            ending = waiter.submit(children.next_event)
            while not wait([ending], _SUPERVISE_EVERY_S).done:
                supervise()
        finally:
            status = children.dismiss(call.job)
    if status == -signal.SIGPROF:
        raise FedbeamError(
            f"The model took over the UE's --max-order-s of {settings.max_order_s:g}."
        )
    if (event := ending.result()).kind != "done":
        raise event.value


def _serve_as_child(_: Tell, name: str, rows: Dataset, call: Call, settings: AgentSettings) -> None:
    plugins.load(settings.plugins)
    dialler, rules = introduce(settings)[1:]
    client = _ConfinedClient(name, rows, call, settings, rules)
    take_part(dialler, ClientSession(client, call.ticket))


class _ConfinedClient(JobClient):
    """A UE that loads and runs its model under the limits."""

    def set_up(
        self, bundle: bytes, settings_json: str, split_rule: int, num_updates: int = 0
    ) -> Model:
        with _limited(self.settings):
            return super().set_up(bundle, settings_json, split_rule, num_updates)

    def train(self, version: ModelVersion, request: TrainRequest) -> Update | Share:
        with _limited(self.settings):
            return super().train(version, request)

    def evaluate(self, version: ModelVersion, part: Part) -> Metrics:
        with _limited(self.settings):
            return super().evaluate(version, part)

    def finish(self, version: ModelVersion) -> None:
        with _limited(self.settings):
            super().finish(version)


@contextmanager
def _limited(settings: AgentSettings) -> Iterator[None]:
    try:
        with limited(settings.max_order_s, settings.max_memory_mb):
            yield
    except Exception as error:  # onnxruntime's errors share no narrower base.
        if is_transient(error) or isinstance(error, InputError | RefusedError | NotFiniteError):
            raise
        # onnxruntime has no type for a lack of memory, so the limit is stated with every failure.
        limit = f"With the UE's --max-memory-mb of {settings.max_memory_mb}"
        raise FedbeamError(f"{limit}, the model failed: {str(error) or repr(error)}") from None


if __name__ == "__main__":
    serve_parent(_serve_as_child)
