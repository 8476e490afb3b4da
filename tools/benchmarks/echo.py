"""The cost of a plain round with no model in it, beside Flower's fastest mode."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row
from benchmarks.measure import (
    ROLE,
    Command,
    Usage,
    free_address,
    median_usage,
    per_round,
    running,
)

# For each number of parameters: bits, and how many times faster than Flower that should be.
_TARGETS = {514: {32: 3.0}, 603_648: {32: 2.5, 4: 5.0}}


def rows(bench: Bench) -> Iterator[Row]:
    for num_agents in (8,) if bench.quick else (8, 64):
        for num_parameters, targets in _TARGETS.items():
            theirs = steady(bench, flower(bench, num_agents, num_parameters))
            for bits, factor in targets.items():
                mine = steady(bench, ours(num_agents, num_parameters, bits))
                case = f"{num_agents} agents, {num_parameters:,} parameters, {bits} bits"
                yield compared(case, mine, theirs, factor, "ms")
    certs = bench.certs([f"ue{number}" for number in range(8)], ["127.0.0.1"])
    for num_parameters in _TARGETS:
        usage = steady(bench, ours(8, num_parameters, 4, certs))
        measured = f"{usage.wall_s * 1e3:.1f} ms wall, {usage.cpu_s * 1e3:.1f} ms CPU"
        yield Row(f"8 agents, {num_parameters:,} parameters, 4 bits, TLS", measured)


def compared(case: str, ours: Usage, flower: Usage, factor: float, unit: str) -> Row:
    scale = 1e3 if unit == "ms" else 1
    pairs = {"wall": (ours.wall_s, flower.wall_s), "CPU": (ours.cpu_s, flower.cpu_s)}
    measured = "; ".join(
        f"{name} {mine * scale:.1f} against {theirs * scale:.1f} {unit} ({theirs / mine:.1f}x)"
        for name, (mine, theirs) in pairs.items()
    )
    return Row(case, measured, f"{factor:g}x", all(b >= factor * a for a, b in pairs.values()))


def steady(bench: Bench, commands: list[Command]) -> Usage:
    with running(*commands) as (server, *_):
        return median_usage([per_round(server, bench.window_s, 3) for _ in bench.repeats])


def ours(
    num_agents: int, num_parameters: int, bits: int, certs: Path | None = None, masked: bool = False
) -> list[Command]:
    address = free_address()
    server = [
        *ROLE,
        "echo_server",
        address,
        num_agents,
        num_parameters,
        bits,
        certs / "cloud" if certs else "",
        "masked" if masked else "",
    ]
    return [
        server,
        *([*ROLE, "echo_agents", address, n, 1, certs or ""] for n in range(num_agents)),
    ]


def flower(bench: Bench, num_agents: int, num_parameters: int) -> list[Command]:
    address, script = free_address(), bench.peer("flower_echo")
    server: Command = [*script, "server", address, num_agents, num_parameters]
    return [server, *[[*script, "client", address]] * num_agents]
