"""A client's side of the protocol, with no socket: a session turns messages into replies."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import numpy as np

from fedbeam import plugins
from fedbeam.bundle.verify import check_bundle
from fedbeam.data.array_shape import check_array
from fedbeam.data.dataset import Dataset, DataShape
from fedbeam.data.split import Part, rows_of, rows_under_rule
from fedbeam.errors import FedbeamError, InputError, StoppedError
from fedbeam.federation.member import TeamMember
from fedbeam.federation.messages import (
    ClientStats,
    Done,
    EdgeStatus,
    EvaluateRequest,
    FinishRequest,
    Reply,
    Request,
    SaveRequest,
    Share,
    TeamRequest,
    TrainRequest,
    Update,
)
from fedbeam.federation.setup import capabilities, run_key
from fedbeam.learning.data_check import DataCheck
from fedbeam.learning.downlink import Delta, ModelVersion
from fedbeam.learning.local_training import LocalTrainer
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.learning.transforms import Turn
from fedbeam.ndarrays import FloatArray
from fedbeam.privacy.ledger import Ledger
from fedbeam.privacy.masks import Card
from fedbeam.privacy.rules import Rules
from fedbeam.settings.config import read_json_settings
from fedbeam.settings.training import UeSettings, strictest
from fedbeam.tasks.choose import data_for
from fedbeam.wire import serialization
from fedbeam.wire.serialization import Received, hello_message
from fedbeam.wire.v1 import federation_pb2 as pb


class ServesJobsError(FedbeamError):
    """The server has no single run to join: it calls its clients to jobs."""


class Client(Protocol):
    """What stands behind a link: one UE, or an edge with its UEs."""

    name: str
    is_edge: bool
    is_site: bool
    shape: DataShape

    def set_up(
        self, bundle: bytes, settings_json: str, split_rule: int, num_updates: int = 0
    ) -> Model:
        """Get ready for a run that plans so many updates of each UE, before any request."""

    def train(self, version: ModelVersion, request: TrainRequest) -> Update | Share | Done: ...

    def evaluate(self, version: ModelVersion, part: Part) -> Metrics: ...

    def save(self) -> None: ...

    def restore(self, edge_state: bytes) -> None:
        """Take up what the parent has kept for an edge, if it has sent anything."""

    def finish(self, version: ModelVersion) -> None: ...

    def status(self) -> EdgeStatus:
        """Return its UEs and rows and, for an edge, all that it has counted."""

    def poll(self) -> None:
        """Do what needs doing between requests."""


class UeClient:
    """One UE with its rows.

    Args:
        state: the folder in which it saves the state of its update transforms.
        on_finish: is handed the trained model, before the server hears that it has arrived.
        rules: what its owner demands of every run.

    Attributes:
        member: its key and its team, if the run has masks.
        data_check: of its own rows. Under differential privacy there is none, since a flag would
            tell of them with no noise.
    """

    is_edge = is_site = False
    trainer: LocalTrainer

    def __init__(
        self,
        name: str,
        rows: Dataset,
        state: Path | None = None,
        on_finish: Callable[[Model, FloatArray], None] | None = None,
        rules: Rules | None = None,
    ) -> None:
        ledger = Ledger(state / f"{name}.ledger.json", is_of_one_run=True) if state else None
        self._rules = rules or Rules(ledger=ledger)
        self.member: TeamMember | None = None
        self.data_check: DataCheck | None = None
        self.name, self.shape = name, rows.shape
        self._rows, self._state, self._on_finish = rows, state, on_finish
        if not len(rows_of(rows, Part.TRAIN)):  # Refuse now what no server's rule could train on.
            rows_under_rule(rows, 1)
        self._stats = ClientStats()

    def set_up(
        self, bundle: bytes, settings_json: str, split_rule: int, num_updates: int = 0
    ) -> Model:
        settings = UeSettings.parse(read_json_settings(settings_json))
        model = Model.shared(bundle, settings)
        try:
            model.load()
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise FedbeamError(f"This device cannot load the model bundle: {error}") from None
        epsilon = strictest(self._rules.epsilon, settings.epsilon)
        needs_key = model.ues_have_state or settings.team_size or epsilon
        self._run = run_key(bundle, settings) if needs_key else ""
        if epsilon:
            self.trainer = self._private_trainer(model, epsilon, num_updates)
        else:
            self.trainer = self._plain_trainer(model, split_rule)
        self.data_check = None if epsilon else DataCheck(self.name, self._rows, model)
        self.trainer.batch_size = max(self.trainer.batch_size, self._rules.min_batch_size)
        num_rows, row_bytes = self.trainer.num_rows, self._rows.values[0].nbytes
        self._stats = ClientStats(
            1, num_rows, num_rows * row_bytes, int(bool(epsilon)), epsilon or 0.0
        )
        return model

    def _plain_trainer(self, model: Model, split_rule: int) -> LocalTrainer:
        rows = rows_under_rule(self._rows, split_rule)
        # Here only the server has stated the array. A stored run keeps the one that it began with.
        if rows.conventions.array is None and split_rule > 1:
            check_array(rows, data_for(model.bundle.manifest.spec))
        self._rules.check_run(model.settings, len(rows_of(rows, Part.TRAIN)))
        return LocalTrainer(self.name, rows, model, self._state, self._run)

    def _private_trainer(self, model: Model, epsilon: float, num_updates: int) -> LocalTrainer:
        """No check here looks at the rows, since its verdict would tell of them.

        The UE keeps its own split. Under the server's rule 1, one row could move all the others.
        """
        from fedbeam.learning.private_training import PrivateTrainer  # It imports onnx: 12 MB.

        self._rules.check_run(model.settings, math.inf)
        if (ledger := self._rules.ledger) is None:
            raise InputError("The run has an --epsilon, so this agent needs --out for a ledger.")
        if not num_updates:
            raise InputError("--epsilon needs a server that says how long its run is. Upgrade it.")
        return PrivateTrainer(
            *(self.name, self._rows, model, self._state, self._run),
            epsilon=epsilon,
            num_updates=num_updates,
            ledger=ledger,
        )

    def ready(self) -> Card | None:
        """Begin a stream. Under masks, make a new key and return its card."""
        model = self.trainer.model
        has_masks = model.settings.team_size is not None
        self.member = TeamMember(self.name, model, self._run, self._rules) if has_masks else None
        return self.member.card if self.member else None

    @np.errstate(all="ignore")  # The server sees and reports a gradient that has overflowed.
    def train(self, version: ModelVersion, request: TrainRequest) -> Update | Share:
        started_at = time.perf_counter()
        turn = self.begin(version, request)
        return self.reply(request, turn, *self.trainer.descend(turn), started_at)

    def begin(self, version: ModelVersion, request: TrainRequest) -> Turn:
        """A team's names go into the seed, so two teams never sum this UE's same batch."""
        return self.trainer.begin(
            version.parameters,
            request.round_key,
            request.hyperparameters.local_steps,
            request.broadcast,
            request.unused_since,
            self.member.team if self.member else (),
        )

    def reply(
        self,
        request: TrainRequest,
        turn: Turn,
        loss: float,
        gradient: FloatArray,
        started_at: float,
    ) -> Update | Share:
        """Encode a turn's mean gradient. `started_at` is on `time.perf_counter`."""
        if request.usual_loss and self.data_check:
            self.data_check.observe(turn.parameters, loss, request.usual_loss)
        num_rows, num_samples = self._stats.num_rows, self.trainer.batch_size * turn.local_steps
        if self.member and (form := request.sum_format):
            codec, weight = self.member.codec(request), min(1, num_rows / form.team_rows)
            codes, statistics = self.trainer.encode_share(gradient, turn, codec, weight)
            return Share(
                codec=codec,
                codes=codes,
                statistics=statistics,
                num_samples=num_samples,
                loss=loss,
                compute_s=self._seconds_since(started_at),
            )
        return Update(
            payload=self.trainer.encode(gradient, turn),
            step_length=self.trainer.model.settings.local_rate * turn.local_steps,
            num_rows=num_rows,
            num_samples=num_samples,
            loss=loss,
            compute_s=self._seconds_since(started_at),
        )

    def _seconds_since(self, started_at: float) -> float:
        """Under differential privacy the time is withheld, since it tells of the rows."""
        return 0.0 if self._stats.num_private else time.perf_counter() - started_at

    def evaluate(self, version: ModelVersion, part: Part) -> Metrics:
        return self.trainer.evaluate(version.parameters, part)

    def save(self) -> None:
        self.trainer.save()

    def restore(self, edge_state: bytes) -> None:
        """A UE keeps its own state."""

    def finish(self, version: ModelVersion) -> None:
        self.trainer.finish()
        if self._on_finish:
            self._on_finish(self.trainer.model, version.parameters)

    def status(self) -> EdgeStatus:
        return EdgeStatus(self._stats)

    def poll(self) -> None:
        """A UE has nobody below it."""


