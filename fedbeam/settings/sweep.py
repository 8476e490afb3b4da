"""The settings of many runs: a sweep, or the reproduction of a paper."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fedbeam.settings.base import Settings
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.network import HostPort

Score = Literal["gain", "top1", "top3", "loss_db", "measurements"]
Expense = Literal["rounds", "uplink_bytes", "downlink_bytes", "train_seconds"]
Cost = Literal["comp_time", "trans_time", "comp_load", "trans_load"]


class SweepSettings(TrainSettings):
    """The sweep"""

    out: Path = Field(description="The sweep's folder.")
    vary: list[str] | None = Field(
        None,
        description="A setting and its values, such as bits=2,4,8; or 'prefer=1,0,0,0;0,1,0,0' "
        "if they hold commas. The value 'default' leaves it unset. "
        "Repeat the flag for a grid.",
    )
    seeds: int = Field(
        3,
        ge=1,
        le=10_000,
        description="Run each combination and fold with this many seeds, from --seed.",
    )
    baseline: str | None = Field(
        None,
        description="What differences are taken to: a method such as central_model, or a varied "
        "value such as bits=8. Default: the best method with no learning and no more measurements.",
    )
    cross_sites: bool = Field(
        False, description="Train on each site alone, and test each model at every site."
    )
    workers: int | None = Field(
        None, ge=1, le=100_000, description="Runs at a time. Default: one for each core."
    )
    ray: HostPort | None = Field(
        None, description="Spread the runs over the Ray cluster whose head is at HOST:PORT."
    )
    plot: Literal[Score, Expense, Cost] | None = Field(
        None,
        description="What the plot and the tables for papers show. "
        "Default: gain, or top1 for images.",
    )


class StudySettings(Settings):
    """The reproduction"""

    out: Path = Field(
        description="The folder for runs and results. The same command goes on there."
    )
    quick: bool = Field(False, description="Shrink the experiments to a few minutes of two cores.")
    resume: bool = Field(
        False, description="Take what is not given from the reproduction that --out holds."
    )
    workers: int | None = Field(
        None, ge=1, le=100_000, description="Runs at a time. Default: one for each core."
    )
    ray: HostPort | None = Field(
        None, description="Spread the runs over the Ray cluster whose head is at HOST:PORT."
    )
    device: Literal["cuda", "cpu"] | None = Field(
        None, description="Let torch compute many UEs' gradients at once on this device."
    )
