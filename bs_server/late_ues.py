"""Hands the model of a finished run to the UEs that have missed its end.

They get `model.onnx` in answer to their hello. Nothing is loaded or computed on their rows, so they
need no team, and spend no privacy. A new site gets what it needs to fit the model to its own UEs.
"""

import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from fedbeam import plugins
from fedbeam.bundle.bundle import Bundle
from fedbeam.data.fit import check_fit
from fedbeam.errors import FedbeamError, InputError
from fedbeam.federation.clients import send_stop
from fedbeam.federation.collect import POLL_S, some_of
from fedbeam.federation.messages import FinishRequest
from fedbeam.federation.setup import SITE, Setup
from fedbeam.files import BUNDLE_FILE, MODEL_FILE
from fedbeam.learning.downlink import HeldVersion
from fedbeam.learning.strategies import strategy_class
from fedbeam.run import checkpoint
from fedbeam.run.folder import CHECKPOINTS, Summary
from fedbeam.settings.commands import RunSettings
from fedbeam.tasks.choose import data_for
from fedbeam.wire.limits import REJOIN_S
from fedbeam.wire.serialization import check_greeting, encode_request, read_shape, shape_message
from fedbeam.wire.transport import Event, Transport
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)

_PATIENCE_S = 60.0


class SiteStart(NamedTuple):
    """What a site is sent by a run that ends as soon as it has joined: the setup, and the end."""

    setup: Setup
    finish: bytes


def hand_out_run(transport: Transport, run: Path, summary: Summary, settings: RunSettings) -> None:
    """Hand out the model in a finished run's folder, above all to the UEs that its test missed."""
    try:
        model = _stored_model(run, summary)
    except (OSError, FedbeamError) as error:
        logger.warning("No UE can be given the model of %s: %s", run, error)
        return
    try:
        for_sites = None if "has_own_model" in summary else _start_for_sites(run, settings)
    except (OSError, FedbeamError) as error:
        logger.warning(
            "A new site gets the model of %s as it is, and cannot fit it: %s", run, error
        )
        for_sites = None
    missing = summary.get("missing_ues", ())
    hand_out(transport, model, missing, settings.patience_s, for_sites=for_sites)


def _start_for_sites(run: Path, settings: RunSettings) -> SiteStart | None:
    """Under ε no site fits the model, so a new one needs only what its UEs do."""
    if settings.epsilon or (last := checkpoint.load_latest(run / CHECKPOINTS)) is None:
        return None
    plugins.load(settings.plugins)
    bundle = Bundle.from_bytes((run / BUNDLE_FILE).read_bytes()).for_agents()
    delta, _ = last.progress.version.delta_from(HeldVersion())
    setup = Setup(bundle.to_bytes(), settings, strategy_class(settings))
    return SiteStart(setup, encode_request(1, FinishRequest(), delta))


def hand_out(
    transport: Transport,
    model: pb.TrainedModel,
    missing: Collection[str],
    patience_s: float | None,
    clock: Callable[[], float] = time.monotonic,
    for_sites: SiteStart | None = None,
) -> set[str]:
    """Give the model to all who dial, and return the names of the UEs that now hold it.

    It waits until every agent that is up has dialled, and then for the `missing` UEs and for
    transfers under way, but no longer than `patience_s` in all.
    """
    started_at, patience_s = clock(), patience_s or _PATIENCE_S
    handover = _Handover(transport, model, for_sites)
    logger.info(
        "Handing the model to the UEs that dial in the next %.0f s%s.",
        *(
            (patience_s, f", until {some_of(missing)} have it")
            if missing
            else (min(patience_s, REJOIN_S), "")
        ),
    )
    while (waited_s := clock() - started_at) < patience_s and (
        waited_s < REJOIN_S or handover.under_way or not handover.served.issuperset(missing)
    ):
        for event in transport.receive(POLL_S):
            handover.handle(event)
    if still_missing := set(missing) - handover.served:
        logger.warning("%s did not come for the model.", some_of(still_missing))
    return handover.served


def _stored_model(run: Path, summary: Summary) -> pb.TrainedModel:
    bundle = Bundle.from_bytes((run / BUNDLE_FILE).read_bytes())
    return pb.TrainedModel(
        onnx=(run / MODEL_FILE).read_bytes(),
        parameters_sha256=summary["parameters_sha256"],
        shape=shape_message(data_for(bundle.manifest.spec, beam_names=bundle.beam_names)),
    )


class _Handover:
    """Answers each hello with the model.

    Attributes:
        under_way: the hello of each client that has been sent the model, by link.
        served: the UEs that have confirmed it, here or at an edge.
    """

    def __init__(
        self, transport: Transport, model: pb.TrainedModel, for_sites: SiteStart | None
    ) -> None:
        self._for_sites = for_sites
        self._transport, self._shape = transport, read_shape(model.shape)
        self._message = pb.JoinResponse(model=model).SerializeToString()
        self.under_way: dict[int, pb.Hello] = {}
        self.served: set[str] = set()

    def handle(self, event: Event) -> None:
        if event.message is None:
            self.under_way.pop(event.link, None)
            return
        try:
            message = pb.JoinRequest.FromString(event.message)
            if hello := self.under_way.get(event.link):
                self._note_reply(event.link, hello, message)
            elif message.HasField("hello"):
                self._greet(event, message.hello)
            else:
                self._transport.send([(event.link, None)])
        except (DecodeError, InputError) as error:
            logger.warning("Refused a client: %s", error)
            send_stop(self._transport, event.link, str(error), is_refusal=True)

    def _greet(self, event: Event, hello: pb.Hello) -> None:
        check_greeting(hello, event.identity)
        if not hello.is_edge:
            check_fit(read_shape(hello.shape), self._shape, hello.name, "this run")
        answer = self._message
        if self._for_sites and hello.is_edge and SITE in hello.capabilities:
            answer = self._for_sites.setup.message_for(hello)
        self.under_way[event.link] = hello
        self._transport.send([(event.link, answer)])

    def _note_reply(self, link: int, hello: pb.Hello, message: pb.JoinRequest) -> None:
        if message.HasField("ready") and self._for_sites:
            self._transport.send([(link, self._for_sites.finish)])
        elif message.HasField("done"):
            self.served.update(message.edge_status.new_ues if hello.is_edge else [hello.name])
            logger.info("%s has the model.", hello.name)
            del self.under_way[link]
            self._transport.send([(link, None)])
