"""The settings of a run, and of the commands that take part in one."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from fedbeam.settings.base import CommaSeparated, Settings, flag
from fedbeam.settings.data import ReadSettings, SplitRuleSettings, SplitSettings, SyntheticSettings
from fedbeam.settings.network import (
    PROXY_HELP,
    ConsentSettings,
    HostPort,
    OperatorSettings,
    ProxyUrl,
    RepeatSettings,
)
from fedbeam.settings.results import ComparisonSettings
from fedbeam.settings.task import TaskSettings
from fedbeam.settings.training import (
    Epsilon,
    FederationSettings,
    PluginSettings,
    RoundSettings,
    StepSettings,
    UeSettings,
)
from fedbeam.settings.tuning import CostSettings, RemoteTunerSettings, TuningSettings

# Given as text, pydantic would compile it with its own engine, into 11 MB of an agent's memory.
NAME_PATTERN = re.compile(r"^\w[\w .@+-]{0,63}\Z")


class SharedSettings(TuningSettings, CostSettings, UeSettings, RoundSettings, FederationSettings):
    """What the root decides for every tier, and sends to its edges."""


class SiteSettings(SharedSettings, StepSettings):
    """What the root sends to a site, which will step the model too."""


class RunSettings(
    RemoteTunerSettings,
    SharedSettings,
    PluginSettings,
    StepSettings,
    TaskSettings,
    SplitRuleSettings,
    ReadSettings,
):
    """The run"""

    out: Path | None = Field(
        None,
        description="The run folder. Default: a new one under runs/. An edge that is given one "
        "is a site, and keeps its own model there.",
    )
    resume: bool = Field(False, description="Go on from the last checkpoint in --out, if any.")
    validation: Path | None = Field(
        None,
        description="Validate on this file, held by the server, and not on the UEs' rows. It also "
        "shows whose updates do harm, which is its only use on a job server.",
    )
    plain_updates: bool = Field(
        False,
        description="Let the server see each UE's own updates and scores, with no masks. With "
        "--certs, the agents need this flag too.",
    )
    report: bool = Field(True, description="Write report.html and its figures.")
    snapshot_every: int | None = Field(
        None, ge=1, description="Also keep the model of every so many rounds, in snapshots/."
    )
    metrics: HostPort | None = Field(None, description="Serve /metrics at HOST:PORT.")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.resume and self.out is None:
            raise ValueError("--resume needs --out, the folder of the run.")
        if self.edges_run_to_target and self.epsilon and not self.validation:
            raise ValueError(f"Under --epsilon, --tune-mode {self.tune_mode} needs a --validation.")
        if self.edges_run_to_target and not self.target:
            raise ValueError(f"--tune-mode {self.tune_mode} needs a --target for the edges.")
        return self


class TrainSettings(RunSettings, SyntheticSettings, SplitSettings, ComparisonSettings):
    """Data and simulation"""

    data: Path | None = Field(
        None, description="Channels or beam powers. Default: the paper's synthetic setting."
    )
    alone: bool = Field(
        False,
        description="Also train each site and each UE by itself, and score them on the whole "
        "site's test rows.",
    )
    in_process: bool = Field(False, description="Simulate all UEs here, with no sockets.")
    cores: PositiveInt | None = Field(
        None,
        description="Cores that a simulation uses, on Linux; the model does not depend on them. "
        "Default: all, or one if you have plug-ins.",
    )
    ray: HostPort | None = Field(
        None, description="Simulate, with the UEs spread over the Ray cluster at HOST:PORT."
    )
    device: Literal["cuda", "cpu"] | None = Field(
        None, description="Simulate, with torch computing many UEs' gradients at once here."
    )

    @model_validator(mode="after")
    def _clips_on_onnxruntime(self) -> Self:
        if self.epsilon and self.device:
            raise ValueError(
                "--epsilon does not go with --device, which does not clip single rows."
            )
        return self


PARENTS_KEYS = frozenset(
    {*SharedSettings.model_fields, *TaskSettings.model_fields, *StepSettings.model_fields}
    - {*RoundSettings.model_fields}
)
"""What an edge's parent decides, whatever the edge's own flags say."""
JOB_KEYS = {
    key for group in (SharedSettings, StepSettings, RepeatSettings) for key in group.model_fields
} | {"report", "split_rule", "plain_updates"}
"""What a job may set on its server. None of them names a file or an address."""


class SubmitSettings(TrainSettings, RepeatSettings, OperatorSettings):
    """The submission"""

    refused = frozenset(TrainSettings.model_fields).difference(
        JOB_KEYS, ["data", "plugins"], TaskSettings.model_fields, ReadSettings.model_fields
    )

    data: Path | None = Field(
        None,
        description="A file like the UEs', read for its shape alone. Default: the shape of "
        "--bundle or --init, or else that of the connected UEs.",
    )

    @model_validator(mode="after")
    def _is_a_jobs_to_decide(self) -> Self:
        for key, field in TrainSettings.model_fields.items():
            if key in self.refused and getattr(self, key) != field.default:
                raise ValueError(
                    f"{flag(key)} does not apply to a job, which runs on the server's files and "
                    "the UEs' rows. `fedbeam job fetch` gives its run folder."
                )
        return self


class LinkSettings(Settings):
    """Identity and link"""

    name: str | None = Field(
        None,
        pattern=NAME_PATTERN,
        description="This device's name. Default: an agent's data file, an edge's address.",
    )
    certs: Path | None = Field(
        None,
        description="This device's folder from `fedbeam certs`, which also gives its name. "
        "Needed beyond loopback.",
    )
    proxy: ProxyUrl | None = Field(None, description=PROXY_HELP)


class ServerSettings(RunSettings, LinkSettings):
    """The server"""

    listen: HostPort = Field("127.0.0.1:50051", description="Serve agents at HOST:PORT.")
    parent: HostPort | None = Field(
        None, description="Be an edge of the server at HOST:PORT, which decides what is trained."
    )
    jobs: bool = Field(
        False,
        description="Stay up, and run what `fedbeam job submit` sends. --out, by default "
        "runs/jobs, keeps the jobs.",
    )
    keep_runs: int | None = Field(
        None,
        ge=1,
        description="With --jobs, delete all but so many of each operator's latest runs. Runs "
        "whose models are in use stay. Default: delete nothing.",
    )
    admins: Annotated[tuple[str, ...], CommaSeparated] = Field(
        (),
        description="With --certs, only these operators may see members and exclude them. "
        "Default: all, but on a job server none may exclude.",
    )

    @model_validator(mode="after")
    def _has_runs_to_delete(self) -> Self:
        if self.keep_runs and (self.parent or not self.jobs):
            raise ValueError(
                "--keep-runs is for the root of --jobs, which alone stores their runs."
            )
        return self

    @model_validator(mode="after")
    def _only_edges_dial(self) -> Self:
        if self.proxy and not self.parent:
            raise ValueError("--proxy is for an edge's link to its --parent; a root dials nobody.")
        return self


class FloorSettings(Settings):
    """What this UE demands"""

    plain_updates: bool = Field(
        False, description="With --certs, also serve a server that asks for updates with no masks."
    )
    min_team: int | None = Field(
        None, ge=1, le=100, description="Join no smaller team. Default: 3 with --certs."
    )
    min_batch_size: int | None = Field(
        None, ge=1, le=65536, description="Take no fewer rows in a step. Default: 8 with --certs."
    )
    max_team_changes: int | None = Field(
        None,
        ge=1,
        description="Change teams at most this often in a day. Default: 24 with --certs.",
    )
    fixed_team: bool = Field(False, description="Never change teams, in any run.")
    epsilon: Epsilon | None = Field(
        None,
        description="Protect each row by differential privacy of this ε in every run. It needs "
        "--out, for a ledger of what has been spent.",
    )
    max_epsilon: Epsilon | None = Field(
        None, description="Refuse to spend more than this in all runs together. Default: --epsilon."
    )

    @model_validator(mode="after")
    def _has_room_for_a_run(self) -> Self:
        if self.max_epsilon and not (self.epsilon and self.epsilon <= self.max_epsilon):
            raise ValueError("--max-epsilon needs an --epsilon for each run that is no larger.")
        return self


class AgentSettings(LinkSettings, FloorSettings, PluginSettings, ConsentSettings, SplitSettings):
    """The agent"""

    server: HostPort = Field(description="The server's HOST:PORT.")
    data: Path = Field(
        description="This UE's channels or beam powers: a file, or a folder of them."
    )
    out: Path | None = Field(
        None, description="Keep the trained model.onnx, and what resuming needs, here."
    )

    @model_validator(mode="after")
    def _has_a_ledger(self) -> Self:
        if self.epsilon and not self.out:
            raise ValueError("--epsilon needs --out, a lasting folder for the UE's ledger.")
        return self
