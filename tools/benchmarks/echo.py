"""The cost of a round over gRPC, beside Flower's fastest mode with no model in it."""

from collections.abc import Iterator

from benchmarks.bench import Bench, Row, compared
from benchmarks.measure import ROLE, Command, free_address

SMALL, LARGE = 514, 603_648
"""The parameters of the default model, and those of the paper's network."""
_FACTOR = 4


def rows(bench: Bench) -> Iterator[Row]:
    empty = bench.steady(*flower(bench, 8, SMALL))
    real = bench.steady([*ROLE, "default_run"])
    yield Row(
        "a real round of the default run, against Flower's empty round",
        compared(real, empty, "ms"),
        "shorter",
        real.wall_s < empty.wall_s,
    )
    for size in (SMALL, LARGE):
        theirs = empty if size == SMALL else bench.steady(*flower(bench, 8, size))
        mine = bench.steady(*ours(8, size, 32))
        yield Row(
            f"a plain round, 8 agents and {size:,} parameters as float32, against Flower's",
            compared(mine, theirs, "ms"),
            f"{_FACTOR} times less CPU",
            theirs.cpu_s >= _FACTOR * mine.cpu_s,
        )
    for case, is_masked in (("at 4 bits", False), ("at 4 bits and masked, the defaults", True)):
        mine = bench.steady(*ours(8, LARGE, 4, is_masked))
        yield Row(f"the same {case}", compared(mine, theirs, "ms"))


def ours(num_agents: int, num_parameters: int, bits: int, masked: bool = False) -> list[Command]:
    address = free_address()
    server = [*ROLE, "echo_server", address, num_agents, num_parameters, bits, "masked" * masked]
    return [server, *([*ROLE, "echo_agent", address, f"ue{n}"] for n in range(num_agents))]


def flower(bench: Bench, num_agents: int, num_parameters: int) -> list[Command]:
    address, script = free_address(), bench.peer("flower_echo")
    server: Command = [*script, "server", address, num_agents, num_parameters]
    return [server, *[[*script, "client", address]] * num_agents]
