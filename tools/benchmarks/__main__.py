"""Runs benchmarks, in a network namespace of their own, and prints a table for each."""

import importlib
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.bench import REPOSITORY, SAMPLE, Bench, Row, install_peers

# Each is a function `rows` in the module of its name.
_BESIDE_PEERS = ("simulation", "whole_command", "echo", "masks", "superlink")
_TARGETS = (
    *("air", "slow_link", "simulation", "whole_command", "echo"),
    *("sweep", "csv_file", "many_ues", "memory"),
)
_SPEED = ("traffic", "masks", "superlink", "steps", "commands")
_FAULTS = (
    *("kills", "bad_network", "lost_answers", "stragglers", "leaks"),
    *("harm", "flags", "decay", "year"),
)
_PRIVACY = ("curious", "epsilon")
_GROUPS = {"targets": _TARGETS, "speed": _SPEED, "faults": _FAULTS, "privacy": _PRIVACY}
_INSIDE = "FEDBEAM_BENCHMARK_NAMESPACE"


@click.command()
@click.argument(
    "names", nargs=-1, type=click.Choice([*_GROUPS, *itertools.chain(*_GROUPS.values())])
)
@click.option("--site", "sites", type=Path, multiple=True, help="A file of ray-traced channels.")
@click.option("--peers", type=Path, default=REPOSITORY / ".tools" / "peers", help="Their venv.")
@click.option("--quick", is_flag=True, help="Shorter and smaller, with noisier figures.")
def main(names: tuple[str, ...], sites: tuple[Path, ...], peers: Path, quick: bool) -> None:
    """Run the named benchmarks (default: targets). Exits 1 if a target is missed."""
    chosen = [name for group in names or ["targets"] for name in _GROUPS.get(group, [group])]
    if _INSIDE not in os.environ:
        if set(chosen) & set(_BESIDE_PEERS):
            install_peers(peers)
        _enter_namespace()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ["TMPDIR"] = scratch  # Processes that get killed leave their files here.
        bench = Bench(Path(scratch), list(sites or [SAMPLE]), peers.resolve(), quick)
        # The benchmarks of the targets share one table.
        for title, part in itertools.groupby(chosen, lambda n: "targets" if n in _TARGETS else n):
            print(
                f"\n### {title}\n\n| measure | result | target | |\n|---|---|---|---|", flush=True
            )
            for name in part:
                for row in importlib.import_module(f"benchmarks.{name}").rows(bench):
                    print(row, flush=True)
                    rows.append(row)
    sys.exit(any(row.is_met is False for row in rows))


def _enter_namespace() -> None:
    """With only loopback, nothing can call out, and the interface's counters are ours alone.

    The mounts are private too, for the small disks that `year` fills.
    """
    if sys.platform != "linux":
        sys.exit("The benchmarks need Linux, for its network namespaces.")
    import resource

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    one_thread = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    command = [*unshare, sys.executable, "-m", "benchmarks", *sys.argv[1:]]
    os.execvpe("unshare", command, os.environ | quiet | one_thread | {_INSIDE: "1"})


main()
