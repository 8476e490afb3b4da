"""Which models the UEs should hold.

The root lists them as releases, and each edge passes the list on. A client asks its server for any
model on the list that it lacks. So it does not matter when, or for how long, a UE was away.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, Self

from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import fits
from fedbeam.errors import InputError
from fedbeam.settings.network import JOB_ID_PATTERN
from fedbeam.wire.serialization import read_shape, shape_message
from fedbeam.wire.v1 import federation_pb2 as pb


def check_file_names(job: str, ticket: str) -> None:
    """Refuse a job's id or a ticket that is unfit to name a file, as it does on an agent."""
    if not re.fullmatch(JOB_ID_PATTERN, job):
        raise InputError(f"The server names a job with the invalid id {job!r:.80}.")
    if not re.fullmatch(r"\w{0,64}", ticket, re.ASCII):
        raise InputError(f"The server sent the invalid ticket {ticket!r:.80}.")


class ModelId(NamedTuple):
    """Names the model of one run of a job."""

    job: str
    run: int

    @classmethod
    def read(cls, message: pb.ModelId) -> Self:
        return cls(message.job, message.run)

    def message(self) -> pb.ModelId:
        return pb.ModelId(job=self.job, run=self.run)

    def __str__(self) -> str:
        return f"run {self.run} of job {self.job}"


@dataclass(frozen=True)
class Release:
    """A model for the UEs that list its submitter, and whose data fits its shape.

    Attributes:
        ticket: that of the call at whose end the UEs were sent this model, if it is known.
        only_ues: if there are any names, the model is only for those UEs.
        check_every_s: how often it is scored on new rows, or 0 for never.
    """

    model: ModelId
    submitter: str
    shape: DataShape
    ticket: str = ""
    only_ues: frozenset[str] = frozenset()
    check_every_s: float = 0.0

    @classmethod
    def read(cls, message: pb.Release) -> Self:
        check_file_names(message.model.job, message.ticket)
        return cls(
            ModelId.read(message.model),
            message.submitter,
            read_shape(message.shape),
            message.ticket,
            frozenset(message.only_ues),
            message.check_every_s,
        )

    def message(self) -> pb.Release:
        return pb.Release(
            model=self.model.message(),
            submitter=self.submitter,
            shape=shape_message(self.shape),
            ticket=self.ticket,
            only_ues=sorted(self.only_ues),
            check_every_s=self.check_every_s,
        )


@dataclass(frozen=True)
class Releases:
    """All the models in use, in order of precedence.

    A UE repeats the `digest` once it holds its models, and so the root knows when a change is over.
    """

    digest: str = "none"
    listed: tuple[Release, ...] = ()

    def __iter__(self) -> Iterator[Release]:
        return iter(self.listed)

    @classmethod
    def read(cls, message: pb.Releases) -> Self:
        return cls(message.digest, tuple(map(Release.read, message.releases)))

    def encode(self) -> bytes:
        listed = pb.Releases(digest=self.digest, releases=[each.message() for each in self])
        return pb.JoinResponse(releases=listed).SerializeToString(deterministic=True)

    def for_ue(self, name: str, shape: DataShape, submitters: frozenset[str]) -> Self:
        """Return the one release of each job that is this UE's, without the names of other UEs."""
        by_job: dict[str, Release] = {}
        for each in self:
            is_addressed = not each.only_ues or name in each.only_ues
            if is_addressed and each.submitter in submitters and fits(shape, each.shape):
                by_job.setdefault(each.model.job, replace(each, only_ues=frozenset()))
        return replace(self, listed=tuple(by_job.values()))

    def foremost(self, held: Collection[ModelId]) -> list[Release]:
        """Return each submitter's model on a UE that holds these, which is the one apps read."""
        by_submitter: dict[str, Release] = {}
        for each in self:
            if each.model in held:
                by_submitter.setdefault(each.submitter, each)
        return list(by_submitter.values())


class NewRows(NamedTuple):
    """UEs that can report in a check: one UE with its team, or a number of an edge's UEs."""

    num_ues: int
    team: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelStatus:
    """The models that a client lacks, and those for which it has new rows."""

    wanted: frozenset[ModelId] = frozenset()
    new_rows: dict[ModelId, NewRows] = field(default_factory=dict)

    @classmethod
    def read(cls, message: pb.ModelStatus) -> Self:
        new_rows = {
            ModelId.read(each.model): NewRows(each.num_ues, tuple(each.team))
            for each in message.new_rows
        }
        return cls(frozenset(map(ModelId.read, message.wanted)), new_rows)

    def message(self) -> pb.ModelStatus:
        new_rows = [
            pb.NewRows(model=model.message(), **each._asdict())
            for model, each in sorted(self.new_rows.items())
        ]
        wanted = [model.message() for model in sorted(self.wanted)]
        return pb.ModelStatus(wanted=wanted, new_rows=new_rows)


class ModelReceiver(Protocol):
    """Takes a server's releases and models: an agent for itself, and an edge for its UEs."""

    def follow(self, releases: Releases) -> None: ...

    def receive(self, model: ModelId, onnx: bytes) -> None: ...

    def status(self) -> ModelStatus:
        """Do any work that is due, and return what the server should know."""
