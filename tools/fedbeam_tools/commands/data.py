"""`fedbeam data`: inspect, generate and split."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from pydantic import Field

from fedbeam.errors import InputError, require_empty
from fedbeam.plurals import counted
from fedbeam.settings.data import ArraySettings, ReadSettings, SplitSettings, SyntheticSettings
from fedbeam.settings.task import CodebookSettings
from fedbeam_tools.command import Result, command

_NUM_RANGES = 8
_BAR_WIDTH = 30


class InspectSettings(CodebookSettings, ReadSettings):
    """The file"""

    data: Path = Field(description="A file of channels or beam powers, or a folder of them.")


def _show_inspected(result: Result) -> None:
    if result["kind"] == "image":
        click.echo(f"{result['rows']:,} images of {' x '.join(map(str, result['shape'][1:]))}")
        click.echo(f"Images of each class: {', '.join(map(str, result['class_counts']))}")
        return
    for title, text in (*_contents(result), *_beams(result)):
        click.echo(f"{title:<12}{text}")
    if planar := result.get("planar_array"):
        click.echo(
            f"\nThis may be a planar array: with --array {planar['array']} a finely steered beam "
            f"catches {planar['power_caught']:.0%} of the power, and as a line only "
            f"{planar['line_power_caught']:.0%}."
        )


def _contents(result: Result) -> Iterator[tuple[str, str]]:
    yield "Data", result["variable"]
    if result["imag_from"]:
        yield "", f"imaginary parts from {result['imag_from']}"
    if result["files"] > 1:
        yield "", f"the first of {result['files']:,} files"
    yield "Shape", f"{' x '.join(map(str, result['shape']))}, read as {result['axes']}"
    if result["numbering"]:
        yield "", result["numbering"]
    yield "Rows", f"{result['rows']:,}, of which {result['blocked_rows']:,} blocked"
    if result["kind"] == "power":
        unit = result["power_unit"].replace("db", "dB")
        yield "Beams", f"{result['beams']}, powers read as {unit}"
    else:
        array = result["array"] if "x" in result["array"] else "a line"
        wide = f", on {result['subcarriers']} subcarriers" if result["subcarriers"] > 1 else ""
        yield "Antennas", f"{result['antennas']} as {array}{wide}"
    for name, column in result["columns"].items():
        count = f"{column['distinct']:,} distinct, " if "distinct" in column else ""
        count += f"over {column['span_s']:,} s, " if "span_s" in column else ""
        yield "UE" if name == "ue" else name.title(), f"{count}from {column['from']}"


def _beams(result: Result) -> Iterator[tuple[str, str]]:
    if "best_beams" not in result:
        return
    best = result["best_beams"]
    of_what = "the best beam" if result["kind"] == "power" else "an antenna"
    levels = "{min:.1f} to {max:.1f} dB, median {median:.1f}".format(**result["power_db"])
    yield "Power", f"{levels}, of {of_what}"
    if result.get("unheard_share"):
        yield "Not heard", f"{result['unheard_share']:.1%} of the beams in rows with a signal"
    if "partial_rows" in result:
        yield "Partial", f"in {result['partial_rows']:,} of the rows, some beams were not measured"
    if "power_caught" in result:
        caught = f"the best catches {result['power_caught']:.1%} of a channel's power on average"
        yield "Codebook", f"{result['codebook_beams']} beams; {caught}"
    most = f"beam {best['most_frequent']} in {best['most_frequent_share']:.1%} of rows"
    yield "Best beams", f"{best['used']} of {len(best['counts'])} ever win; most often {most}"
    yield "", f"first rows with a signal: {', '.join(map(str, best['first']))}"
    for line in _histogram(best["counts"], result.get("beam_names", range(len(best["counts"])))):
        yield "", line


def _histogram(counts: list[int], labels: Sequence[object]) -> Iterator[str]:
    step = -(-len(counts) // _NUM_RANGES)
    sums = {start: sum(counts[start : start + step]) for start in range(0, len(counts), step)}
    for start, count in sums.items():
        first, last = labels[start], labels[min(start + step, len(counts)) - 1]
        beams = f"{first} to {last}" if first != last else str(first)
        bar = "#" * round(_BAR_WIDTH * count / max(sums.values()))
        yield f"{beams:>10} {count / sum(counts):6.1%} {bar}".rstrip()


@command(InspectSettings, _show_inspected, positional=("data",))
def inspect(settings: InspectSettings) -> Result:
    """Show what a data file was understood to hold, and how its best beams are spread."""
    from fedbeam.data.array_shape import check_array
    from fedbeam.data.images import read_images
    from fedbeam.data.inspect import inspect_data, inspect_images
    from fedbeam.data.reading.assembly import read
    from fedbeam.tasks.codebook import choose_codebook

    if images := read_images(settings.data):
        return inspect_images(images)
    reading = read(settings.data, settings)
    dataset, numbering = reading.announce(), {"numbering": reading.plans[0].layout.numbering}
    if dataset.kind == "channel":
        check_array(dataset)
        array = dataset.conventions.antenna_array(dataset.values.shape[-1])
        return inspect_data(reading, choose_codebook(settings, array).vectors) | numbering
    if settings.codebook != "dft" or settings.beams:
        raise InputError(
            f"{settings.data} holds powers of beams that were already chosen. "
            "--codebook and --beams are for channels."
        )
    return inspect_data(reading, None) | numbering


class GenerateSettings(SyntheticSettings, ArraySettings):
    """The file"""

    out: Path = Field(description="The .npz file to write.")
    ues: int = Field(8, ge=1, description="UEs to draw channels for.")
    seed: int = Field(0, ge=0, description="Fixes the channels.")


class PartitionSettings(SplitSettings):
    """The files"""

    data: Path = Field(description="The rows to partition.")
    out: Path = Field(description="The folder to write one .npz file for each UE into.")
    ues: int | None = Field(
        None, ge=1, description="Default: the UEs that the data names, or 8, or 4 at each site."
    )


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


@command(PartitionSettings, _show_split, positional=("data",))
def split(settings: PartitionSettings) -> Result:
    """Partition a file's rows among UEs as `train` does: a file a UE, a folder a site."""
    from fedbeam.data import array_shape, partition, prepare, reading, store
    from fedbeam.data.sites import by_site
    from fedbeam.data.split import Part

    require_empty(settings.out)
    dataset = reading.read_dataset(settings.data, settings)
    array_shape.check_array(dataset)
    rows = prepare.split_rows(dataset, settings)
    prepare.require_parts(dataset, rows, set(Part), settings)
    if sites := by_site(rows):
        num_ues = settings.ues or partition.ues_at_each_site(sites.values())
        shares = {
            f"{site}/{name}": share
            for site, own in sites.items()
            for name, share in partition.deal_site(site, own, num_ues).items()
        }
    else:
        shares = partition.deal(rows, settings.ues or partition.count_ues(rows) or 8)
    for name, share in shares.items():
        store.write_dataset(share, settings.out / f"{name}.npz")
    files = {str(settings.out / f"{name}.npz"): len(share) for name, share in shares.items()}
    return {"files": files, "rows": len(rows), "blocked_rows": int(dataset.blocked().sum())}


data = click.Group("data", [inspect, generate, split], help="Inspect, generate and split data.")
