"""`fedbeam data`: inspect, generate and split."""

from pathlib import Path

import click
from pydantic import Field

from fedbeam.errors import InputError, require_empty
from fedbeam.plurals import counted
from fedbeam.settings.data import ArraySettings, SplitSettings, SyntheticSettings
from fedbeam_tools.command import Result, command
from fedbeam_tools.commands.data_inspect import inspect


class GenerateSettings(SyntheticSettings, ArraySettings):
    """The file"""

    out: Path = Field(description="The .npz file to write.")
    ues: int = Field(8, ge=1, description="UEs to draw channels for.")
    seed: int = Field(0, ge=0, description="Fixes the channels.")


class DealSettings(SplitSettings):
    """The files"""

    data: Path = Field(description="The rows to deal.")
    out: Path = Field(description="The folder to write one .npz file for each UE into.")
    ues: int | None = Field(None, ge=1, description="Default: the UEs that the data names, or 8.")


def _show_generated(result: Result) -> None:
    click.echo(
        f"Wrote {result['rows']:,} channels of {result['antennas']} antennas to {result['out']}"
    )


def _show_split(result: Result) -> None:
    for path, num_rows in result["files"].items():
        click.echo(f"{path}: {counted(num_rows, 'row')}")
    click.echo(f"{counted(result['blocked_rows'], 'blocked row')} left out.")


@command(GenerateSettings, _show_generated)
def generate(settings: GenerateSettings) -> Result:
    """Draw the paper's channels: 100 antennas, steering sign -, unless told otherwise."""
    from fedbeam.data import store, synthetic

    out = settings.out if settings.out.suffix.lower() == ".npz" else Path(f"{settings.out}.npz")
    if out.exists():
        raise InputError(f"{out} already exists. Choose another --out.")
    rows = synthetic.generate(settings, settings, settings.ues, settings.seed)
    store.write_dataset(rows, out)
    return {"out": str(out), "rows": len(rows), "antennas": rows.values.shape[-1]}


@command(DealSettings, _show_split, positional=("data",))
def split(settings: DealSettings) -> Result:
    """Deal a file's rows to UEs as `train` does, one file for each agent."""
    from fedbeam.data import array_shape, partition, prepare, reading, store
    from fedbeam.data.split import Part

    require_empty(settings.out)
    dataset = reading.read_dataset(settings.data, settings)
    array_shape.check_array(dataset)
    rows = prepare.split_rows(dataset, settings)
    prepare.require_parts(dataset, rows, set(Part), settings)
    shares = partition.deal(rows, settings.ues or partition.count_ues(rows) or 8)
    for name, share in shares.items():
        store.write_dataset(share, settings.out / f"{name}.npz")
    files = {str(settings.out / f"{name}.npz"): len(share) for name, share in shares.items()}
    return {"files": files, "rows": len(rows), "blocked_rows": int(dataset.blocked().sum())}


data = click.Group("data", [inspect, generate, split], help="Inspect, generate and split data.")