class ClientSession:
    """Speaks for a client. It outlives streams, so a client that reconnects keeps its bundle.

    Args:
        ticket: at a job server, that of the call which it answers.
        on_late: is handed the model if the run turns out to be over. For an edge, it returns the
            names of the UEs that it has passed the model on to.
    """

    def __init__(
        self,
        client: Client,
        ticket: str = "",
        on_late: Callable[[pb.TrainedModel], Iterable[str]] | None = None,
    ) -> None:
        self.client, self._ticket, self._on_late = client, ticket, on_late
        self.is_finished = False
        self._setup = pb.Setup()
        self._model: Model | None = None
        self._is_ready = self._has_flagged = False
        self._version: ModelVersion | None = None
        self._told = EdgeStatus()

    @property
    def needs_tending(self) -> bool:
        return self.client.is_edge

    def hello(self) -> bytes:
        """Return the first message of a new stream."""
        self._is_ready, client = False, self.client
        message = hello_message(
            client.name, client.shape, client.is_edge, self._setup.bundle_sha256
        )
        message.hello.ticket = self._ticket
        message.hello.capabilities.extend(capabilities(client.is_edge, client.is_site))
        return message.SerializeToString(deterministic=True)

    def respond(self, received: Received) -> bytes:
        message, request = received.message, received.request
        if message.HasField("stop"):
            raise stopped(message.stop, self.client.name)
        if message.HasField("setup"):
            return self._set_up(message.setup)
        if message.HasField("model") and self._on_late:
            served = pb.EdgeStatus(new_ues=sorted(self._on_late(message.model)))
            self.is_finished = True
            return pb.JoinRequest(done=pb.Done(), edge_status=served).SerializeToString()
        if request is None or self._model is None or not self._is_ready:
            if message.HasField("call"):
                raise ServesJobsError("The server runs jobs.")
            raise FedbeamError("The server sent a request that this release cannot follow.")
        if received.delta:
            self._version = _updated(self._model, self._version, received.delta)
        with plugins.errors_explained():
            reply = self._reply_to(request, message.order_id)
        if reply is None:
            return self._encode(pb.JoinRequest(order_id=message.order_id, fetch=pb.Fetch()))
        return self._encode(serialization.reply_message(message.order_id, reply))

    def tend(self) -> bytes | None:
        """Let the client work between requests. Return a message if its UEs have come or gone."""
        self.client.poll()
        has_news = self._is_ready and self.client.status().stats != self._told.stats
        return self._encode(pb.JoinRequest()) if has_news else None

    def idle(self) -> None:
        self.client.poll()

    def _reply_to(self, request: Request, number: int) -> Reply | None:
        """Return None if the whole model must be fetched first."""
        client, version = self.client, self._version
        if isinstance(request, SaveRequest):
            client.save()
        elif version is None and not isinstance(request, TeamRequest):
            return None
        elif isinstance(request, FinishRequest):
            assert version
            client.finish(version)
            self.is_finished = True
        elif isinstance(client, UeClient) and client.member:
            return client.member.answer(client, request, number, version)
        elif version and isinstance(request, TrainRequest):
            update = client.train(version, request)
            assert not isinstance(update, Share)  # Only the member of a team gives one.
            return update
        elif version and isinstance(request, EvaluateRequest):
            client.restore(request.edge_state)
            return client.evaluate(version, request.part)
        else:
            raise FedbeamError("The server sent a team, though this run has no masks.")
        return Done()

    def _set_up(self, setup: pb.Setup) -> bytes:
        held = self._setup
        keys = "bundle_sha256", "settings_json", "split_rule", "num_updates"
        if any(getattr(setup, key) != getattr(held, key) for key in keys):
            bundle = setup.bundle or held.bundle
            if hashlib.sha256(bundle).digest() != setup.bundle_sha256:
                raise FedbeamError("The model bundle does not match its hash.")
            check_bundle(bundle)
            with plugins.errors_explained():
                self._model = self.client.set_up(
                    bundle, setup.settings_json, setup.split_rule or 1, setup.num_updates
                )
            held.CopyFrom(setup)
            held.bundle = bundle
        self._is_ready, self._version, self._has_flagged = True, None, False
        # The server may be a new one, which has yet to hear the names of an edge's UEs.
        self._told = EdgeStatus(counts=self._told.counts)
        stats = self.client.status().stats
        if isinstance(self.client, UeClient) and (card := self.client.ready()):
            public = pb.Census(num_private=1, epsilon=stats.epsilon) if stats.num_private else None
            ready = pb.Ready(card=serialization.card_message(card), census=public)
        else:
            ready = pb.Ready(census=pb.Census(**asdict(stats)))
        return self._encode(pb.JoinRequest(ready=ready))

    def _encode(self, message: pb.JoinRequest) -> bytes:
        """An edge adds what has changed below it since its last message, and a UE its flag."""
        check = self.client.data_check if isinstance(self.client, UeClient) else None
        if check and check.is_raised and not self._has_flagged:
            message.doubts_data = self._has_flagged = True
        if self.client.is_edge:
            now, told = self.client.status(), self._told
            news = EdgeStatus(now.stats, now.counts - told.counts, now.ue_names - told.ue_names)
            message.edge_status.CopyFrom(serialization.status_message(news))
            self._told = now
        return message.SerializeToString()


def stopped(stop: pb.Stop, name: str) -> FedbeamError:
    if stop.is_refusal:
        return InputError(f"The server refused {name}. {stop.reason}")
    return StoppedError(f"The server ended the run. {stop.reason}")


def _updated(model: Model, held: ModelVersion | None, delta: Delta) -> ModelVersion | None:
    """Return the version that a delta leads to, or None if the whole model must be fetched."""
    try:
        if delta.whole is not None and len(delta.whole) != model.codec.num_values:
            raise ValueError(f"it has {len(delta.whole)} parameters")
        version = model.downlink.apply(held, delta)
        if version is None and delta.whole is not None:
            raise ValueError("its checksum is wrong")
    except ValueError as error:
        raise FedbeamError(
            f"The server sent a model that does not fit its bundle: {error}"
        ) from None
    return version
