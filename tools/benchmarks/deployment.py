"""A three-tier run on loopback, as separate commands that can be killed and started again."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import FEDBEAM, Command, free_address


@dataclass(frozen=True)
class Deployment:
    out: Path
    commands: dict[str, Command]


def three_tiers(bench: Bench, *flags: object) -> Deployment:
    """A cloud with a tuner in its optimizer, two edges and six agents, training without end."""
    out, cloud, optimizer = bench.fresh(), free_address(), f"tcp://{free_address()}"
    tuning = "--optimizer", optimizer, "--tuner", "fedtune", "--max-tuned-local-steps", 2
    endless = "--ues", 6, "--rounds", 10**8, "--out", out, "--resume"
    commands: dict[str, Command] = {
        "cloud": [*FEDBEAM, "server", "--listen", cloud, *endless, *tuning, *flags],
        "optimizer": [*FEDBEAM, "optimizer", "--listen", optimizer],
    }
    edges = {f"edge{number}": free_address() for number in range(2)}
    for name, address in edges.items():
        commands[name] = [
            *FEDBEAM,
            "server",
            "--listen",
            address,
            "--parent",
            cloud,
            "--name",
            name,
        ]
    for number, data in enumerate(bench.dealt(bench.generate("--array", 16, "--ues", 6))):
        server = edges[f"edge{number % 2}"]
        commands[f"agent{number}"] = [*FEDBEAM, "agent", "--server", server, "--data", data]
    return Deployment(out, commands)
